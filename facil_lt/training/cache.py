"""Checkpoint files, and the folder of phases and features that runs share."""

import io
import os
import pickle
import re
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from facil_lt.core.files import write_atomically

SUFFIX = ".facil-lt"
_OUR_NAME = re.compile(rf"(base-)?[0-9a-f]{{24}}(-[0-9a-f]{{24}})?{re.escape(SUFFIX)}")


def save_state(path: Path, state: dict[str, Any]) -> None:
    # Through memory, because torch.save reports a full disk as an opaque stream error.
    buffer = io.BytesIO()
    torch.save(state, buffer)
    write_atomically(path, buffer.getvalue())


def load_state(path: Path) -> dict[str, Any] | None:
    """None if the file is missing or damaged: either way, the work is done again."""
    with suppress(OSError, RuntimeError, EOFError, ValueError, pickle.UnpicklingError, zipfile.BadZipFile):
        content = path.read_bytes()
        # torch.load does not check the archive's checksums.
        if zipfile.ZipFile(io.BytesIO(content)).testzip() is None:
            return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    return None


def our_files(folder: Path) -> Iterator[Path]:
    """Only these are ever deleted: a digest for a name, and our own suffix."""
    return (path for path in folder.glob(f"*{SUFFIX}") if _OUR_NAME.fullmatch(path.name))


@dataclass(frozen=True)
class Cache:
    folder: Path
    limit_bytes: float
    attempt: str = ""
    """Set while `--force` repeats a run, which replaces every entry that it did not write itself."""

    def path(self, key: str) -> Path:
        return self.folder / f"{key}{SUFFIX}"

    def lock(self, key: str) -> Path:
        return self.folder / f"{key}{SUFFIX}.lock"

    def save(self, key: str, state: dict[str, Any]) -> None:
        save_state(self.path(key), state | {"attempt": self.attempt})

    def load(self, key: str) -> dict[str, Any] | None:
        state = load_state(self.path(key))
        if state is None or self.attempt not in ("", state["attempt"]):
            return None
        with suppress(OSError):
            os.utime(self.path(key))
        return state

    def trim(self) -> None:
        """Delete the entries used longest ago until the rest fit. Base tasks, which most runs share, go last."""
        entries, total = [], 0
        for path in our_files(self.folder):
            with suppress(FileNotFoundError):
                entries.append((path.name.startswith("base-"), (stat := path.stat()).st_mtime_ns, stat.st_size, path))
        for *_, size, path in sorted(entries, reverse=True):
            if (total := total + size) > self.limit_bytes:
                path.unlink(missing_ok=True)
                self.lock(path.stem).unlink(missing_ok=True)
