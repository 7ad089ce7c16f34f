"""Feeds that make a long training harder to learn by heart."""

from collections.abc import Iterator

import numpy as np
import torch

from facil_lt.seeds import stream
from facil_lt.training.feeds import Batch, Drawn, Feed, FeedWrapper

TURNS = 4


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
        return Batch(images, labels)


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
        for drawn, some in zip(super().draw(seed, epoch, first_step), choices, strict=True):
            yield *drawn, torch.tensor(some, dtype=torch.float32, device=drawn[0].device)

    def assemble(self, drawn: Drawn) -> Batch:
        batch = self.inner.assemble(drawn[:-1])
        images, (top, left, side, opacity) = batch.inputs, drawn[-1][:, :, None].unbind(1)
        centres = (torch.arange(images.shape[-1], device=images.device) + 0.5) / images.shape[-1]
        rows, columns = ((start < centres) & (centres < start + side) for start in (top, left))
        weights = (rows * opacity)[:, None, :, None] * columns[:, None, None, :]
        labels = (batch.labels[:, None] == torch.arange(self.classes, device=images.device)).float()
        blended = images.lerp(images.roll(1, 0), weights).contiguous(memory_format=torch.channels_last)
        return Batch(blended, labels.lerp(labels.roll(1, 0), weights.mean((2, 3))))
