"""The exemplar memory, which holds rows of the training split."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.core.settings import Settings
from facil_lt.networks.network import Output
from facil_lt.training.task import Task

Selector = Callable[[Tensor, Tensor, int, np.random.Generator], np.ndarray]
"""From one class's features and logits (its own column first) to `count` of its positions, best first."""


def herding(features: Tensor, logits: Tensor, count: int, random: np.random.Generator) -> np.ndarray:
    """Rebuffi 2017, algorithm 4: each pick brings the mean of the picks nearest to the class mean."""
    unit = F.normalize(features.cpu().double()).numpy()
    mean, total, picks = unit.mean(0), np.zeros(unit.shape[1]), np.empty(count, np.int64)
    half_lengths = (unit * unit).sum(1) / 2
    for taken in range(count):
        # Half the squared distance to the ideal next pick, less a constant.
        cost = half_lengths - np.einsum("nd,d->n", unit, (taken + 1) * mean - total)
        cost[picks[:taken]] = np.inf
        picks[taken] = cost.argmin()
        total += unit[picks[taken]]
    return picks


def at_random(features: Tensor, logits: Tensor, count: int, random: np.random.Generator) -> np.ndarray:
    return random.permutation(len(features))[:count]


def highest_entropy(features: Tensor, logits: Tensor, count: int, random: np.random.Generator) -> np.ndarray:
    """Chaudhry 2018: the images whose prediction is least certain."""
    return torch.special.entr(logits.softmax(1)).sum(1).argsort(descending=True, stable=True)[:count].cpu().numpy()


def nearest_boundary(features: Tensor, logits: Tensor, count: int, random: np.random.Generator) -> np.ndarray:
    """Chaudhry 2018: the images with the lowest logit for their own class."""
    return logits[:, 0].argsort(stable=True)[:count].cpu().numpy()


SELECTORS: dict[str, Selector] = {
    "herding": herding,
    "random": at_random,
    "entropy": highest_entropy,
    "distance": nearest_boundary,
}


def select_exemplars(task: Task, output: Output, settings: Settings) -> np.ndarray:
    """Positions in `task.images` to keep, given the network's output on them. Small classes keep all that they have."""
    labels, random = task.images.labels, task.random("exemplars")
    budget, select = settings.exemplars_per_class(output.logits.shape[1]), SELECTORS[settings.selection]
    kept = []
    for label in np.unique(labels):
        positions = np.flatnonzero(labels == label)
        # Old exemplars already stand best first, so a shrinking budget cuts from the end.
        if positions[0] < len(task.new):
            count = min(budget, len(positions))
            logits = output.logits[positions].roll(-int(label), 1)  # type: ignore[index]
            positions = positions[select(output.features[positions], logits, count, random)]  # type: ignore[index]
        kept.append(positions[:budget])
    return np.concatenate(kept)
