from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.approaches.base import Approach
from facil_lt.core.seeds import derive_seed
from facil_lt.core.settings import Settings
from facil_lt.networks.network import Output
from facil_lt.training.features import extract_features
from facil_lt.training.task import Task


class Il2m(Approach):
    """IL2M (Belouadah and Popescu 2019): fine-tuning, with old logits rectified by their remembered statistics."""

    label = "IL2M"

    needs_exemplars = True

    initial_means: Tensor
    """Each class's mean logit on its own images, after the task that brought it."""
    current_means: Tensor
    """The same after the latest task."""
    confidences: Tensor
    """For each class, the mean top logit on the new images of the task that brought it."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        for name in ("initial_means", "current_means", "confidences"):
            self.register_buffer(name, torch.empty(0))

    @torch.no_grad()
    def calibrate(self, task: Task, stage_logits: Callable[[Output], Tensor]) -> None:
        seed = derive_seed(task.seed, task.index, "statistics")
        features = extract_features(self.network, task.images, self.train_transform, seed)
        self.record(stage_logits(self.network(features)), task.images.label_tensor())

    def record(self, logits: Tensor, labels: Tensor) -> None:
        old, membership = self.old_classes, F.one_hot(labels, self.classes)
        self.current_means = (logits * membership).sum(0) / membership.sum(0).clamp(min=1)
        self.initial_means = torch.cat([self.initial_means[:old], self.current_means[old:]])
        confidence = logits[labels >= old].amax(1).mean()
        self.confidences = torch.cat([self.confidences[:old], confidence.expand(self.new_classes)])

    def adjust(self, output: Output) -> Tensor:
        """Eq. 1, on the images that a new class wins. The factor of a new class comes to 1."""
        above, below = self.initial_means * self.confidences[-1], self.current_means * self.confidences
        # A class too small to have earned a positive mean would have its logit's sign flipped.
        usable = torch.stack([self.initial_means, self.current_means, above, below]).amin(0) > 0
        rectify = usable & (output.logits.argmax(1, keepdim=True) >= self.old_classes)
        return torch.where(rectify, output.logits * above / below, output.logits)
