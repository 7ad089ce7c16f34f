from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F

from facil_lt.approaches.base import Approach
from facil_lt.core.settings import Settings
from facil_lt.networks.catalog import DEFAULT_PRETRAINED
from facil_lt.networks.heads import CosineHead
from facil_lt.networks.network import Network, build_backbone
from facil_lt.training.features import class_means, extract_features
from facil_lt.training.images import Images
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task, TaskSize


class Frozen(Approach):
    """A backbone that stays as pretrained, or as the base task left it; new classes need no training.

    The head holds each class's mean feature (Qi 2018), so `--stage2 none` is nearest class mean.
    """

    label = "Frozen"

    defaults = {"stage2": "lda"}
    fixed = {"warmup_epochs": 0, "search_tasks": 0, "skip_tiny_tasks": 0}

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        usual = given["pretrained"] and "network" not in cls.defaults
        return {"network": DEFAULT_PRETRAINED} if usual else {}

    @classmethod
    def first_stage_epochs(cls, settings: Settings, size: TaskSize) -> int:
        return 0 if size.index or settings.pretrained else settings.epochs

    @classmethod
    def unused_settings(cls, settings: Settings) -> dict[str, str]:
        of_training = ("lr", "milestones", "schedule", "optimizer") if settings.pretrained else ()
        return dict.fromkeys(of_training, f"{settings.approach} does not train a pretrained network")

    @classmethod
    def restores_accidents(cls, settings: Settings) -> bool:
        return settings.network == "resnet18"

    def build(self) -> Network:
        backbone = build_backbone(self.settings, "signed-features")
        return Network(backbone, CosineHead(backbone.width), self.settings)

    def phases(self, task: Task, teacher: Network | None) -> Iterator[Phase]:
        network = self.network
        if teacher is None and not self.settings.pretrained:
            yield from super().phases(task, teacher)
        features = extract_features(network, task.new, self.test_transform)
        means = class_means(features, task.new.label_tensor() - self.old_classes, self.new_classes)
        with torch.no_grad():
            network.head.weights[-1].copy_(F.normalize(means))

    @property
    def keeps_backbone(self) -> bool:
        """A subclass with phases of its own may train the backbone further, unless it is pretrained."""
        return self.settings.pretrained or type(self).phases is Frozen.phases

    @torch.no_grad()
    def refit(self, images: Images) -> None:
        features = extract_features(self.network, images, self.test_transform)
        self.class_means = F.normalize(class_means(features, images.label_tensor(), self.classes))
        for block, means in zip(self.network.head.weights, self.class_means.split(self.classes_per_task), strict=True):
            block.copy_(means)
