"""Labelled selections of a split's images, and their way to the device."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from facil_lt.data.dataset import Pixels

RESIDENT_BYTES = 2**30
READERS, BATCHES_AHEAD = 2, 4
SMALLEST_PREFETCHED_BYTES = 2**20
"""A smaller batch is read in less time than a thread takes to hand it over."""


def prefetched(read: Callable[[np.ndarray], Tensor], parts: Iterable[np.ndarray]) -> Iterator[Tensor]:
    """`read` of each part, in order, done by threads a few parts ahead."""
    with ThreadPoolExecutor(READERS) as readers:
        pending: deque[Future[Tensor]] = deque()
        for part in parts:
            pending.append(readers.submit(read, part))
            if len(pending) > BATCHES_AHEAD:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


class ImageStore:
    """A split's uint8 pixels. On an accelerator they stay there when they fit, and are streamed otherwise."""

    def __init__(self, pixels: Pixels, digest: str, device: torch.device) -> None:
        self.pixels, self.digest, self.device = pixels, digest, device
        self._resident: Tensor | None = None

    def keep(self) -> None:
        """Make the images quick to read again and again. A single pass does without."""
        if keep_decoded := getattr(self.pixels, "keep", None):
            keep_decoded()
        if self._resident is None and self.device.type != "cpu" and self.pixels.nbytes <= RESIDENT_BYTES:
            self._resident = torch.tensor(self.pixels[:], device=self.device)

    def batches(self, rows: np.ndarray, batch_size: int) -> Iterator[Tensor]:
        self.keep()
        return self.batches_once(rows, batch_size)

    def batches_once(self, rows: np.ndarray, batch_size: int) -> Iterator[Tensor]:
        if (resident := self._resident) is not None:
            return (resident[part] for part in torch.tensor(rows, device=self.device).split(batch_size))
        parts = (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))
        small = batch_size * self.pixels.nbytes < SMALLEST_PREFETCHED_BYTES * len(self.pixels)
        batches = map(self._read, parts) if small else prefetched(self._read, parts)
        return (batch.to(self.device, non_blocking=self.device.type == "cuda") for batch in batches)

    def _read(self, rows: np.ndarray) -> Tensor:
        batch = torch.from_numpy(self.pixels[rows])
        if self.device.type != "cuda":
            return batch
        # From pinned memory, the copy to the GPU does not hold up the host.
        with torch.cuda.device(self.device):
            return batch.pin_memory()

    def __len__(self) -> int:
        return len(self.pixels)

    def __fingerprint__(self) -> object:
        return self.digest


@dataclass(frozen=True)
class Images:
    """Rows of a store with their labels. Index it as an array, and join two with `+`."""

    store: ImageStore
    rows: np.ndarray
    labels: np.ndarray

    @classmethod
    def of_classes(cls, store: ImageStore, rows_by_class: Sequence[np.ndarray], classes: Iterable[int]) -> "Images":
        labels = list(classes)
        rows = np.concatenate([np.empty(0, np.int64), *(rows_by_class[label] for label in labels)])
        return cls(store, rows, np.repeat(np.array(labels, np.int64), [len(rows_by_class[c]) for c in labels]))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: np.ndarray | slice) -> "Images":
        return Images(self.store, self.rows[chosen], self.labels[chosen])

    def __add__(self, other: "Images") -> "Images":
        return Images(self.store, np.concatenate([self.rows, other.rows]), np.concatenate([self.labels, other.labels]))

    def label_tensor(self) -> Tensor:
        return torch.tensor(self.labels, device=self.store.device)
