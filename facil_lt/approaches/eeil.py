from collections.abc import Iterator

import torch.nn.functional as F
from torch import Tensor

from facil_lt.approaches.base import Approach
from facil_lt.core.options import Option
from facil_lt.core.settings import Settings
from facil_lt.data.catalog import IMAGENET_SIZED
from facil_lt.networks.network import Network, Output
from facil_lt.training.objective import Objective
from facil_lt.training.optimisers import Steps
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task


class Eeil(Approach):
    """End-to-End Incremental Learning (Castro 2018): distils each old head, then fine-tunes on less new data.

    As in Liu 2022's code, there is no gradient noise and no extra augmentation.
    """

    label = "EEIL"
    colour = "#4DC4A0"

    eeil_lambda = Option(1.0, "Weight of the distillation.", at_least=0)
    eeil_temperature = Option(2.0, "Softmax temperature of the distillation.", above=0)
    eeil_finetune_epochs = Option(40, "Epochs of fine-tuning.", at_least=0, scales_with_epochs=True)
    eeil_finetune_lr_factor = Option(0.01, "Fine-tuning rate as a share of --lr.", above=0)
    eeil_finetune_milestones = Option[list[int]]([], "Fine-tuning epochs after which its rate falls.", at_least=1)

    dataset_defaults = {
        "digits": {"eeil_finetune_epochs": 4},
        **{name: {"eeil_finetune_milestones": [30]} for name in IMAGENET_SIZED},
    }
    needs_exemplars = True
    tradeoff = "eeil_lambda"

    @classmethod
    def restores_accidents(cls, settings: Settings) -> bool:
        return True

    def _distil_heads(self, output: Output, teacher: Output, sizes: list[int]) -> Tensor:
        student, target = (
            (logits[:, : sum(sizes)] / self.eeil_temperature).split(sizes, 1) if sizes else ()
            for logits in (output.logits, teacher.logits)
        )
        loss = output.logits.new_zeros(())
        for ours, theirs in zip(student, target, strict=True):
            # A diverged run must reach the loop's own check, and binary_cross_entropy raises on NaN.
            loss = loss + F.binary_cross_entropy(ours.softmax(1).nan_to_num(), theirs.softmax(1))
        return self.eeil_lambda * loss

    def distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        # FACIL, and so the published results, leave the newest old head out of the main phase.
        return self._distil_heads(output, teacher, self.classes_per_task[: -2 if self.settings.as_published else -1])

    def finetuning_distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        return self._distil_heads(output, teacher, self.classes_per_task[:-1])

    def phases(self, task: Task, teacher: Network | None) -> Iterator[Phase]:
        yield from super().phases(task, teacher)
        if teacher is not None:
            images = task.new[task.random("fine-tuning").permutation(len(task.new))[: len(task.old)]] + task.old
            rate = self.settings.lr * self.eeil_finetune_lr_factor
            schedule = Steps(rate, self.eeil_finetune_milestones, self.settings.lr_factor)
            optimisers, epochs = self.optimisers(self.trainable(), schedule), self.eeil_finetune_epochs
            objective = Objective(self.supervised_loss, self.finetuning_distillation_loss, teacher)
            yield Phase("fine-tuning", self.network, self.feed(images), objective, optimisers, epochs, main=False)
