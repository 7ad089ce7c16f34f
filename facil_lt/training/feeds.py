"""Where a phase's batches come from."""

import dataclasses
import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from facil_lt.core.seeds import stream
from facil_lt.data.transforms import Transform
from facil_lt.networks.network import Network
from facil_lt.training.images import Images
from facil_lt.training.samplers import Sampler, shuffled

Drawn = tuple[Tensor, ...]


@dataclass(frozen=True)
class Batch:
    inputs: Tensor
    labels: Tensor
    mixed_labels: Tensor | None = None
    """Class probabilities of extra rows of `inputs`, which follow the rows that `labels` covers."""
    indices: Tensor | None = None
    """Of each labelled image: its row in the training set, the same in every epoch and task."""


class Feed:
    """`draw` makes every random choice, outside the step. `assemble` is a pure function, inside it."""

    size: int
    """Samples an epoch."""
    batch_size: int

    @property
    def steps(self) -> int:
        return math.ceil(self.size / self.batch_size)

    def draw(self, seed: int, epoch: int, first_step: int = 0) -> Iterator[Drawn]:
        """Each step's tensors, on the device."""
        raise NotImplementedError

    def assemble(self, drawn: Drawn) -> Batch:
        return Batch(*drawn)


class ImageFeed(Feed):
    """Transformed images. The last short batch is kept."""

    def __init__(self, images: Images, transform: Transform, batch_size: int, sampler: Sampler = shuffled) -> None:
        self.images, self.transform, self.sampler = images, transform, sampler
        self.size, self.batch_size = len(images), batch_size

    def draw(self, seed: int, epoch: int, first_step: int = 0) -> Iterator[Drawn]:
        store, skipped = self.images.store, first_step * self.batch_size
        images = self.images[self.sampler(self.images.labels, seed, epoch)[skipped:]]
        _, height, width, _ = store.pixels.shape
        choices = self.transform.draw(self.size, height, width, stream(seed, "transform", epoch))[skipped:]
        return zip(
            store.batches(images.rows, self.batch_size),
            images.label_tensor().split(self.batch_size),
            torch.tensor(images.rows, device=store.device).split(self.batch_size),
            torch.tensor(choices, dtype=torch.float32, device=store.device).split(self.batch_size),
            strict=False,
        )

    def assemble(self, drawn: Drawn) -> Batch:
        pixels, labels, indices, choices = drawn
        return Batch(self.transform(pixels, choices), labels, indices=indices)


class FeedWrapper(Feed):
    """Passes another feed's batches on. Subclasses change them."""

    def __init__(self, inner: Feed) -> None:
        self.inner, self.size, self.batch_size = inner, inner.size, inner.batch_size

    def draw(self, seed: int, epoch: int, first_step: int = 0) -> Iterator[Drawn]:
        return self.inner.draw(seed, epoch, first_step)


class EncodedFeed(FeedWrapper):
    """Features from a frozen copy of the backbone, for phases that train only what follows it."""

    def __init__(self, inner: Feed, network: Network) -> None:
        super().__init__(inner)
        self.encoder = network.frozen()

    def assemble(self, drawn: Drawn) -> Batch:
        batch = self.inner.assemble(drawn)
        return dataclasses.replace(batch, inputs=self.encoder.encode(batch.inputs)[0])
