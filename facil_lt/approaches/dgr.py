import dataclasses
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.approaches.base import Approach
from facil_lt.core.options import Option
from facil_lt.core.settings import Settings
from facil_lt.networks.heads import LinearHead
from facil_lt.networks.network import Network
from facil_lt.training.feeds import Batch
from facil_lt.training.objective import Objective
from facil_lt.training.task import Task

TINY = 1e-12


class DistributionAwareDistillation:
    """Distils harder the classes that have lost more images, and the more so the less even the losses are."""

    def __init__(self, lost: Tensor, weight: float, temperature: float) -> None:
        self.emphasis, self.weight, self.temperature = F.normalize(lost, dim=0), weight, temperature
        shares = F.normalize(lost + 1e-3, p=1, dim=0)
        self.evenness = -(shares * shares.log()).sum() / math.log(max(len(lost), 2))

    def __call__(self, logits: Tensor, teacher_logits: Tensor) -> Tensor:
        versions = logits, teacher_logits.lerp(logits, self.emphasis)
        plain, calibrated = ((version / self.temperature).log_softmax(1) for version in versions)
        targets = (teacher_logits / self.temperature).softmax(1)
        return -self.weight * self.temperature**2 * (targets * calibrated.lerp(plain, self.evenness)).sum(1).mean()


class ReweightingObjective(Objective):
    """Cross-entropy with the class prior added, whose gradient in the head is balanced class by class."""

    def __init__(
        self,
        head: LinearHead,
        counts: Tensor,
        teacher: Network | None = None,
        distil: DistributionAwareDistillation | None = None,
        attenuation: float = 1.0,
    ) -> None:
        super().__init__(teacher=teacher)
        self.head, self.distil, self.attenuation = head, distil, attenuation
        self.log_prior, self.accumulated = (counts.clamp(min=1) / counts.sum()).log(), torch.zeros_like(counts)
        self.sizes = [len(block) for block in head.weights]
        self._stand_in: list[Tensor] = []

    def forward(self, network: Network, batch: Batch) -> Tensor:
        output, clean = network(batch.inputs), len(batch.labels)
        loss = self.label_loss(dataclasses.replace(output, logits=output.logits + self.log_prior), batch)
        if self.teacher is None or self.distil is None:
            return loss
        # Distillation goes through a stand-in for the old heads, so that one backward pass keeps both gradients apart.
        self._stand_in = [torch.cat(list(part)[:-1]).detach().requires_grad_() for part in self._parts()]
        logits = F.linear(output.features[:clean], *self._stand_in)
        return loss + self.distil(logits, self.teacher(batch.inputs[:clean]).logits)

    def _parts(self) -> tuple[torch.nn.ParameterList, ...]:
        return self.head.weights, self.head.biases

    def class_weights(self) -> Tensor:
        """Within old and within new classes, the least accumulated gradient over each class's own."""
        totals = self.accumulated.clamp(min=TINY)
        if self.teacher is None:
            return totals.min() / totals
        old, new = totals.tensor_split([-self.sizes[-1]])
        ratio = new.mean() / old.mean()
        return torch.cat(
            [old.min() / old * ratio.clamp(max=1), new.min() / new * (ratio * self.attenuation).clamp(max=1)]
        )

    @torch.no_grad()
    def before_update(self) -> None:
        rows, biases = (torch.cat([block.grad for block in part]) for part in self._parts())
        self.accumulated += rows.norm(dim=1)
        weights = self.class_weights()
        gradients = rows * weights[:, None], biases * weights
        if self.teacher is not None:
            distilled: list[Any] = [part.grad for part in self._stand_in]
            self._stand_in = []
            balance = gradients[0].norm() / distilled[0].norm().clamp(min=TINY)
            for gradient, extra in zip(gradients, distilled, strict=True):
                gradient[: len(extra)] += balance * extra
        for part, gradient in zip(self._parts(), gradients, strict=True):
            torch._foreach_copy_([block.grad for block in part], gradient.split(self.sizes))


class Dgr(Approach):
    """Decoupled Gradient Reweighting (He 2024): balances the head's gradients within and between tasks."""

    label = "DGR"

    dgr_lambda = Option(0.7, "Weight of the distillation, before the image-count factor.", at_least=0)
    dgr_gamma = Option(1.0, "How fast the new classes' gradients are damped as old images outnumber them.", at_least=0)
    dgr_temperature = Option(2.0, "Softmax temperature of the distillation.", above=0)

    needs_exemplars = True
    tradeoff = "dgr_lambda"
    first_counts: Tensor
    """The images that each class had in its own task."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.register_buffer("first_counts", torch.empty(0))

    def counts(self, task: Task) -> Tensor:
        return task.images.label_tensor().bincount(minlength=self.classes).to(self.first_counts.dtype)

    def objective(self, task: Task, teacher: Network | None) -> Objective:
        head, counts = self.network.head, self.counts(task)
        assert isinstance(head, LinearHead)
        if teacher is None:
            return ReweightingObjective(head, counts)
        seen, new = self.first_counts.sum().item(), len(task.new)
        lost, weight = self.first_counts - counts[: self.old_classes], self.dgr_lambda * math.sqrt(seen / new)
        distil = DistributionAwareDistillation(lost, weight, self.dgr_temperature)
        return ReweightingObjective(head, counts, teacher, distil, math.exp(-self.dgr_gamma * seen / (seen + new)))

    def consolidate(self, task: Task) -> None:
        self.first_counts = torch.cat([self.first_counts, self.counts(task)[self.old_classes :]])
