"""What the user's cache folder holds, and its size limit. Downloaded datasets lie there too, and are left alone."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from facil_lt.core.errors import FacilError
from facil_lt.core.workspace import cache_dir

DEFAULT_LIMIT_GB = 30
_KEY = "[0-9a-f]{16}"
KINDS = {
    "Image digests": rf"images/{_KEY}\.digests",
    "Decoded images": rf"images/{_KEY}([-/]{_KEY}\.rgb|/index\.json)|decoded/{_KEY}/((train|test)\.npy|index\.json)",
    "Features": r"features/[0-9a-f]{24}-[0-9a-f]{24}\.facil-lt",
}
"""Only files with these names are ever deleted."""


class CachedFile(NamedTuple):
    used: int
    size: int
    kind: str
    path: Path


def _has_our_index(folder: Path) -> bool:
    """Names such as index.json could be anyone's."""
    with suppress(OSError, ValueError, TypeError, LookupError):
        index = json.loads((folder / "index.json").read_bytes())
        return {"class_names", "digest", "train"} <= set(index) or bool(re.fullmatch(rf"{_KEY}\.rgb", index["file"]))
    return False


def cached_files() -> Iterator[CachedFile]:
    root = cache_dir()
    entries = [entry for folder in ("images", "decoded", "features") for entry in (root / folder).glob("*")]
    inside = [path for entry in entries if entry.is_dir() and _has_our_index(entry) for path in entry.iterdir()]
    for path in entries + inside:
        for kind, pattern in KINDS.items():
            if re.fullmatch(pattern, path.relative_to(root).as_posix()):
                with suppress(FileNotFoundError):
                    yield CachedFile((stat := path.stat()).st_mtime_ns, stat.st_size, kind, path)


def limit_bytes() -> float:
    written = os.environ.get("FACIL_LT_CACHE_GB") or str(DEFAULT_LIMIT_GB)
    if not re.fullmatch(r"\d+\.?\d*", written):
        raise FacilError(f"FACIL_LT_CACHE_GB must be a number of gigabytes, not {written!r}.")
    return float(written) * 1e9


def trim(in_use: Path | None = None) -> None:
    """Delete files until the rest fit: the pixels used longest ago first, since features cost far more to make."""
    files = sorted(cached_files(), key=lambda file: (file.kind != "Decoded images", file.used))
    # A dataset that alone is over the limit must not push all else out.
    files = [file for file in files if in_use not in (file.path, file.path.parent)]
    excess = sum(file.size for file in files) - limit_bytes()
    for file in files:
        if excess > 0:
            file.path.unlink(missing_ok=True)
            excess -= file.size
