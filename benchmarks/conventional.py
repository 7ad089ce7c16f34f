"""The baseline: LUCIR and PODNet on ResNet-32 as class-incremental code is usually written.

Per-image PIL transforms in a DataLoader, float32, the default memory layout, torch.optim.SGD and an ordinary teacher.
It shares no code with facil-lt, and leaves out the scoring that the authors' code does after every epoch.
"""

import copy
import math

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

NORMALISE = [transforms.ToTensor(), transforms.Normalize((0.5071, 0.4866, 0.4409), (0.2009, 0.1984, 0.2023))]
AUGMENT = [transforms.Pad(4), transforms.RandomResizedCrop(32), transforms.RandomHorizontalFlip()]
# facil-lt turns TF32 off for its process. The baseline keeps that default of PyTorch's, and gets autotuning too.
usual_cudnn = torch.backends.cudnn.flags(enabled=True, benchmark=True, allow_tf32=True)


class Pictures(Dataset):
    def __init__(self, pixels: np.ndarray, labels: np.ndarray, augment: bool) -> None:
        self.pixels, self.labels = pixels, labels
        self.transform = transforms.Compose((AUGMENT if augment else []) + NORMALISE)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


def loader(pixels: np.ndarray, labels: np.ndarray, workers: int, augment: bool = True) -> DataLoader:
    pictures, pinned = Pictures(pixels, labels, augment), torch.cuda.is_available()
    return DataLoader(
        pictures, 128, shuffle=True, num_workers=workers, persistent_workers=workers > 0, pin_memory=pinned
    )


def conv_norm(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False), nn.BatchNorm2d(outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, podnet: bool, relu: bool) -> None:
        super().__init__()
        self.halves, self.relu = inputs != outputs, relu
        first = conv_norm(inputs, outputs, stride=1 + self.halves)
        self.body = nn.Sequential(first, nn.ReLU(inplace=True), conv_norm(outputs, outputs))
        self.projection = conv_norm(inputs, outputs, 1, 2) if self.halves and not podnet else None

    def forward(self, x: Tensor) -> Tensor:
        out = self.body(x)
        if self.projection is not None:
            x = self.projection(x)
        elif self.halves:
            x = F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, 0, x.shape[1]))
        out += x
        return out.relu_() if self.relu else out


class Model(nn.Module):
    def __init__(self, approach: str, classes: int) -> None:
        super().__init__()
        self.podnet = approach == "podnet"
        self.stem = nn.Sequential(conv_norm(3, 16), nn.ReLU(inplace=True))
        widths = [16] * 6 + [32] * 5 + [64] * 5
        relus = [not self.podnet] * 14 + [False]
        self.blocks = nn.ModuleList(Block(*widths[i : i + 2], self.podnet, relus[i]) for i in range(15))
        self.weight = nn.Parameter(torch.randn(classes, 10 if self.podnet else 1, 64) / 14)
        self.sigma = nn.Parameter(torch.ones(()))

    def encode(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        x, maps = self.stem(x), []
        for position, block in enumerate(self.blocks, 1):
            x = block(x)
            if position % 5 == 0:
                maps.append(x)
        return F.adaptive_avg_pool2d(x, 1).flatten(1), maps

    def cosines(self, features: Tensor) -> Tensor:
        each = F.linear(F.normalize(features), F.normalize(self.weight.flatten(0, 1))).unflatten(
            1, self.weight.shape[:2]
        )
        return (each.softmax(2) * each).sum(2) if self.podnet else each.squeeze(2)


def pooled(maps: Tensor) -> Tensor:
    squared = maps.pow(2)
    return F.normalize(torch.cat([squared.sum(3).flatten(1), squared.sum(2).flatten(1)], 1))


def loss_of(model: Model, teacher: Model | None, old: int, new: int, images: Tensor, labels: Tensor) -> Tensor:
    features, maps = model.encode(images)
    cosines = model.cosines(features)[:, : old + new]
    loss = F.cross_entropy(model.sigma * cosines, labels)
    if teacher is None:
        return loss
    with torch.no_grad():
        old_features, old_maps = teacher.encode(images)
    flat = (1 - F.cosine_similarity(features, old_features)).mean()
    if model.podnet:
        spatial = sum((pooled(a) - pooled(b)).norm(dim=1).mean() for a, b in zip(maps, old_maps, strict=True)) / 3
        return loss + math.sqrt((old + new) / new) * (flat + 3 * spatial)
    is_old = labels < old
    if is_old.any():
        own, hardest = cosines[is_old].gather(1, labels[is_old, None]), cosines[is_old, old:].topk(2).values
        loss = loss + (0.5 - own + hardest).relu().mean()
    return loss + 5 * math.sqrt(old / new) * flat


class Conventional:
    def __init__(self, approach: str, classes: int, device: torch.device) -> None:
        self.model, self.device = Model(approach, classes).to(device), device
        self.teacher = copy.deepcopy(self.model).eval()
        self.optimiser = torch.optim.SGD(self.model.parameters(), 0.1, momentum=0.9, weight_decay=5e-4)

    def _update(self, loss: Tensor) -> None:
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()

    @usual_cudnn
    def train_epoch(self, batches: DataLoader, old: int, new: int) -> None:
        self.model.train()
        for images, labels in batches:
            teacher = self.teacher if old else None
            self._update(loss_of(self.model, teacher, old, new, images.to(self.device), labels.to(self.device)))

    @usual_cudnn
    def head_epoch(self, batches: DataLoader) -> None:
        """As in LWS: the backbone is frozen."""
        self.model.eval()
        for images, labels in batches:
            with torch.no_grad():
                features, _ = self.model.encode(images.to(self.device))
            self._update(F.cross_entropy(self.model.sigma * self.model.cosines(features), labels.to(self.device)))

    @usual_cudnn
    @torch.no_grad()
    def scoring_epoch(self, batches: DataLoader) -> None:
        self.model.eval()
        for images, _ in batches:
            self.model.cosines(self.model.encode(images.to(self.device))[0]).argmax(1).cpu()
