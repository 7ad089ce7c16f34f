"""A decoded dataset, and its copy on disk."""

import functools
import hashlib
import json
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import Any, Protocol

import numpy as np
from filelock import FileLock

from facil_lt.core.files import replacing, write_atomically
from facil_lt.core.workspace import cache_dir
from facil_lt.data.cache_folder import trim
from facil_lt.data.decoding import Preprocessing
from facil_lt.data.listing import Entry


class Pixels(Protocol):
    """uint8, as image × height × width × RGB: an array, or a file that is indexed like one."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def nbytes(self) -> int: ...

    def __len__(self) -> int: ...

    def __getitem__(self, chosen: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Split:
    images: Pixels
    labels: np.ndarray
    entries: Sequence[Entry] = ()
    """The file of each image, for a dataset that has them."""


@dataclass(frozen=True)
class Dataset:
    class_names: list[str]
    train: Split
    test: Split
    digest: str
    """Of every pixel and label."""
    decoded_with: Preprocessing | None = None
    skipped: Sequence[str] = ()
    """The problems that `--skip-problems` let pass."""
    notes: Sequence[str] = ()
    labels_from: str = "the dataset's own files"
    test_from: str = "the dataset's own split"
    """Where the labels and the test split came from, for the plan."""
    copies_left_out: int = 0
    """Training images that were dropped for being identical to a test image."""
    train_digests: np.ndarray | None = None
    """Equal for identical images. None for a built-in dataset, which is used as published, copies and all."""

    @property
    def preprocessing(self) -> Preprocessing:
        """What turns an image file into one of these images."""
        return self.decoded_with or Preprocessing(self.train.images.shape[1])

    @classmethod
    def of(cls, class_names: list[str], train: Split, test: Split) -> "Dataset":
        digest = hashlib.sha256()
        for split in (train, test):
            digest.update(np.ascontiguousarray(split.images[:]).data)
            digest.update(split.labels.astype("<i8").tobytes())
        return cls(class_names, train, test, digest.hexdigest())


@dataclass(frozen=True)
class Outline:
    """A balanced dataset's shape, which is enough to count a run's work before its images are here."""

    classes: int
    train_images: int
    test_images: int
    side: int

    def blank(self) -> Dataset:
        labels = (np.arange(self.classes).repeat(count) for count in (self.train_images, self.test_images))
        train, test = (
            Split(np.broadcast_to(np.uint8(0), (len(each), self.side, self.side, 3)), each) for each in labels
        )
        return Dataset([str(label) for label in range(self.classes)], train, test, "not downloaded")


def decoded_once(sources: Iterable[Path], decode: Callable[[], Dataset]) -> Dataset:
    """The dataset from the cache, decoded first if any source file is new or has changed, or the copy is damaged."""
    stamps = [(str(path.resolve()), (stat := path.stat()).st_size, stat.st_mtime_ns) for path in sources]
    folder = cache_dir() / "decoded" / hashlib.sha256(repr(stamps).encode()).hexdigest()[:16]
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"):
        with suppress(OSError, ValueError, EOFError, KeyError, TokenError):
            return _read(folder, *(path.stat().st_ctime_ns for path in sorted(folder.glob("*.*"))))
        _write(folder, dataset := decode())
        trim(folder)
        return dataset


@functools.lru_cache(1)
def _read(folder: Path, *change_times: int) -> Dataset:
    """Remembered while the files stay as they are, since a sweep plans a thousand runs on one dataset."""
    index = json.loads((folder / "index.json").read_bytes())
    train, test = (
        Split(np.load(folder / f"{name}.npy", mmap_mode="r"), np.array(index[name])) for name in ("train", "test")
    )
    if (dataset := Dataset.of(index["class_names"], train, test)).digest != index["digest"]:
        raise ValueError("The copy is damaged.")
    return dataset


def _write(folder: Path, dataset: Dataset) -> None:
    index = {"class_names": dataset.class_names, "digest": dataset.digest}
    for name, split in (("train", dataset.train), ("test", dataset.test)):
        with replacing(folder / f"{name}.npy") as scratch, scratch.open("wb") as file:
            np.save(file, split.images[:])
        index[name] = split.labels.tolist()
    write_atomically(folder / "index.json", json.dumps(index))
