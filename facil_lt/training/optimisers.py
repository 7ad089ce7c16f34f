"""Update rules and their learning-rate schedules. Only the step calls them."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

Schedule = Callable[[float], float]
"""The rate after a number of epochs, which is fractional inside an epoch."""


@dataclass(frozen=True)
class Steps:
    rate: float
    milestones: Sequence[int] = ()
    factor: float = 10.0

    def __call__(self, epochs_done: float) -> float:
        return self.rate / self.factor ** sum(epochs_done >= milestone for milestone in self.milestones)


@dataclass(frozen=True)
class OnPlateaus(Steps):
    """A constant rate, which the phase's `Plateau` lowers."""


@dataclass(frozen=True)
class Cosine:
    """Half a cosine wave, constant within each epoch."""

    rate: float
    epochs: int

    def __call__(self, epochs_done: float) -> float:
        return self.rate * (1 + math.cos(math.pi * int(epochs_done) / self.epochs)) / 2


@dataclass(frozen=True)
class Scaled:
    schedule: Schedule
    factor: float

    def __call__(self, epochs_done: float) -> float:
        return self.factor * self.schedule(epochs_done)


@dataclass(frozen=True)
class Group:
    """Weights whose rate is a multiple of `--lr`, or whose decay is not `--weight-decay`."""

    parameters: Iterable[Tensor]
    lr_factor: float = 1.0
    weight_decay: float | None = None


class Optimiser(Protocol):
    parameters: list[Tensor]
    schedule: Schedule
    rate: Tensor
    """Set from the schedule before each step."""

    def update(self) -> None: ...


class Sgd:
    """Fused SGD with momentum. All its state is tensors that exist from the start and change in place."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        schedule: Schedule,
        momentum: float,
        weight_decay: float,
        nesterov: bool = False,
    ) -> None:
        self.parameters, self.nesterov = list(parameters), nesterov
        self.schedule, self.momentum, self.weight_decay = schedule, momentum, weight_decay
        self.velocities = [torch.zeros_like(parameter) for parameter in self.parameters]
        self.rate = torch.zeros((), device=self.parameters[0].device)

    @torch.no_grad()
    def update(self) -> None:
        used = [(p, p.grad, v) for p, v in zip(self.parameters, self.velocities, strict=True) if p.grad is not None]
        if not used:
            return
        parameters, gradients, velocities = map(list, zip(*used, strict=True))
        sgd(
            parameters,
            gradients,
            velocities if self.momentum else [None] * len(used),
            fused=True,
            lr=self.rate,  # type: ignore[arg-type]
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            dampening=0.0,
            nesterov=self.nesterov,
            maximize=False,
        )


class Adam:
    """Fused Adam, with its state made as `Sgd`'s is. `decoupled` makes it AdamW."""

    def __init__(
        self,
        parameters: Iterable[Tensor],
        schedule: Schedule,
        momentum: float = 0.9,
        weight_decay: float = 0.0,
        decoupled: bool = False,
    ) -> None:
        self.parameters, self.decoupled = list(parameters), decoupled
        self.schedule, self.momentum, self.weight_decay = schedule, momentum, weight_decay
        self.rate = torch.zeros((), device=self.parameters[0].device)
        self.state = [(torch.zeros_like(p), torch.zeros_like(p), torch.zeros_like(self.rate)) for p in self.parameters]

    @torch.no_grad()
    def update(self) -> None:
        used = [(p, p.grad, *state) for p, state in zip(self.parameters, self.state, strict=True) if p.grad is not None]
        if not used:
            return
        parameters, gradients, means, squares, steps = map(list, zip(*used, strict=True))
        constants: dict[str, Any] = {"beta1": self.momentum, "beta2": 0.999, "eps": 1e-8, "lr": self.rate}
        constants |= {"weight_decay": self.weight_decay, "fused": True, "amsgrad": False, "maximize": False}
        (adamw if self.decoupled else adam)(parameters, gradients, means, squares, [], steps, **constants)


RULES: dict[str, Callable[[Iterable[Tensor], Schedule, float, float], Optimiser]] = {
    "sgd": Sgd,
    "adam": Adam,
    "adamw": functools.partial(Adam, decoupled=True),
}
