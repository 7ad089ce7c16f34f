"""Feeds that make training faster at first, and harder to learn by heart."""

import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
import torch

from facil_lt.core.seeds import stream
from facil_lt.data.transforms import BoxTransform, Transform
from facil_lt.training.feeds import Batch, Drawn, Feed, FeedWrapper, ImageFeed
from facil_lt.training.images import Images

TURNS = 4
GROWING_SIDES, SMALLEST_SIDE = (5 / 8, 3 / 4, 1), 20


class GrowingFeed(ImageFeed):
    """Whole batches only, of images that reach their full size in the last third of `epochs`; 0 starts there."""

    def __init__(self, images: Images, transform: Transform, batch_size: int, epochs: int) -> None:
        super().__init__(images, transform, min(batch_size, len(images)))
        self.size -= self.size % self.batch_size
        self.epochs = epochs

    def side(self, epoch: int) -> int:
        full, thirds_left = self.transform.size, (self.epochs - 1 - epoch) * 3 // max(1, self.epochs)
        if thirds_left <= 0 or not isinstance(self.transform, BoxTransform):
            return full
        return min(full, max(SMALLEST_SIDE, round(full * GROWING_SIDES[-1 - thirds_left])))

    def draw(self, seed: int, epoch: int, first_step: int = 0) -> Iterator[Drawn]:
        # The side travels as a shape, so that each has its own CUDA graph.
        side = torch.empty(self.side(epoch), device=self.images.store.device)
        whole = itertools.islice(super().draw(seed, epoch, first_step), self.steps - first_step)
        return ((*drawn, side) for drawn in whole)

    def assemble(self, drawn: Drawn) -> Batch:
        pixels, labels, indices, choices, side = drawn
        return Batch(dataclasses.replace(self.transform, size=len(side))(pixels, choices), labels, indices=indices)


class TurnedFeed(FeedWrapper):
    """Gives a share of each batch one, two or three quarter turns. Each turn of a class is a class (Lee 2020).

    The columns are all upright classes, then all classes turned once, and so on.
    """

    def __init__(self, inner: Feed, classes: int, share: float) -> None:
        super().__init__(inner)
        self.classes, self.share = classes, share

    def assemble(self, drawn: Drawn) -> Batch:
        batch = self.inner.assemble(drawn)
        images, labels = batch.inputs.clone(), batch.labels.clone()
        each = int(len(labels) * self.share / (TURNS - 1))
        for turns in range(1, TURNS):
            rows = slice((turns - 1) * each, turns * each)
            images[rows] = batch.inputs[rows].rot90(turns, (2, 3))
            labels[rows] += turns * self.classes
        return dataclasses.replace(batch, inputs=images, labels=labels)


class BlendedFeed(FeedWrapper):
    """Blends a share of the images with their neighbour in the batch, which must be whole.

    Half are blended all over (Zhang 2018), and half get a square of it (Yun 2019). The labels become probabilities.
    """

    def __init__(self, inner: Feed, classes: int, share: float) -> None:
        super().__init__(inner)
        self.classes, self.share = classes, share

    def draw(self, seed: int, epoch: int, first_step: int = 0) -> Iterator[Drawn]:
        kind, amount, top, left = stream(seed, "blend", epoch).random((4, self.steps, self.batch_size))
        square, amount = kind < self.share / 2, amount / 2
        side, opacity = np.where(square, np.sqrt(amount), 1), np.where(square, 1, amount * (kind < self.share))
        choices = np.stack([top * (1 - side), left * (1 - side), side, opacity], -1)[first_step:]
        on_device = torch.tensor(choices, dtype=torch.float32)
        for step, drawn in enumerate(super().draw(seed, epoch, first_step)):
            # Only the first step copies: a copy from the host makes it wait for the GPU.
            on_device = on_device.to(drawn[0].device)
            yield *drawn, on_device[step]

    def assemble(self, drawn: Drawn) -> Batch:
        batch = self.inner.assemble(drawn[:-1])
        images, (top, left, side, opacity) = batch.inputs, drawn[-1][:, :, None].unbind(1)
        centres = (torch.arange(images.shape[-1], device=images.device) + 0.5) / images.shape[-1]
        rows, columns = ((start < centres) & (centres < start + side) for start in (top, left))
        weights = (rows * opacity)[:, None, :, None] * columns[:, None, None, :]
        labels = (batch.labels[:, None] == torch.arange(self.classes, device=images.device)).float()
        blended = images.lerp(images.roll(1, 0), weights).contiguous(memory_format=torch.channels_last)
        return dataclasses.replace(batch, inputs=blended, labels=labels.lerp(labels.roll(1, 0), weights.mean((2, 3))))
