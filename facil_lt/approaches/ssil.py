import dataclasses
import functools
import math

import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.approaches.base import Approach
from facil_lt.approaches.shared.losses import masked_mean
from facil_lt.core.options import Option
from facil_lt.networks.network import Network, Output
from facil_lt.training.phase import Phase
from facil_lt.training.samplers import with_replay
from facil_lt.training.task import Task


class Ssil(Approach):
    """SS-IL (Ahn 2021): separate softmaxes for old and new classes, and distillation within each old task."""

    label = "SS-IL"

    ssil_lambda = Option(1.0, "Weight of the distillation.", at_least=0)
    ssil_temperature = Option(2.0, "Softmax temperature of the distillation.", above=0)
    ssil_replay = Option(0.25, "Exemplars added to each batch, as a share of --batch-size.", above=0, at_most=4)

    needs_exemplars = True
    separates_new_classes = True
    tradeoff = "ssil_lambda"

    def supervised_loss(self, output: Output, labels: Tensor) -> Tensor:
        """The mean over the exemplars plus the mean over the new images, as in Liu 2022's code."""
        groups = output.logits.tensor_split([self.old_classes], 1)
        losses = [-logits.log_softmax(1) for logits in groups]
        own = torch.cat(losses, 1).gather(1, labels[:, None])[:, 0]
        return masked_mean(own, labels < self.old_classes) + masked_mean(own, labels >= self.old_classes)

    def distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        ours, theirs = (self._within_old_tasks(logits) for logits in (output.logits, teacher.logits))
        return self.ssil_lambda * F.kl_div(ours, theirs, reduction="batchmean", log_target=True)

    def _within_old_tasks(self, logits: Tensor) -> Tensor:
        tasks = (logits[:, : self.old_classes] / self.ssil_temperature).split(self.classes_per_task[:-1], 1)
        return torch.cat([task.log_softmax(1) for task in tasks], 1)

    def main_phase(self, task: Task, teacher: Network | None) -> Phase:
        """An epoch is one pass over the new images, with the same number of exemplars in every batch."""
        phase = super().main_phase(task, teacher)
        if not len(task.old):
            return phase
        batch_size, new = self.settings.batch_size, len(task.new)
        replayed = min(math.ceil(self.ssil_replay * batch_size), len(task.old))
        feed = self.feed(task.images, functools.partial(with_replay, new, batch_size, replayed))
        feed.size, feed.batch_size = new + math.ceil(new / batch_size) * replayed, batch_size + replayed
        return dataclasses.replace(phase, feed=feed)
