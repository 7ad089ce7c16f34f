"""The order in which a phase visits its images."""

import functools
from collections.abc import Callable

import numpy as np

from facil_lt.core.seeds import stream

Sampler = Callable[[np.ndarray, int, int], np.ndarray]
"""From the labels, the phase's seed and the epoch to the positions that the epoch visits."""


def shuffled(labels: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    return stream(seed, "order", epoch).permutation(len(labels))


def _cycle(items: np.ndarray, start: int, stop: int, *purpose: int | str) -> np.ndarray:
    """A stretch of the endless sequence that runs through `items`, reshuffled each time round."""
    rounds = stream(*purpose).permuted(np.tile(items, (stop // len(items) + 1, 1)), axis=1)
    return rounds.ravel()[start:stop]


def _class_balanced(per_visit: int, labels: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    start, stop = epoch * len(labels), (epoch + 1) * len(labels)
    drawn = _cycle(np.unique(labels), 0, stop // per_visit + 1, seed, "classes").repeat(per_visit)
    earlier, current = np.bincount(drawn[:start], minlength=labels.max() + 1), drawn[start:stop]
    order = np.empty(len(labels), np.int64)
    for label in np.unique(current).tolist():
        slots, used = np.flatnonzero(current == label), earlier[label]
        order[slots] = _cycle(np.flatnonzero(labels == label), used, used + len(slots), seed, "class", label)
    return order


def class_balanced(per_visit: int) -> Sampler:
    """Cycles through the classes, taking `per_visit` images from each one's own cycle. Cycles span epochs."""
    return functools.partial(_class_balanced, per_visit)


def with_replay(new: int, batch_size: int, replayed: int, labels: np.ndarray, seed: int, epoch: int) -> np.ndarray:
    """The first `new` images once, each batch of them followed by the next `replayed` of a cycle over the rest."""
    batches = np.split(shuffled(labels[:new], seed, epoch), range(batch_size, new, batch_size))
    count = len(batches) * replayed
    old = _cycle(np.arange(new, len(labels)), epoch * count, (epoch + 1) * count, seed, "replay")
    return np.concatenate([part for pair in zip(batches, old.reshape(-1, replayed), strict=True) for part in pair])
