"""A run's work, counted in the same way from its plan and from its record."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Work:
    epochs: int
    images: int
    """In an epoch of the task's first stage."""
    encoded: int
    """Images that pass through the network once more, for exemplars and for scoring."""


def work_per_task(first_stages: Sequence[tuple[int, int]], described: Mapping[str, Any]) -> list[Work]:
    """From each task's epochs and images. A task that trains nothing keeps the features of earlier images."""
    train, test = described["images_per_class"], described["test_images_per_class"]
    spans = itertools.pairwise(itertools.accumulate(described["classes_per_task"], initial=0))
    return [
        Work(epochs, images, images + sum(test[:end]) if epochs else sum(train[start:end] + test[start:end]))
        for (epochs, images), (start, end) in zip(first_stages, spans, strict=True)
    ]
