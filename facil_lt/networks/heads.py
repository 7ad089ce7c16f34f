"""Classifiers that grow by one block of weights a task, so that old blocks can be frozen whole."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Head(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.weights = nn.ParameterList()

    def _initial(self, *shape: int) -> nn.Parameter:
        bound = self.width**-0.5
        return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

    def add_classes(self, count: int) -> None:
        self.weights.append(self._initial(count, self.width))

    def newest_parameters(self) -> list[nn.Parameter]:
        """What trains when the old classes are frozen."""
        raise NotImplementedError

    def class_vectors(self) -> Tensor:
        return torch.cat(list(self.weights))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the similarities that they scale."""
        raise NotImplementedError


class LinearHead(Head):
    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.biases = nn.ParameterList()

    def add_classes(self, count: int) -> None:
        super().add_classes(count)
        self.biases.append(self._initial(count))

    def newest_parameters(self) -> list[nn.Parameter]:
        return [self.weights[-1], self.biases[-1]]

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        logits = F.linear(features, self.class_vectors(), torch.cat(list(self.biases)))
        return logits, logits

    def widen(self, extra: int) -> None:
        """Take more features, which follow the present ones."""
        self.width += extra
        for task, block in enumerate(self.weights):
            self.weights[task] = nn.Parameter(torch.cat([block, self._initial(len(block), extra).to(block)], 1))

    @torch.no_grad()
    def reset(self) -> None:
        for parameter in self.parameters():
            parameter.copy_(self._initial(*parameter.shape))


class CosineHead(Head):
    """Hou 2019, eq. 4: cosines times one learned scale."""

    def __init__(self, width: int) -> None:
        super().__init__(width)
        self.sigma = nn.Parameter(torch.ones(()))

    def newest_parameters(self) -> list[nn.Parameter]:
        return [self.weights[-1], self.sigma]

    def similarities(self, unit_features: Tensor) -> Tensor:
        return F.linear(unit_features, F.normalize(self.class_vectors()))

    def forward(self, features: Tensor) -> tuple[Tensor, Tensor]:
        similarities = self.similarities(F.normalize(features))
        return self.sigma * similarities, similarities
