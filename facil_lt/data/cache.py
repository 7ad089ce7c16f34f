"""Images decoded once into a file that is read by memory mapping."""

import hashlib
import itertools
import json
import math
import mmap
import os
import shutil
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock
from rich.console import Console
from rich.progress import track

from facil_lt.core.errors import FacilError
from facil_lt.core.files import replacing, write_atomically
from facil_lt.core.workspace import cache_dir
from facil_lt.data.decoding import Preprocessing, Source, decode_all
from facil_lt.data.listing import Entry

CACHE_VERSION = 1


def short_digest(content: bytes | np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big", signed=True)  # type: ignore[arg-type]


class CachedImages:
    """Some rows of a cache file, indexed as an array. The file stays open, so replacing it harms no running job."""

    def __init__(self, descriptor: int, side: int, rows: np.ndarray, digests: np.ndarray) -> None:
        self._descriptor, self._rows, self.digests = descriptor, rows, digests
        self.shape = (len(rows), side, side, 3)
        self.nbytes = math.prod(self.shape)
        weakref.finalize(self, os.close, descriptor)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, chosen: Any) -> np.ndarray:
        # Mapped for each read: pages of a lasting map would count as this process's memory, up to the whole file.
        mapped = mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ)
        return np.frombuffer(mapped, np.uint8).reshape(-1, *self.shape[1:]).take(self._rows[chosen], axis=0)

    def select(self, chosen: np.ndarray) -> "CachedImages":
        return CachedImages(os.dup(self._descriptor), self.shape[1], self._rows[chosen], self.digests[chosen])


def sources_of(entries: list[Entry]) -> Iterator[Source]:
    for (path, column), group in itertools.groupby(entries, lambda entry: (entry.path, entry.column)):
        rows = [entry.row for entry in group]
        if rows[0] is None:
            yield from [path] * len(rows)
        else:
            from facil_lt.data.layouts.parquet import parquet_sources

            yield from parquet_sources(Path(path), set(rows), column)


def _stamp(entry: Entry) -> int:
    """Changes with the file. The change time catches a copy that kept the size and the modification time."""
    state: tuple[int, ...] = ()
    with suppress(OSError, ValueError):
        stat = os.stat(entry.path)
        state = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
    return short_digest(ascii((entry.path, entry.row, entry.column, state)).encode())


def cached_images(
    place: object, entries: list[Entry], preprocessing: Preprocessing
) -> tuple[CachedImages, dict[int, str]]:
    """One image an entry, and why some entries have none. Only new and changed files are decoded.

    `place` names the dataset, which has one cache for each preprocessing.
    """
    key = hashlib.sha256(ascii((CACHE_VERSION, place, preprocessing)).encode()).hexdigest()[:16]
    folder = cache_dir() / "images" / key
    folder.mkdir(parents=True, exist_ok=True)
    stamps = [_stamp(entry) for entry in entries]
    with FileLock(folder / "lock"):
        index, images = _open(folder, preprocessing.side)
        failed = index["failed"]
        # A failure may have been the network drive's, so it is never taken from the cache.
        if index["stamps"] == stamps and images is not None:
            again = list(decode_all(sources_of([entries[row] for row in failed]), preprocessing))
            if all(isinstance(outcome, str) for outcome in again):
                return images, dict(zip(failed, map(str, again), strict=True))
        known = {stamp: row for row, stamp in enumerate(index["stamps"])}
        for row in failed:
            known.pop(index["stamps"][row], None)
        failures = _write(folder, entries, stamps, preprocessing, known, images)
        _, images = _open(folder, preprocessing.side)
        assert images is not None
        return images, failures


def _open(folder: Path, side: int) -> tuple[dict[str, Any], CachedImages | None]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        index = json.loads((folder / "index.json").read_bytes())
        descriptor = os.open(folder / index["file"], os.O_RDONLY)
        images = CachedImages(descriptor, side, np.arange(len(index["stamps"])), np.array(index["digests"], np.int64))
        if os.fstat(descriptor).st_size == images.nbytes:
            return index, images
    return {"stamps": [], "failed": []}, None


def _write(
    folder: Path,
    entries: list[Entry],
    stamps: list[int],
    preprocessing: Preprocessing,
    known: dict[int, int],
    earlier: CachedImages | None,
) -> dict[int, str]:
    for abandoned in folder.glob(".*.tmp"):
        abandoned.unlink()
    image_bytes = 3 * preprocessing.side**2
    if (needed := image_bytes * len(entries)) > (free := shutil.disk_usage(folder).free):
        raise FacilError(
            f"The decoded images need {needed / 1e9:.1f} GB, and {cache_dir()} has {free / 1e9:.1f} GB free. "
            "Set FACIL_LT_CACHE to a folder on a larger disk, or lower --image-size."
        )
    fresh = [entry for entry, stamp in zip(entries, stamps, strict=True) if stamp not in known]
    decoded = decode_all(sources_of(fresh), preprocessing)
    console, failures, digests = Console(stderr=True), {}, []
    if not console.is_terminal and len(fresh) > 1000:
        console.print(f"Decoding {len(fresh):,} images, once.")
    path = folder / f"{os.urandom(8).hex()}.rgb"
    with replacing(path) as scratch, scratch.open("wb") as file:
        bar = track(stamps, "Decoding images, once", console=console, transient=True, disable=not console.is_terminal)
        for row, stamp in enumerate(bar):
            pixels = earlier[known[stamp]] if earlier is not None and stamp in known else next(decoded)
            if isinstance(pixels, str):
                # A hole, so that a list whose paths are all wrong fills no disk.
                failures[row] = pixels
                file.seek(image_bytes, os.SEEK_CUR)
            else:
                file.write(pixels.data)
            digests.append(0 if isinstance(pixels, str) else short_digest(pixels))
        file.truncate()
    index = {"file": path.name, "stamps": stamps, "digests": digests, "failed": list(failures)}
    write_atomically(folder / "index.json", json.dumps(index))
    for stale in set(folder.glob("*.rgb")) - {path}:
        with suppress(OSError):
            stale.unlink()
    return failures
