"""Update rules and their learning-rate schedules. Only the step calls them."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.optim.sgd import sgd

Schedule = Callable[[float], float]
"""The rate after a number of epochs, which is fractional inside an epoch."""

WARM_UP_SHARE = 0.05
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)
MOST_CHANNELS_IN_FLOAT32 = 64
"""Orthogonalising grows with the cube of the channels, and in ResNet-18 would outweigh the rest of a step."""


@dataclass(frozen=True)
class Steps:
    rate: float
    milestones: Sequence[int] = ()
    factor: float = 10.0

    def __call__(self, epochs_done: float) -> float:
        return self.rate / self.factor ** sum(epochs_done >= milestone for milestone in self.milestones)


@dataclass(frozen=True)
class Cosine:
    """Half a cosine wave, constant within each epoch."""

    rate: float
    epochs: int

    def __call__(self, epochs_done: float) -> float:
        return self.rate * (1 + math.cos(math.pi * int(epochs_done) / self.epochs)) / 2


@dataclass(frozen=True)
class Triangle:
    """A linear rise over the first twentieth of training, and a linear fall to zero."""

    rate: float
    epochs: int

    def __call__(self, epochs_done: float) -> float:
        done = epochs_done / self.epochs
        return self.rate * min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE))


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


def orthogonalised(matrices: Tensor) -> Tensor:
    """A stack of matrices with their singular values brought near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


class Muon(Sgd):
    """Orthogonalised Nesterov momentum (Jordan 2024), for kernels that BatchNorm follows.

    A kernel's length is reset before each step, in place of weight decay. `torch.optim.Muon` takes no convolutions.
    """

    def __init__(self, kernels: Iterable[Tensor], schedule: Schedule, momentum: float, bf16: bool = False) -> None:
        super().__init__(kernels, schedule, momentum, 0.0)
        self.bf16 = bf16

    @torch.no_grad()
    def update(self) -> None:
        alike: dict[torch.Size, list[tuple[Tensor, Tensor]]] = defaultdict(list)
        for kernel, velocity in zip(self.parameters, self.velocities, strict=True):
            if kernel.grad is not None:
                velocity.mul_(self.momentum).add_(kernel.grad)
                alike[kernel.shape].append((kernel, kernel.grad.add(velocity, alpha=self.momentum).flatten(1)))
        for shape, pairs in alike.items():
            directions = torch.stack([direction for _, direction in pairs])
            coarse = self.bf16 and shape[0] > MOST_CHANNELS_IN_FLOAT32
            steps = orthogonalised(directions.bfloat16() if coarse else directions).to(directions) * self.rate
            for (kernel, _), step in zip(pairs, steps, strict=True):
                kernel.mul_(math.sqrt(shape[0]) / kernel.norm()).sub_(step.reshape(shape))
