"""The base of approaches that set their head in closed form, from the features of a backbone that no step trains."""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.approaches.frozen import Frozen
from facil_lt.approaches.shared.papers_vit import WITHOUT_EXEMPLARS, papers_vit, unused_memory
from facil_lt.core.settings import Settings
from facil_lt.networks.heads import CosineHead, Head
from facil_lt.networks.network import Network, build_backbone
from facil_lt.training.features import class_means, extract_features
from facil_lt.training.images import Images
from facil_lt.training.objective import Objective
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task, TaskSize

SHARPNESS = 10.0
"""A factor that makes scores between 0 and 1 fit for a second stage's softmax."""


class ReadOut(Frozen):
    """Without pretrained weights, the base task first trains the backbone under a cosine head that is not kept."""

    defaults = WITHOUT_EXEMPLARS

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        return {} if "network" in cls.defaults else papers_vit(given)

    @classmethod
    def unused_settings(cls, settings: Settings) -> dict[str, str]:
        trains = cls.first_stage_epochs(settings, TaskSize())
        return ({} if trains else super().unused_settings(settings)) | unused_memory(settings)

    def head(self, width: int) -> Head:
        return CosineHead(width)

    def fit(self, features: Tensor, labels: Tensor, first: int) -> Tensor:
        """Learn the classes from `first` on, and return the head's weights for the last classes or for all.

        The features are in random order and on the host, and the labels count from `first`.
        """
        raise NotImplementedError

    def build(self) -> Network:
        backbone = build_backbone(self.settings, "signed-features")
        return Network(backbone, self.head(backbone.width), self.settings)

    def main_phase(self, task: Task, teacher: Network | None) -> Phase:
        head = CosineHead(self.network.backbone.width)
        head.add_classes(self.classes)
        network = self.network.around(self.network.backbone, head)
        optimisers = self.optimisers(weight for weight in network.parameters() if weight.requires_grad)
        return Phase("stage 1", network, self.feed(task.new), Objective(), optimisers, self.settings.epochs)

    def phases(self, task: Task, teacher: Network | None) -> Iterator[Phase]:
        if self.first_stage_epochs(self.settings, self.size_of(task)):
            yield self.main_phase(task, teacher)
        features = extract_features(self.network, task.new, self.test_transform).cpu()
        order = task.random("read-out").permutation(len(features))
        self.learn(features[order], torch.tensor(task.new.labels[order]), self.old_classes)  # type: ignore[index]

    @property
    def keeps_backbone(self) -> bool:
        return not (self.settings.pretrained and self.first_stage_epochs(self.settings, TaskSize()))

    @torch.no_grad()
    def refit(self, images: Images) -> None:
        features = extract_features(self.network, images, self.test_transform)
        self.class_means = F.normalize(class_means(features, images.label_tensor(), self.classes))
        self.learn(features.cpu(), torch.tensor(images.labels), 0)

    @torch.no_grad()
    def learn(self, features: Tensor, labels: Tensor, first: int) -> None:
        weights = self.fit(features, labels - first, first)
        for block in reversed(self.network.head.weights):
            if len(weights):
                block.copy_(weights[-len(block) :])
                weights = weights[: -len(block)]
