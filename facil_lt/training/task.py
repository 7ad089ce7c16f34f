"""What an approach may see of a task. Test images are not among it."""

from dataclasses import dataclass

import numpy as np

from facil_lt.core.seeds import stream
from facil_lt.training.images import Images


@dataclass(frozen=True)
class Task:
    index: int
    """0 is the base task."""
    new: Images
    """Training images of the new classes."""
    old: Images
    """What is left of the old classes: their exemplars, or every image for joint training."""
    validation: Images
    """Held-out images of the new classes."""
    seed: int
    auxiliary: Images | None = None
    """Unlabelled images from `--aux-dataset`, for an approach that declares that setting."""

    @property
    def images(self) -> Images:
        return self.new + self.old

    def random(self, purpose: str) -> np.random.Generator:
        return stream(self.seed, self.index, purpose)


@dataclass(frozen=True)
class TaskSize:
    """What a plan knows of a task. Left out, the values are those of any base task."""

    index: int = 0
    new_images: int = 1
    images: int = 1
    """With the exemplars."""
    new_classes: int = 1
    classes: int = 1
