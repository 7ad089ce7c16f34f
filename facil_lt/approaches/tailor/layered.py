"""A ResNet whose features come from many depths. Earlier blocks fit the base classes less, and so carry over better."""

import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.networks.backbone import Backbone
from facil_lt.networks.heads import LinearHead
from facil_lt.networks.resnet import ResNet

QUARTERED_FROM_END = (2, 4, 6)
WIDEST_QUARTERED, WIDEST_POOLED = 64, 256
"""In channels. A covariance grows with the square of the features' length, and its inversion with the cube."""


def pool(maps: Tensor, grid: int) -> Tensor:
    """Adaptive pooling to one cell or 2 × 2. MPS halves only even sides, so an odd one's shared middle is repeated."""
    for axis in (2, 3):
        if (side := maps.shape[axis]) % grid:
            maps = torch.cat([maps.narrow(axis, start, side // 2 + 1) for start in (0, side // 2)], axis)
    return F.adaptive_avg_pool2d(maps, grid)


class LayeredBackbone(Backbone):
    """The square roots of each narrow block's mean output after the first stage, and then the usual pooled feature.

    Some blocks are pooled in four quarters, which keeps a rough layout. No weight is added, and only the usual
    feature passes gradients.
    """

    def __init__(self, resnet: ResNet) -> None:
        super().__init__()
        self.resnet = resnet
        widths = [block.second.conv.out_channels for block in resnet.blocks()[len(list(resnet.stages[0].children())) :]]
        self.grids = [
            (width <= WIDEST_POOLED) + (width <= WIDEST_QUARTERED and len(widths) - position in QUARTERED_FROM_END)
            for position, width in enumerate(widths)
        ]
        self.width = sum(width * grid**2 for width, grid in zip(widths, self.grids, strict=True)) + resnet.width

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        first, *later = self.resnet.stages
        maps, pooled, grids = [first(self.resnet.stem(images))], [], iter(self.grids)
        for stage in later:
            output = maps[-1]
            for block in stage.children():
                output = block(output)
                if grid := next(grids):
                    pooled.append(pool(output.detach(), grid).flatten(1))
            maps.append(output)
        usual = maps[-1].permute(0, 2, 3, 1).mean((1, 2), dtype=torch.float32)
        return torch.cat([torch.cat(pooled, 1).float().sqrt(), usual], 1), maps

    def fold(self) -> None:
        self.resnet.fold()


class TrailingHead(LinearHead):
    """Reads only the last `width` of `total` features."""

    def __init__(self, width: int, total: int) -> None:
        super().__init__(width)
        self.total = total

    def class_vectors(self) -> Tensor:
        return F.pad(super().class_vectors(), (self.total - self.width, 0))
