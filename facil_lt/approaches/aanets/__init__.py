import dataclasses
from collections.abc import Iterable

import torch
from torch import Tensor, nn

from facil_lt.approaches.aanets.aggregated import AggregatedBackbone
from facil_lt.approaches.lucir import Lucir
from facil_lt.approaches.shared.balanced import balanced_subset
from facil_lt.core.errors import FacilError
from facil_lt.core.options import Option
from facil_lt.core.settings import Settings
from facil_lt.networks.catalog import is_from_library
from facil_lt.networks.network import Network
from facil_lt.networks.resnet import ResNet
from facil_lt.training.objective import Objective
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task


class AggregationObjective(Objective):
    """Cross-entropy, with the shares kept between 0 and 1."""

    def __init__(self, shares: Tensor) -> None:
        super().__init__()
        self.shares = shares

    @torch.no_grad()
    def after_update(self) -> None:
        self.shares.clamp_(0, 1)


class Aanets(Lucir):
    """Adaptive Aggregation Networks (Liu 2021) on LUCIR: a stable and a plastic branch, mixed by learned shares.

    The branches are the authors' default pair: one learns a scale for each kernel, the other learns everything.
    """

    label = "AANets"

    # The authors' 1e-8 acts on gradients that their code never clears, and so sums over thousands of steps.
    aanets_lr = Option(1e-4, "Rate of the branches' shares, which train after each epoch; 0 keeps halves.", at_least=0)

    needs_exemplars = True
    skips_tiny_tasks = False

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        if is_from_library(settings.network):
            raise FacilError("aanets mixes the stages of a built-in ResNet: give --network resnet32 or resnet18.")

    def grow(self, new_classes: int) -> None:
        # The base task is LUCIR's own, with one branch.
        if self.classes_per_task and isinstance(self.network.backbone, ResNet):
            self.network.backbone = AggregatedBackbone(self.network.backbone)
        super().grow(new_classes)

    def trainable(self) -> Iterable[nn.Parameter]:
        backbone = self.network.backbone
        if not isinstance(backbone, AggregatedBackbone):
            return super().trainable()
        return [*backbone.branch_parameters(), *self.trainable_head(), *self.added_parameters()]

    def main_phase(self, task: Task, teacher: Network | None) -> Phase:
        phase, backbone = super().main_phase(task, teacher), self.network.backbone
        if not (isinstance(backbone, AggregatedBackbone) and len(task.old) and self.aanets_lr):
            return phase
        shares, rate = backbone.stable_shares, dataclasses.replace(self.schedule(), rate=self.aanets_lr)  # type: ignore[type-var]
        feed, objective, optimiser = (
            self.feed(balanced_subset(task)),
            AggregationObjective(shares),
            self.sgd([shares], rate),
        )
        interlude = Phase("shares", self.network, feed, objective, [optimiser], phase.epochs, frozen_statistics=True)
        return dataclasses.replace(phase, interlude=interlude)
