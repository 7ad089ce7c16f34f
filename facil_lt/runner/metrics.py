"""Accuracies, in percent, from counts of hits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

MANY_SHOT_ABOVE, FEW_SHOT_BELOW = 100, 20


def percent(share: Any) -> Any:
    return np.round(100 * np.asarray(share, np.float64), 2).tolist()


@dataclass(frozen=True)
class Hits:
    """Correct predictions and images, for each class seen."""

    correct: np.ndarray
    total: np.ndarray

    @classmethod
    def of(cls, predictions: np.ndarray, labels: np.ndarray, classes: int) -> "Hits":
        return cls(
            np.bincount(labels[predictions == labels], minlength=classes), np.bincount(labels, minlength=classes)
        )

    def overall(self) -> float:
        return percent(self.correct.sum() / self.total.sum())

    def per_class(self) -> list[float]:
        return percent(self.correct / self.total)

    def per_task(self, classes_per_task: Sequence[int]) -> list[float]:
        starts = np.cumsum([0, *classes_per_task[:-1]])
        return percent(np.add.reduceat(self.correct, starts) / np.add.reduceat(self.total, starts))

    def balanced(self, chosen: np.ndarray | slice = slice(None)) -> float | None:
        """The mean over the chosen classes, or None if there are none."""
        shares = (self.correct / self.total)[chosen]
        return percent(shares.mean()) if len(shares) else None

    def by_shots(self, images_per_class: Sequence[int]) -> dict[str, float | None]:
        counts = np.array(images_per_class[: len(self.total)])
        many, few = counts > MANY_SHOT_ABOVE, counts < FEW_SHOT_BELOW
        groups = {"many": many, "medium": ~many & ~few, "few": few}
        return {f"{name}_shot_accuracy": self.balanced(chosen) for name, chosen in groups.items()}


def mean(values: Sequence[float]) -> float:
    return round(float(np.mean(values)), 6)


def forgetting(matrix: Sequence[Sequence[float]]) -> list[float]:
    """After each task, the old tasks' mean drop from their best earlier accuracy (Chaudhry 2018)."""
    return [
        round(mean([max(row[old] for row in matrix[old:task]) - now[old] for old in range(task)] or [0.0]), 2)
        for task, now in enumerate(matrix)
    ]


def summarise(history: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """A record's scores: each task's values as a list over tasks, and the averages of those lists."""
    scores = {name: [task[name] for task in history] for name in history[0]}
    task_means = [mean(row) for row in scores["task_agnostic_matrix"]]
    return {
        "avg_inc_acc": mean(scores["accuracy"]),
        "avg_inc_acc_task_mean": mean(task_means),
        "avg_inc_acc_ncm": mean(scores["ncm_accuracy"]),
        "task_mean_accuracy": [round(value, 2) for value in task_means],
        "forgetting": forgetting(scores["task_agnostic_matrix"]),
        "task_aware_forgetting": forgetting(scores["task_aware_matrix"]),
        **scores,
    }
