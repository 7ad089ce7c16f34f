"""The papers' ResNets (He 2016)."""

from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from facil_lt.networks.backbone import Backbone

Variant = Literal["standard", "signed-features", "signed-maps"]
"""Without the last ReLU (Hou 2019), or without those that end each stage and with other shortcuts (Douillard 2020)."""


class ConvNorm(nn.Module):
    def __init__(self, inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        self.norm: Any = nn.BatchNorm2d(outputs)
        nn.init.kaiming_normal_(self.conv.weight, mode="fan_out", nonlinearity="relu")

    def forward(self, maps: Tensor) -> Tensor:
        return self.norm(self.conv(maps))

    def fold(self) -> None:
        self.conv, self.norm = fuse_conv_bn_eval(self.conv, self.norm), nn.Identity()


class PaddedShortcut(nn.Module):
    """Every second pixel, with as many zero channels again."""

    def forward(self, maps: Tensor) -> Tensor:
        # Sliced in memory order: otherwise the gradient is not channels-last, and every earlier block converts it.
        return F.pad(maps.permute(0, 2, 3, 1)[:, ::2, ::2], (0, maps.shape[1])).permute(0, 3, 1, 2)


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, padded_shortcut: bool) -> None:
        super().__init__()
        stride = 1 if inputs == outputs else 2
        self.first = ConvNorm(inputs, outputs, stride=stride)
        self.second = ConvNorm(outputs, outputs)
        self.shortcut: nn.Module = nn.Identity()
        if stride == 2:
            self.shortcut = PaddedShortcut() if padded_shortcut else ConvNorm(inputs, outputs, 1, stride)
        self.final_relu = True

    def forward(self, maps: Tensor) -> Tensor:
        return self.finish(self.first(maps).relu_(), maps)

    def finish(self, hidden: Tensor, maps: Tensor) -> Tensor:
        total = self.second(hidden).add_(self.shortcut(maps))
        return total.relu_() if self.final_relu else total


class ResNet(Backbone):
    def __init__(self, stem: nn.Module, widths: list[int], depth: int, padded_shortcut: bool = False) -> None:
        super().__init__()
        self.stem, self.width = stem, widths[-1]
        self.stages = nn.ModuleList(
            nn.Sequential(*(Block(width if block else before, width, padded_shortcut) for block in range(depth)))
            for before, width in zip([widths[0], *widths], widths, strict=False)
        )

    def blocks(self) -> list[Block]:
        return [module for module in self.modules() if isinstance(module, Block)]

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        # Pooled in memory order, so that the gradient comes back channels-last too.
        return maps[-1].permute(0, 2, 3, 1).mean((1, 2), dtype=torch.float32), maps[1:]

    def fold(self) -> None:
        for module in list(self.modules()):
            if isinstance(module, ConvNorm):
                module.fold()


def small_image_resnet(depth: int, variant: Variant) -> ResNet:
    stem = nn.Sequential(ConvNorm(3, 16), nn.ReLU(inplace=True))
    network = ResNet(stem, [16, 32, 64], depth, padded_shortcut=variant == "signed-maps")
    for block in {"standard": [], "signed-features": network.blocks()[-1:], "signed-maps": network.blocks()}[variant]:
        block.final_relu = False
    return network


def resnet18(variant: Variant, as_published: bool) -> ResNet:
    first = ConvNorm(3, 64) if variant == "signed-maps" else ConvNorm(3, 64, kernel=7, stride=2)
    network = ResNet(nn.Sequential(first, nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)), [64, 128, 256, 512], 2)
    blocks = network.blocks()
    if variant == "signed-features":
        # The authors remove the ReLU that ends stage 3 of 4, which leaves the features non-negative.
        blocks[-3 if as_published else -1].final_relu = False
    if variant == "signed-maps":
        for position, block in enumerate(blocks):
            block.final_relu = position % 2 == 0
            nn.init.zeros_(block.second.norm.weight)
    return network
