"""A ResNet whose features say what each block finds where, and which early channels fire together."""

import torch
from torch import Tensor

from facil_lt.networks.backbone import Backbone
from facil_lt.networks.resnet import ResNet

WIDEST_SPLIT, WIDEST_POOLED = 64, 256
"""In channels. The read-out's covariance grows with the square of the features' length."""
TEXTURED_STAGES, TEXTURE_CHANNELS = 2, 32
NEWTON_SCHULZ_STEPS = 5


def _pixels(maps: Tensor) -> Tensor:
    return maps.permute(0, 2, 3, 1).flatten(1, 2)


def _pixel_centres(maps: Tensor) -> list[Tensor]:
    return [(torch.arange(side, device=maps.device) + 0.5) / side for side in maps.shape[2:]]


def region_means(maps: Tensor, split: bool) -> Tensor:
    """Each channel's mean or, if `split`, its means over the middle half of both sides and over the rest."""
    down, across = (((0.25 - (at - 0.5).abs()) * len(at) + 0.5).clamp(0, 1) for at in _pixel_centres(maps))
    inside = (down[:, None] * across).flatten()
    regions = torch.stack([inside, 1 - inside] if split else [torch.ones_like(inside)])
    return ((regions / regions.sum(1, keepdim=True)) @ _pixels(maps)).flatten(1).float()


def channel_covariance(maps: Tensor) -> Tensor:
    """Over the pixels, which count for less toward the edges."""
    down, across = ((at * torch.pi).sin() for at in _pixel_centres(maps))
    weights = (down[:, None] * across).flatten()
    weights, pixels = weights / weights.sum(), _pixels(maps).float()
    deviations = (pixels - weights[None] @ pixels) * weights.sqrt()[:, None]
    return deviations.mT @ deviations


def square_root(covariances: Tensor) -> Tensor:
    """Approximate, by a few matrix products (Li 2018). It keeps the strongest channels from drowning the rest."""
    identity = torch.eye(covariances.shape[1], device=covariances.device)
    trace = (covariances * identity).sum((1, 2), keepdim=True) + 1e-9
    root, inverse = covariances / trace, identity
    for _ in range(NEWTON_SCHULZ_STEPS):
        step = (3 * identity - inverse @ root) / 2
        root, inverse = root @ step, step @ inverse
    return root * trace.sqrt()


class TexturedBackbone(Backbone):
    """The roots of each narrow block's hidden means, the roots of two stages' covariances, then the usual feature."""

    def __init__(self, resnet: ResNet) -> None:
        super().__init__()
        self.resnet = resnet
        hidden = [block.first.conv.out_channels for block in resnet.blocks()]
        channels = [min(width, TEXTURE_CHANNELS) for width in sorted(set(hidden))[:TEXTURED_STAGES]]
        self.width = resnet.width + sum(count * (count + 1) // 2 for count in channels)
        self.width += sum(width * ((width <= WIDEST_POOLED) + (width <= WIDEST_SPLIT)) for width in hidden)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        output, maps, means = self.resnet.stem(images), [], []
        for stage in self.resnet.stages:
            for block in stage.children():
                hidden = block.first(output).relu_()  # type: ignore[operator]
                output = block.finish(hidden, output)  # type: ignore[operator]
                if hidden.shape[1] <= WIDEST_POOLED:
                    means.append(region_means(hidden.detach(), hidden.shape[1] <= WIDEST_SPLIT))
            maps.append(output)
        with torch.autocast(images.device.type, enabled=False):
            roots = [square_root(channel_covariance(m.detach()[:, :TEXTURE_CHANNELS])) for m in maps[:TEXTURED_STAGES]]
        triangles = [root[:, row, row:] for root in roots for row in range(root.shape[1])]
        usual = output.permute(0, 2, 3, 1).mean((1, 2), dtype=torch.float32)
        return torch.cat([torch.cat(means, 1).sqrt(), *triangles, usual], 1), maps

    def fold(self) -> None:
        self.resnet.fold()
