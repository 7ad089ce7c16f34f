from collections.abc import Iterator

import torch
from torch import Tensor

from facil_lt.approaches.shared.class_share import WeighsByClassShare
from facil_lt.core.options import Option
from facil_lt.networks.network import Network, Output
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task


class Wa(WeighsByClassShare):
    """Weight Aligning (Zhao 2020): distils, then scales the new classes' weights to the old ones' mean length.

    As in PyCIL, the head has biases and its weights are not clipped at zero.
    """

    label = "WA"

    wa_lambda = Option(1.0, "Factor on the distillation, whose weight is the old classes' share.", at_least=0)
    wa_temperature = Option(2.0, "Softmax temperature of the distillation.", above=0)

    needs_exemplars = True
    tradeoff = "wa_lambda"

    def distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        return self.wa_lambda * self.weighted_distillation(output, teacher, self.wa_temperature)

    @torch.no_grad()
    def align(self) -> None:
        lengths = self.network.head.class_vectors().norm(dim=1)
        for parameter in self.network.head.newest_parameters():
            parameter.mul_(lengths[: self.old_classes].mean() / lengths[self.old_classes :].mean())

    def phases(self, task: Task, teacher: Network | None) -> Iterator[Phase]:
        yield self.main_phase(task, teacher)
        if teacher is not None:
            self.align()
