"""Tailor's update rule for kernels, and its schedule."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from facil_lt.training.optimisers import Schedule, Sgd

WARM_UP_SHARE = 0.05
NEWTON_SCHULZ_STEPS, NEWTON_SCHULZ_COEFFICIENTS = 5, (3.4445, -4.7750, 2.0315)
MOST_CHANNELS_IN_FLOAT32 = 64
"""Orthogonalising grows with the cube of the channels, and in ResNet-18 would outweigh the rest of a step."""


@dataclass(frozen=True)
class Triangle:
    """A linear rise over the first twentieth of training, and a linear fall to zero."""

    rate: float
    epochs: int

    def __call__(self, epochs_done: float) -> float:
        done = epochs_done / self.epochs
        return self.rate * min(done / WARM_UP_SHARE, (1 - done) / (1 - WARM_UP_SHARE))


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
