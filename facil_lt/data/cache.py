"""Image files as one array. Their digests are always cached, and their pixels once a run reads them repeatedly."""

import hashlib
import itertools
import math
import mmap
import os
import shutil
import threading
import weakref
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from filelock import FileLock
from rich.console import Console
from rich.progress import track

from facil_lt.core.errors import FacilError
from facil_lt.core.files import replacing, write_atomically
from facil_lt.core.text import printable
from facil_lt.core.workspace import cache_dir
from facil_lt.data.cache_folder import trim
from facil_lt.data.dataset import Pixels
from facil_lt.data.decoding import Preprocessing, Source, decode_all
from facil_lt.data.listing import Entry

CACHE_VERSION = 2
FILES_AT_ONCE = 1024


def short_digest(content: bytes | np.ndarray) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big", signed=True)  # type: ignore[arg-type]


def digests_of(images: Pixels, rows: np.ndarray) -> np.ndarray:
    """What identifies these images, whatever their names, classes and dataset."""
    if (known := getattr(images, "digests", None)) is not None:
        return known[rows]
    return np.array([short_digest(images[row].tobytes()) for row in rows], np.int64)


def _key(*parts: object) -> str:
    return hashlib.sha256(ascii((CACHE_VERSION, *parts)).encode()).hexdigest()[:16]


class _Photos:
    """A listing's images. Each is checked against its digest, so a damaged part of the cache is decoded again."""

    def __init__(self, place: str, entries: list[Entry], digests: np.ndarray, preprocessing: Preprocessing) -> None:
        self.entries, self.digests, self.preprocessing = entries, digests, preprocessing
        # In the order of the digests, so that the file outlasts a renaming.
        distinct, self._firsts, self._slots = np.unique(digests, return_index=True, return_inverse=True)
        self._path = cache_dir() / "images" / f"{place}-{_key(short_digest(distinct))}.rgb"
        self._place, self._image_bytes = place, 3 * preprocessing.side**2
        self._checked, self._descriptor = np.zeros(len(distinct), bool), -1
        self._opening, self._base = threading.Lock(), os.getcwd()

    def read(self, rows: np.ndarray) -> np.ndarray:
        shape = (self.preprocessing.side, self.preprocessing.side, 3)
        # A Parquet file can only be read from its start.
        if self._descriptor < 0 and all(self.entries[row].row is None for row in rows):
            return np.array(list(self._decode(rows)), np.uint8).reshape(-1, *shape)
        self.keep()
        # Mapped for each read: pages of a lasting map would count as this process's memory, up to the whole file.
        stored, slots = np.frombuffer(mmap.mmap(self._descriptor, 0), np.uint8).reshape(-1, *shape), self._slots[rows]
        for row in rows[~self._checked[slots]]:
            if short_digest(stored[self._slots[row]]) != self.digests[row]:
                [stored[self._slots[row]]] = self._decode([row])
        self._checked[slots] = True
        return stored.take(slots, axis=0)

    def _decode(self, rows: Sequence[int] | np.ndarray) -> Iterator[np.ndarray]:
        entries = [self.entries[row]._replace(path=os.path.join(self._base, self.entries[row].path)) for row in rows]
        for row, pixels in zip(rows, decode_all(sources_of(entries), self.preprocessing), strict=True):
            if isinstance(pixels, str) or short_digest(pixels) != self.digests[row]:
                raise FacilError(
                    f"{printable(self.entries[row].path)} has changed since it was listed. Give the command again, "
                    "and if this recurs, run `facil-lt cache --clear`."
                )
            yield pixels

    def keep(self) -> None:
        """The file stays open, so deleting it harms no running job."""
        with self._opening:
            if self._descriptor >= 0:
                return
            with FileLock(self._path.with_name(f"{self._place}.lock")):
                if not (self._path.exists() and self._path.stat().st_size == len(self._firsts) * self._image_bytes):
                    self._write()
                os.utime(self._path)
                self._descriptor = os.open(self._path, os.O_RDWR)
            weakref.finalize(self, os.close, self._descriptor)
            trim(self._path)

    def _write(self) -> None:
        folder, needed = self._path.parent, len(self._firsts) * self._image_bytes
        for earlier in [*folder.glob(f"{self._place}-*.rgb"), *folder.glob(f".{self._place}-*.tmp")]:
            earlier.unlink(missing_ok=True)
        if needed > (free := shutil.disk_usage(folder).free):
            raise FacilError(
                f"The decoded images need {needed / 1e9:.1f} GB, and {cache_dir()} has {free / 1e9:.1f} GB free. "
                "Set FACIL_LT_CACHE to a folder on a larger disk, or lower --image-size."
            )
        rows = np.sort(self._firsts)
        rows = rows[self.digests[rows] != 0]
        with replacing(self._path) as scratch, scratch.open("wb") as file:
            file.truncate(needed)
            for slot, pixels in zip(self._slots[rows].tolist(), self._decode(rows), strict=True):
                file.seek(slot * self._image_bytes)
                file.write(pixels.data)


class CachedImages:
    """Some of a listing's images, indexed as an array. They are decoded on each read until `keep` is called."""

    def __init__(self, photos: _Photos, rows: np.ndarray) -> None:
        self._photos, self._rows, self.digests = photos, rows, photos.digests[rows]
        self.shape = (len(rows), photos.preprocessing.side, photos.preprocessing.side, 3)
        self.nbytes = math.prod(self.shape)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, chosen: Any) -> np.ndarray:
        rows = self._rows[chosen]
        return self._photos.read(np.ravel(rows)).reshape(*np.shape(rows), *self.shape[1:])

    def select(self, chosen: np.ndarray) -> "CachedImages":
        return CachedImages(self._photos, self._rows[chosen])

    def keep(self) -> None:
        """Decode the whole listing into the cache, unless it is there."""
        self._photos.keep()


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


def _content(entry: Entry) -> int:
    """Outlasts a move or a copy, and costs far less than decoding."""
    if entry.row is None and os.path.isfile(entry.path):
        with suppress(OSError), open(entry.path, "rb") as file:
            return short_digest(hashlib.file_digest(file, "sha256").digest())
    return _stamp(entry)


def _read_index(path: Path) -> dict[int, int]:
    """From files' stamps and contents to their pixels' digests. Empty if it is missing or damaged."""
    with suppress(OSError):
        os.utime(path)
        content = path.read_bytes()
        if content[:32] == hashlib.sha256(pairs := content[32:]).digest():
            return dict(np.frombuffer(pairs, "<i8").reshape(-1, 2).tolist())
    return {}


def _write_index(path: Path, known: dict[int, int]) -> None:
    pairs = np.array(list(known.items()), "<i8").tobytes()
    write_atomically(path, hashlib.sha256(pairs).digest() + pairs)


def cached_images(
    place: object, entries: list[Entry], preprocessing: Preprocessing
) -> tuple[CachedImages, dict[int, str]]:
    """One image an entry, and why some entries have none. Only files with new contents are decoded.

    `place` names the dataset, whose pixels are kept in its latest version only.
    """
    index = cache_dir() / "images" / f"{_key(preprocessing, PIL.__version__)}.digests"
    index.parent.mkdir(parents=True, exist_ok=True)
    name, stamps = _key(place, preprocessing), [_stamp(entry) for entry in entries]
    with FileLock(index.with_name(f"{name}.lock")):
        known = _read_index(index)
        fresh = [row for row, stamp in enumerate(stamps) if stamp not in known]
        outcomes = dict(zip(fresh, _identify([entries[row] for row in fresh], preprocessing, known), strict=True))
        # A failure may have been the network drive's, so it is never cached.
        failures = {row: outcome for row, (_, outcome) in outcomes.items() if isinstance(outcome, str)}
        found = {row: (content, digest) for row, (content, digest) in outcomes.items() if isinstance(digest, int)}
        known |= {stamps[row]: digest for row, (_, digest) in found.items()}
        known |= dict(pair for row, pair in found.items() if _stamp(entries[row]) == stamps[row])
        if found:
            # Read again, since another dataset may have been added meanwhile.
            _write_index(index, _read_index(index) | known)
            trim(index)
    digests = np.array([known.get(stamp, 0) for stamp in stamps], np.int64)
    return CachedImages(_Photos(name, list(entries), digests, preprocessing), np.arange(len(entries))), failures


def _identify(
    entries: list[Entry], preprocessing: Preprocessing, known: dict[int, int]
) -> Iterator[tuple[int, int | str]]:
    """The digest of each file, with that of its pixels or the reason why it has none."""
    console = Console(stderr=True)
    if not console.is_terminal and len(entries) > 1000:
        console.print(f"Reading {len(entries):,} new or moved images.")
    with ThreadPoolExecutor() as pool:
        parts = (entries[start : start + FILES_AT_ONCE] for start in range(0, len(entries), FILES_AT_ONCE))
        contents = [content for part in parts for content in pool.map(_content, part)]
    unknown = [entry for entry, content in zip(entries, contents, strict=True) if content not in known]
    decoded = decode_all(sources_of(unknown), preprocessing)
    for content in track(contents, "Reading images", console=console, transient=True, disable=not console.is_terminal):
        if content in known:
            yield content, known[content]
        else:
            yield content, pixels if isinstance(pixels := next(decoded), str) else short_digest(pixels)
