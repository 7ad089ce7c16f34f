"""The long tail, the class order and the split into tasks (Liu 2022, section 3.1)."""

import hashlib
from dataclasses import dataclass

import numpy as np

from facil_lt.core.errors import FacilError
from facil_lt.core.seeds import stream
from facil_lt.core.settings import Settings
from facil_lt.data.class_order import read_class_order
from facil_lt.data.dataset import Dataset

TUNING_IMAGES_PER_CLASS = 50


@dataclass(frozen=True)
class Scenario:
    """Lists run in class order: a class's position there is its label in training."""

    class_order: list[int]
    classes_per_task: list[int]
    train: list[np.ndarray]
    """Each class's rows of the training split."""
    validation: list[np.ndarray]
    test: list[np.ndarray]
    """The rows that are scored: of the test split, or with `--score-on tuning` of the training split."""
    digest: str
    """Of the images used, whatever their order and hold-out."""
    images_per_class: list[int]
    """Before the hold-out."""
    copies_left_out: int
    """Images that are not trained on because they are identical to a test image or to a held-out one."""

    @property
    def images_per_task(self) -> list[int]:
        """After the hold-out."""
        return [sum(len(self.train[c]) for c in self.classes_of(task)) for task in range(len(self.classes_per_task))]

    def classes_of(self, task: int) -> range:
        return range(sum(self.classes_per_task[:task]), sum(self.classes_per_task[: task + 1]))


def tail_counts(largest: int, classes: int, rho: float) -> list[int]:
    """The exponential profile. No class is left empty."""
    return [max(1, int(largest * rho ** (rank / max(1, classes - 1)))) for rank in range(classes)]


def split_classes(classes: int, base_classes: int, tasks: int) -> list[int]:
    """Classes in each task. When the steps cannot be equal, the earlier ones take one more."""
    left = classes - base_classes
    if left < tasks:
        raise FacilError(
            f"--base-classes {base_classes} and --tasks {tasks} need at least {base_classes + tasks} classes, "
            f"but the dataset has {classes}."
        )
    if left and not tasks:
        raise FacilError(f"--tasks 0 would leave {left} classes unlearned: give --base-classes {classes}.")
    return [base_classes] + [left // tasks + (step < left % tasks) for step in range(tasks)]


def _rows_by_label(labels: np.ndarray, classes: int) -> list[np.ndarray]:
    return np.split(np.argsort(labels, kind="stable"), np.cumsum(np.bincount(labels, minlength=classes))[:-1])


def _tail_by_size(rows: list[np.ndarray], order: list[int], settings: Settings) -> tuple[list[np.ndarray], list[int]]:
    """The CIFAR rule: classes are ranked by size, then by label, and each keeps a random sample."""
    ranking = sorted(range(len(rows)), key=lambda label: -len(rows[label]))
    if settings.class_order and settings.lt == "ordered":
        ranking = order
    counts = dict(zip(ranking, tail_counts(len(rows[ranking[0]]), len(rows), settings.rho), strict=True))
    generator = np.random.RandomState(settings.subsample_seed)
    kept = [np.sort(generator.permutation(of_class)[: counts[label]]) for label, of_class in enumerate(rows)]
    return kept, ranking if settings.lt == "ordered" else order


def _tail_by_position(rows: list[np.ndarray], order: list[int], settings: Settings) -> list[np.ndarray]:
    """The ImageNet rule: counts follow the class order, and each class keeps its first images."""
    counts = tail_counts(len(rows[order[0]]), len(rows), settings.rho)
    if settings.lt == "shuffled":
        np.random.RandomState(settings.subsample_seed).shuffle(counts)
    by_label = dict(zip(order, counts, strict=True))
    return [of_class[: by_label[label]] for label, of_class in enumerate(rows)]


def _apart_from_copies(
    train: list[np.ndarray], held: list[np.ndarray], digests: np.ndarray
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Copies of held-out images leave training. A class that this would empty keeps one, which is then not held out."""
    is_held = np.isin(digests, digests[np.concatenate(held)])
    needed = np.isin(digests, [digests[rows[0]] for rows in train if is_held[rows].all()])
    return [rows[~is_held[rows] | needed[rows]] for rows in train], [rows[~needed[rows]] for rows in held]


def build_scenario(dataset: Dataset, settings: Settings) -> Scenario:
    classes = len(dataset.class_names)
    classes_per_task = settings.task_sizes or split_classes(classes, settings.base_classes, settings.tasks)
    if sum(classes_per_task) != classes:
        raise FacilError(f"--task-sizes add up to {sum(classes_per_task)}, but the dataset has {classes} classes.")
    if 0 < settings.memory < classes:
        raise FacilError(f"--memory {settings.memory} is less than one image a class: give at least {classes}.")

    rows = available = _rows_by_label(dataset.train.labels, classes)
    order: list[int] = np.random.RandomState(settings.order_seed).permutation(classes).tolist()
    if settings.class_order:
        order = read_class_order(settings.files["class_order"], dataset.class_names, bool(dataset.skipped))
    if settings.lt in ("ordered", "shuffled"):
        if settings.tail_rule == "by-position":
            rows = _tail_by_position(rows, order, settings)
        else:
            rows, order = _tail_by_size(rows, order, settings)

    if settings.stop_after_task >= 0:
        classes_per_task = classes_per_task[: settings.stop_after_task + 1]
        order = order[: sum(classes_per_task)]

    train, validation = [], []
    for label in order:
        shuffled = stream(settings.seed, "holdout", label).permutation(rows[label])
        held = min(round(settings.holdout * len(shuffled)), len(shuffled) - 1)
        validation.append(np.sort(shuffled[:held]))
        train.append(np.sort(shuffled[held:]))
    sizes, trained, digests = [len(rows[label]) for label in order], sum(map(len, train)), dataset.train_digests
    if digests is not None:
        train, validation = _apart_from_copies(train, validation, digests)
    copies = dataset.copies_left_out + trained - sum(map(len, train))

    by_label = _rows_by_label(dataset.test.labels, classes)
    test = [by_label[label] for label in order]
    if settings.score_on == "tuning":
        taken = np.zeros(len(dataset.train.labels), bool)
        taken[np.concatenate(rows)] = True
        taken = taken if digests is None else np.isin(digests, digests[taken])
        left_out = (available[label][~taken[available[label]]][:TUNING_IMAGES_PER_CLASS] for label in order)
        test = [np.union1d(held, spare) for held, spare in zip(validation, left_out, strict=True)]
        if bare := [dataset.class_names[label] for label, scored in zip(order, test, strict=True) if not len(scored)]:
            raise FacilError(
                f"--score-on tuning has no image of {', '.join(bare[:5])} to score: "
                "a class needs at least two images, and a --holdout that takes one of them."
            )
    digest = hashlib.sha256(dataset.digest.encode() + np.concatenate(rows).astype("<i8").tobytes()).hexdigest()
    return Scenario(order, classes_per_task, train, validation, test, digest[:16], sizes, copies)
