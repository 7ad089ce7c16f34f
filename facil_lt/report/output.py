"""Writes a report's files. It replaces or removes only those that a report wrote and that nobody has changed since."""

import hashlib
import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.core.files import write_atomically

MANIFEST = "report.sha256"
"""In the format of `sha256sum`."""
_ENTRY = re.compile(r"([0-9a-f]{64})  ((?:tables|figures)/\w[\w.-]*|report\.html|README\.md)")


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _listing(entries: Iterable[tuple[str, str]]) -> str:
    return "".join(f"{digest}  {name}\n" for name, digest in sorted(entries))


def write_files(results: Path, files: Mapping[str, bytes]) -> list[str]:
    """Returns the names that were not written, because a file of the user's is there."""
    manifest = results / MANIFEST
    lines = manifest.read_text("utf-8", "replace").splitlines() if manifest.exists() else []
    if len(entries := [entry for line in lines if (entry := _ENTRY.fullmatch(line))]) < len(lines):
        raise FacilError(f"{manifest} is not a report's list of files. Move it away.")
    earlier = {(entry[2], entry[1]) for entry in entries}
    wanted = {name: _digest(content) for name, content in files.items()}
    paths = {name: results / name for name in {*wanted, *dict(earlier)}}
    there = {name: path for name, path in paths.items() if path.exists() or path.is_symlink()}
    now = {name: _digest(p.read_bytes()) if p.is_file() and not p.is_symlink() else "" for name, p in there.items()}
    ours = earlier & now.items()
    changed = {name for name in wanted if now.get(name) != wanted[name]}
    kept = changed & now.keys() - dict(ours).keys()
    written = {(name, digest) for name, digest in wanted.items() if name not in kept}

    # Both at first, so that the next report can finish an interrupted one.
    write_atomically(manifest, _listing(ours | written))
    for name in dict(ours).keys() - wanted.keys():
        paths[name].unlink()
    # Each write waits for the disk, and a big sweep has thousands of tables.
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(lambda name: write_atomically(paths[name], files[name]), changed - kept))
    write_atomically(manifest, _listing(written))
    return sorted(kept)


def write_new(path: Path, content: bytes, force: bool) -> None:
    if path.exists() and not force and not (path.is_file() and path.read_bytes() == content):
        raise FacilError(f"{path} exists. Give --force to replace it.")
    write_atomically(path, content)
