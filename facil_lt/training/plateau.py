"""FACIL's schedule: the rate falls whenever the loss on held-out images has stopped falling."""

import math

import torch

from facil_lt.core.settings import Settings
from facil_lt.networks.network import Network, evaluating
from facil_lt.training.feeds import Feed
from facil_lt.training.objective import Objective


class Plateau:
    """Its state is tensors that change in place, so a checkpoint holds it."""

    def __init__(self, held_out: Feed, settings: Settings) -> None:
        self.held_out, self.patience, self.factor = held_out, settings.lr_patience, settings.lr_factor
        self.first_rate, self.least_rate = settings.lr, settings.lr_min
        self.best = torch.tensor(math.inf, dtype=torch.float64)
        self.epochs, self.waited, self.falls = (torch.tensor(0) for _ in range(3))

    @property
    def share(self) -> float:
        """Of the first rate."""
        return self.factor ** -int(self.falls)

    @property
    def is_over(self) -> bool:
        rate = self.first_rate * self.share
        return self.share < 1 and rate < self.least_rate and not math.isclose(rate, self.least_rate)

    def end_epoch(self, network: Network, objective: Objective, training_loss: float) -> None:
        """A task without held-out images has only its training loss to go by."""
        loss = self._held_out_loss(network, objective) if self.held_out.size else training_loss
        self.epochs += 1
        self.waited += 1
        if loss < self.best:
            self.best.fill_(loss)
            self.waited.zero_()
        elif self.waited >= self.patience:
            self.falls += 1
            self.waited.zero_()

    @torch.no_grad()
    def _held_out_loss(self, network: Network, objective: Objective) -> float:
        batches = map(self.held_out.assemble, self.held_out.draw(0, 0))
        with evaluating(network):
            # Not a subclass's own `forward`, which may need gradients or change its state.
            total = sum(Objective.forward(objective, network, batch) * len(batch.labels) for batch in batches)
        return float(total) / self.held_out.size
