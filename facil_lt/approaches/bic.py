import dataclasses
import math
from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.approaches.shared.balanced import BalancedFeatureFeed
from facil_lt.approaches.shared.class_share import WeighsByClassShare
from facil_lt.core.options import Option
from facil_lt.networks.heads import LinearHead
from facil_lt.networks.network import Network, Output
from facil_lt.training.features import extract_features
from facil_lt.training.images import Images
from facil_lt.training.objective import Objective
from facil_lt.training.optimisers import Cosine, Sgd
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task

SHIFT_DECAY = 0.1


class CorrectedHead(LinearHead):
    """Takes over a linear head, and gives each logit a scale and a shift that training leaves alone."""

    scales: Tensor
    shifts: Tensor

    def __init__(self, head: LinearHead) -> None:
        super().__init__(head.width)
        self.weights, self.biases = head.weights, head.biases
        self.register_buffer("scales", torch.ones(len(head.class_vectors())))
        self.register_buffer("shifts", torch.zeros_like(self.scales))

    def add_classes(self, count: int) -> None:
        super().add_classes(count)
        self.scales, self.shifts = F.pad(self.scales, (0, count), value=1.0), F.pad(self.shifts, (0, count))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = super().forward(features)[0] * self.scales + self.shifts
        return logits, logits


@dataclasses.dataclass(frozen=True)
class BiasLoss:
    """Eq. 4 and 5, and FACIL's decay on the shift."""

    scale: Tensor
    shift: Tensor
    old_classes: int

    def __call__(self, output: Output, labels: Tensor) -> Tensor:
        old, new = output.logits.tensor_split([self.old_classes], 1)
        loss = F.cross_entropy(torch.cat([old, self.scale * new + self.shift], 1), labels)
        return loss + SHIFT_DECAY * self.shift**2 / 2


class Bic(WeighsByClassShare):
    """Bias Correction (Wu 2019): distils, then fits a scale and a shift to the new logits on held-out images.

    The correction is part of the head, so teachers and second stages see the corrected logits.
    """

    label = "BiC"

    bic_lambda = Option(1.0, "Factor on the distillation, whose weight is the old classes' share.", at_least=0)
    bic_temperature = Option(2.0, "Softmax temperature of the distillation.", above=0)
    bic_holdout = Option(0.1, "Images of each class held out, as a share of a class's exemplars.", above=0, at_most=0.5)
    bic_steps = Option(200, "Steps that fit the correction, each on all held-out images.", at_least=0)
    bic_lr = Option(0.1, "Rate at the start of their cosine schedule.", above=0)

    needs_exemplars = True
    tradeoff = "bic_lambda"

    def grow(self, new_classes: int) -> None:
        # The base task keeps the plain head, so that other approaches can share it.
        if len(self.classes_per_task) == 1:
            assert isinstance(self.network.head, LinearHead)
            self.network.head = CorrectedHead(self.network.head)
        super().grow(new_classes)

    def distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        return self.bic_lambda * self.weighted_distillation(output, teacher, self.bic_temperature)

    def split(self, task: Task) -> tuple[Images, Images]:
        """The images to train on, and those to correct on. No class gives up more than half; a lone image does both."""
        wanted = math.ceil(self.bic_holdout * np.bincount(task.old.labels).max())
        # An old class holds out the end of its exemplars: the same images in every task, while its budget lasts.
        images = task.new[task.random("bias hold-out").permutation(len(task.new))] + task.old
        trained, held = [], []
        for label in np.unique(images.labels):
            positions = np.flatnonzero(images.labels == label)
            count = min(wanted, len(positions) // 2)
            trained.append(positions[: len(positions) - count])
            held.append(positions[-max(count, 1) :])
        return images[np.concatenate(trained)], images[np.concatenate(held)]

    def phases(self, task: Task, teacher: Network | None) -> Iterator[Phase]:
        if not len(task.old):
            yield self.main_phase(task, teacher)
            return
        network, (trained, held) = self.network, self.split(task)
        yield dataclasses.replace(self.main_phase(task, teacher), feed=self.feed(trained))

        features = extract_features(network, held, self.test_transform)
        feed = BalancedFeatureFeed(features[None], held.labels, len(held))
        loss = BiasLoss(features.new_ones(()), features.new_zeros(()), self.old_classes)
        optimiser = Sgd([loss.scale, loss.shift], Cosine(self.bic_lr, self.bic_steps), self.settings.momentum, 0.0)
        yield Phase("bias correction", network, feed, Objective(loss), [optimiser], self.bic_steps, main=False)
        assert isinstance(network.head, CorrectedHead)
        network.head.scales[self.old_classes :] = loss.scale.detach()
        network.head.shifts[self.old_classes :] = loss.shift.detach()
