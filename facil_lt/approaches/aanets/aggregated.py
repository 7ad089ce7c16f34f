"""AANets' backbone: a stable and a plastic branch, mixed after every stage."""

import copy

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facil_lt.networks.backbone import Backbone
from facil_lt.networks.resnet import ConvNorm, ResNet


class ScaledConvNorm(nn.Module):
    """Fixed kernels, each with one learned scale. BatchNorm still trains."""

    def __init__(self, unit: ConvNorm) -> None:
        super().__init__()
        self.unit = unit
        self.scales = nn.Parameter(unit.conv.weight.new_ones(unit.conv.weight.shape[:2]))

    def kernels(self) -> Tensor:
        return self.unit.conv.weight * self.scales[:, :, None, None]

    def forward(self, maps: Tensor) -> Tensor:
        conv = self.unit.conv
        return self.unit.norm(F.conv2d(maps, self.kernels(), None, conv.stride, conv.padding))


class AggregatedBackbone(Backbone):
    """Both branches start from the same network."""

    def __init__(self, network: ResNet) -> None:
        super().__init__()
        self.width, self.normalisation = network.width, network.normalisation
        self.stable, self.plastic = copy.deepcopy(network), network
        for name, module in list(self.stable.named_modules()):
            if isinstance(module, ConvNorm):
                self.stable.set_submodule(name, ScaledConvNorm(module))
        self.stable_shares = nn.Parameter(torch.full((len(network.stages),), 0.5))

    def branch_parameters(self) -> list[nn.Parameter]:
        """All but the stable kernels and the shares."""
        kernels = {module.weight for module in self.stable.modules() if isinstance(module, nn.Conv2d)}
        return [*(weight for weight in self.stable.parameters() if weight not in kernels), *self.plastic.parameters()]

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        inputs, maps = (self.stable.stem(images), self.plastic.stem(images)), []
        for stable, plastic, share in zip(self.stable.stages, self.plastic.stages, self.stable_shares, strict=True):
            maps.append(share * stable(inputs[0]) + (1 - share) * plastic(inputs[1]))
            inputs = maps[-1], maps[-1]
        return maps[-1].permute(0, 2, 3, 1).mean((1, 2), dtype=torch.float32), maps

    @torch.no_grad()
    def fold(self) -> None:
        for name, module in list(self.stable.named_modules()):
            if isinstance(module, ScaledConvNorm):
                module.unit.conv.weight.copy_(module.kernels())
                self.stable.set_submodule(name, module.unit)
        self.stable.fold()
        self.plastic.fold()
