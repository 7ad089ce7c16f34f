"""EWC, MAS, PathInt and RWalk: a quadratic penalty that holds important backbone weights where they were."""

import copy
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facil_lt.approaches.base import Approach
from facil_lt.core.seeds import derive_seed
from facil_lt.networks.network import Network
from facil_lt.training.objective import Objective, SupervisedLoss, cross_entropy
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


class PenalisedObjective(Objective):
    """Adds the penalty's gradient, stiffness × (weight − anchor), without building the penalty itself."""

    def __init__(self, supervised: SupervisedLoss, weights: Iterable[Tensor], stiffness: Tensor | None) -> None:
        super().__init__(supervised)
        self.weights = list(weights)
        self.anchors = [weight.detach().clone() for weight in self.weights]
        self.stiffness = []
        if stiffness is not None:
            parts = zip(self.anchors, stiffness.split([weight.numel() for weight in self.weights]), strict=True)
            self.stiffness = [torch.empty_like(anchor).copy_(part.view(anchor.shape)) for anchor, part in parts]

    def gradients(self) -> list[Tensor]:
        return [torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in self.weights]

    @torch.no_grad()
    def before_update(self) -> None:
        if self.stiffness:
            torch._foreach_addcmul_(self.gradients(), self.stiffness, torch._foreach_sub(self.weights, self.anchors))


class PathObjective(PenalisedObjective):
    """Also sums each weight's share of the fall in the loss, −gradient × step (Zenke 2017, eq. 3)."""

    def __init__(self, supervised: SupervisedLoss, weights: Iterable[Tensor], stiffness: Tensor | None) -> None:
        super().__init__(supervised, weights, stiffness)
        self.contributions = [torch.zeros_like(anchor) for anchor in self.anchors]
        self._negated: tuple[Sequence[Tensor], Sequence[Tensor]] = (), ()

    @torch.no_grad()
    def before_update(self) -> None:
        self._negated = torch._foreach_neg(self.gradients()), torch._foreach_neg(self.weights)
        super().before_update()

    @torch.no_grad()
    def after_update(self) -> None:
        descents, steps = map(list, self._negated)
        self._negated = (), ()
        torch._foreach_add_(steps, self.weights)
        torch._foreach_addcmul_(self.contributions, descents, steps)


def _log_likelihood(kind: str, logits: Tensor, labels: Tensor) -> Tensor:
    if kind == "predicted":
        labels = logits.argmax(1)
    elif kind == "sampled":
        labels = torch.multinomial(logits.detach().softmax(1).nan_to_num(1.0), 1)[:, 0]
    return -F.cross_entropy(logits, labels)


class Regulariser(Approach):
    """A subclass keeps `importance`, one value for each backbone weight, up to date after each task."""

    isolates_heads = True
    importance: Tensor

    def build(self) -> Network:
        network = super().build()
        self.register_buffer("importance", torch.zeros_like(flatten(network.backbone.parameters())))
        return network

    def stiffness(self) -> Tensor:
        """The penalty's second derivative in each weight."""
        raise NotImplementedError

    def penalty(self, teacher: Network | None) -> tuple[SupervisedLoss, Iterator[nn.Parameter], Tensor | None]:
        weights = self.network.backbone.parameters()
        if teacher is None:
            return cross_entropy, weights, None
        # Above 1 / rate one step overshoots the anchor, and soon training diverges. Below 0 it pushes weights away.
        return self.supervised_loss, weights, self.stiffness().clamp(0, 1 / self.settings.lr)

    def objective(self, task: Task, teacher: Network | None) -> Objective:
        return Objective() if teacher is None else PenalisedObjective(*self.penalty(teacher))

    def mean_gradient(self, task: Task, quantity: Callable[[Tensor, Tensor], Tensor], power: int) -> Tensor:
        """|gradient|^power of a batch's quantity, averaged over one epoch of the new images.

        As in FACIL, whose default weights assume it, the gradient is the batch's and BatchNorm uses the batch.
        """
        network, feed = copy.deepcopy(self.network).requires_grad_(True), self.feed(task.new)
        network.train(not self.settings.freeze_batchnorm)
        weights, total = list(network.backbone.parameters()), torch.zeros_like(self.importance)
        for drawn in feed.draw(derive_seed(task.seed, task.index, "importance"), 0):
            batch = feed.assemble(drawn)
            value = quantity(network(batch.inputs).logits, batch.labels)
            gradient = flatten(torch.autograd.grad(value, weights, materialize_grads=True))
            total += gradient.abs() ** power * len(batch.labels)
        return total / feed.size

    def fisher(self, task: Task, labels: str) -> Tensor:
        return self.mean_gradient(task, functools.partial(_log_likelihood, labels), power=2)


class PathRegulariser(Regulariser):
    """Watches every step, the base task's too, which it therefore shares only with its own kind."""

    def objective(self, task: Task, teacher: Network | None) -> PathObjective:
        return PathObjective(*self.penalty(teacher))

    def phases(self, task: Task, teacher: Network | None) -> Iterator[Phase]:
        phase = self.main_phase(task, teacher)
        yield phase
        path = phase.objective
        assert isinstance(path, PathObjective)
        self.absorb_path(task, flatten(path.contributions), flatten(path.weights) - flatten(path.anchors))

    def absorb_path(self, task: Task, contributions: Tensor, travelled: Tensor) -> None:
        """Update the importance from each weight's share of the fall in the loss, and from how far it moved."""
        raise NotImplementedError
