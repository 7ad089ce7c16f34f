"""A stretch of training, described as data."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from torch import nn

from facil_lt.networks.network import Network
from facil_lt.training.feeds import Feed
from facil_lt.training.objective import Objective
from facil_lt.training.optimisers import Optimiser
from facil_lt.training.plateau import Plateau


@dataclass(frozen=True)
class Phase:
    name: str
    """Unique within a task. It seeds the phase's random streams."""
    network: Network
    feed: Feed
    objective: Objective
    optimisers: Sequence[Optimiser]
    epochs: int
    frozen_statistics: bool = False
    """Whether BatchNorm uses its stored statistics and leaves them as they are."""
    interlude: "Phase | None" = None
    """A phase that this one alternates with: its next epoch follows each epoch of this one."""
    main: bool = True
    """Whether a second stage may change it, as by mixing its images. False for a warm-up or a fine-tuning."""
    plateau: Plateau | None = None
    """Lowers the optimisers' rates, and may end the phase early."""

    @property
    def rate_share(self) -> float:
        """What the plateaus so far have left of the scheduled rates, the interlude's too."""
        return self.plateau.share if self.plateau else 1

    @contextmanager
    def active(self) -> Iterator[None]:
        """Afterwards `requires_grad` is as its owner set it, so that later phases know which weights are frozen."""
        weights = [*self.network.parameters(), *(weight for each in self.optimisers for weight in each.parameters)]
        wanted = [weight.requires_grad for weight in weights]
        self.activate()
        try:
            yield
        finally:
            for weight, flag in zip(weights, wanted, strict=True):
                weight.requires_grad_(flag)

    def activate(self) -> None:
        """Set the modes, and ask for the gradients that the optimisers use and no others."""
        self.network.train().requires_grad_(False).zero_grad()
        for module in self.network.modules():
            if self.frozen_statistics and isinstance(module, nn.BatchNorm2d):
                module.eval()
        for optimiser in self.optimisers:
            for parameter in optimiser.parameters:
                parameter.requires_grad_(True).grad = None
