"""Writes the report's files, and removes those that an earlier report wrote and this one does not."""

import hashlib
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from facil_lt.core.files import write_atomically

MANIFEST = "report.sha256"
"""In the format of `sha256sum`."""
_ENTRY = re.compile(r"^([0-9a-f]{64})  ((?:tables|figures)/\w[\w.-]*)$", re.MULTILINE)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write_if_changed(path: Path, content: bytes) -> None:
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)


def write_files(results: Path, files: Mapping[str, bytes]) -> None:
    """A file that the user added, or has edited since, is never removed."""
    manifest = results / MANIFEST
    for digest, name in _ENTRY.findall(manifest.read_text("utf-8", "replace") if manifest.exists() else ""):
        path = results / name
        if name not in files and path.is_file() and _digest(path.read_bytes()) == digest:
            path.unlink()
    # First, so that the next report can tidy up after an interrupted one.
    _write_if_changed(manifest, "".join(f"{_digest(files[name])}  {name}\n" for name in sorted(files)).encode())
    # Each write waits for the disk, and a big sweep has thousands of tables.
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(_write_if_changed, (results / name for name in files), files.values()))
