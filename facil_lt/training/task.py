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
