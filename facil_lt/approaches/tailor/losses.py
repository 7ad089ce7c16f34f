"""Tailor's losses on the labels."""

from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facil_lt.approaches.tailor.feeds import TURNS
from facil_lt.networks.network import Output


@dataclass(frozen=True)
class AdjustedCrossEntropy:
    """With the log class counts added (Menon 2021), the logits themselves need not favour common classes."""

    log_counts: Tensor
    smoothing: float

    def __call__(self, output: Output, labels: Tensor) -> Tensor:
        return F.cross_entropy(output.logits + self.log_counts, labels, label_smoothing=self.smoothing)


class TurnedCrossEntropy(nn.Module):
    """The adjusted loss over the classes and their turns. The turns' head serves one phase, and is not saved."""

    def __init__(self, upright: AdjustedCrossEntropy, width: int) -> None:
        super().__init__()
        self.loss = replace(upright, log_counts=upright.log_counts.repeat(TURNS))
        rows = (TURNS - 1) * len(upright.log_counts)
        self.weight, self.bias = (nn.Parameter(upright.log_counts.new_zeros(size)) for size in ((rows, width), rows))

    def forward(self, output: Output, labels: Tensor) -> Tensor:
        turned = F.linear(output.features, self.weight, self.bias)
        return self.loss(replace(output, logits=torch.cat([output.logits, turned], 1)), labels)
