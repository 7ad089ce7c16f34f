import math
from collections.abc import Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facil_lt.approaches.shared.papers_vit import papers_augmentation
from facil_lt.approaches.shared.ridge import WIDEST, RandomFeatureHead, RidgeReadOut
from facil_lt.core.errors import FacilError
from facil_lt.core.options import Option
from facil_lt.core.settings import Settings
from facil_lt.networks.heads import Head
from facil_lt.networks.network import Network
from facil_lt.training.moments import gram, ridge_solution
from facil_lt.training.task import TaskSize

STRENGTHS = [10.0**power for power in range(-8, 9)]
FITTED_SHARE = 0.8
FEWEST_TO_CHOOSE = 100
"""A step with fewer images keeps the last penalty. The authors choose regardless, and can then fall to chance."""
ADAPTER_WIDTH, ADAPTER_SCALE, ADAPTER_DROPOUT = 64, 0.1, 0.1
ADAPTER_TRAINING = {"epochs": 20, "schedule": "cosine", "lr": 0.01, "weight_decay": 5e-4, "batch_size": 48}


class AdaptedMlp(nn.Module):
    """A block's second half, with a bottleneck beside it that starts at zero (Chen 2022)."""

    def __init__(self, mlp: nn.Module, width: int) -> None:
        super().__init__()
        self.mlp, self.dropout = mlp, nn.Dropout(ADAPTER_DROPOUT)
        self.down, self.up = nn.Linear(width, ADAPTER_WIDTH), nn.Linear(ADAPTER_WIDTH, width)
        for weight in (self.down.bias, *self.up.parameters()):
            nn.init.zeros_(weight)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.mlp(tokens) + ADAPTER_SCALE * self.up(self.dropout(self.down(tokens).relu()))


@torch.no_grad()
def add_adapters(backbone: Any, settings: Settings) -> None:
    image = torch.rand(1, 3, settings.image_size, settings.image_size)
    before = backbone.eval().requires_grad_(False)(image)[0]
    try:
        for block in backbone.blocks:
            parts = {name: getattr(block, name) for name in ("norm2", "mlp", "ls2") if hasattr(block, name)}
            for name in parts:
                setattr(block, name, nn.Identity())
            block.mlp = AdaptedMlp(nn.Sequential(parts.pop("norm2"), *parts.values()), backbone.width)
        is_unchanged = torch.allclose(backbone(image)[0], before, atol=1e-4)
    except (AttributeError, KeyError, RuntimeError, TypeError):
        is_unchanged = False
    if not is_unchanged:
        raise FacilError(f"--ranpac-adapter needs a timm ViT with the usual blocks, which {settings.network} is not.")
    backbone.train()


class Ranpac(RidgeReadOut):
    """RanPAC (McDonnell 2023): ridge regression on random features, with the penalty chosen anew in each task."""

    label = "RanPAC"

    ranpac_width = Option(10_000, "Random features.", at_least=1, at_most=WIDEST)
    ranpac_adapter = Option(False, "First train adapters in a pretrained ViT, on the base task.")

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        training = ADAPTER_TRAINING | papers_augmentation(given) if given.get("ranpac_adapter") else {}
        return super().defaults_for(given) | training

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        if settings.values["ranpac_adapter"] and not settings.pretrained:
            raise FacilError("--ranpac-adapter needs a --pretrained ViT.")

    @classmethod
    def first_stage_epochs(cls, settings: Settings, size: TaskSize) -> int:
        adapts = settings.values["ranpac_adapter"] and not size.index
        return settings.epochs if adapts else super().first_stage_epochs(settings, size)

    strength: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.register_buffer("strength", torch.zeros(()))

    def head(self, width: int) -> Head:
        return RandomFeatureHead(torch.randn(width, self.ranpac_width))

    def build(self) -> Network:
        network = super().build()
        if self.ranpac_adapter:
            add_adapters(network.backbone, self.settings)
        return network

    def fit(self, features: Tensor, labels: Tensor, first: int) -> Tensor:
        total = self.accumulated(features, labels, first)
        # A weaker penalty would be lost in the rounding of the sums, which grows with the root of their width.
        rounding = torch.finfo(self.dtype).eps * float(total.products.diagonal().mean()) * math.sqrt(self.ranpac_width)
        strengths = [strength for strength in STRENGTHS if strength > 100 * rounding] or [100 * rounding]
        if not first or len(labels) >= FEWEST_TO_CHOOSE:
            self.strength.fill_(self.best_strength(features, labels, strengths))
        return self.solved(total.products, total.sums, max(float(self.strength), strengths[0]))

    def best_strength(self, features: Tensor, labels: Tensor, strengths: list[float]) -> float:
        """By squared error on the last images, fitting on the others.

        With fewer images than random features, the same fit follows from a smaller system: one row an image.
        """
        count, classes = max(1, int(FITTED_SHARE * len(labels))), int(labels.max()) + 1
        # For a class that is not fitted, the strongest penalty would always be best.
        scored = count + torch.isin(labels[count:], labels[:count]).nonzero()[:, 0]
        held, wanted = self.expanded(features[scored]), F.one_hot(labels[scored], classes)
        if count < self.ranpac_width:
            fitted = self.expanded(features[:count])
            products, targets, held = gram(fitted.T), F.one_hot(labels[:count], classes).to(held), held @ fitted.T
        else:
            moments = self.moments(features[:count], labels[:count], classes)
            products, targets = moments.products, moments.sums.T
        return min(strengths, key=lambda each: float((held @ ridge_solution(products, targets, each) - wanted).norm()))
