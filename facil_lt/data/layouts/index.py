"""The files under a dataset's folder, listed once, and which image a label file means by a name."""

import functools
import os
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path

from facil_lt.data.layouts.folders import Place, places_of
from facil_lt.data.listing import is_hidden, is_image, split_named_in

OUTPUTS = ("report.sha256", "runs/*_seed*", "sweeps/*/runs.json", "learned/*/learned.json")


@dataclass
class Tree:
    images: dict[str, list[str]] = field(default_factory=dict)
    """By folder, for the folders that have any."""
    others: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)
    """Whoever works inside their folder of photos gets results/ there, and its figures are images too."""

    def add(self, folder: str, above: tuple[str, ...] = ()) -> None:
        """Links are followed, but not round a loop."""
        if (real := os.path.realpath(folder)) in above:
            return
        files: list[str] = []
        inner: list[str] = []
        with os.scandir(folder) as children:
            for child in children:
                if not is_hidden(child.name):
                    (inner if child.is_dir() else files).append(child.path)
        if images := sorted(filter(is_image, files)):
            self.images[folder] = images
        elif above and (Path(folder).name == "results" or any(any(Path(folder).glob(name)) for name in OUTPUTS)):
            self.outputs.append(folder)
            return
        self.folders.append(folder)
        self.others += sorted(set(files).difference(images)) if len(files) > len(images) else []
        for path in sorted(inner):
            self.add(path, (*above, real))


def _slashed(path: str) -> str:
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def _stem(path: str) -> str:
    return path.rpartition(".")[0]


class ImageIndex:
    def __init__(self, root: str, is_dataset: bool = False) -> None:
        self.root = root
        self._is_listed = is_dataset
        """A label file whose paths all exist as written needs no listing, and may lie in a vast folder."""
        self._by_depth: dict[int, tuple[dict[str, str], dict[str, list[str]]]] = {}

    @functools.cached_property
    def tree(self) -> Tree:
        self._is_listed = True
        (tree := Tree()).add(self.root)
        return tree

    @functools.cached_property
    def places(self) -> dict[str, Place]:
        return places_of(self.tree.images, self.root)

    @functools.cached_property
    def _splits(self) -> set[str]:
        return {place.split for place in self.places.values()}

    @functools.cached_property
    def _depths(self) -> list[int]:
        return sorted({_slashed(folder[len(self.root) :]).count("/") + 1 for folder in self.tree.images}, reverse=True)

    def _endings(self, depth: int) -> tuple[dict[str, str], dict[str, list[str]]]:
        """The images by the last parts of their paths, in small letters and with no extension; and those that tie."""
        if depth not in self._by_depth:
            first, tied = self._by_depth[depth] = {}, {}
            for folder, images in self.tree.images.items():
                parts = _slashed(folder).lower().split("/")
                start, cut = "".join(f"{part}/" for part in parts[max(0, len(parts) + 1 - depth) :]), len(folder) + 1
                for path in images:
                    key = start + _slashed(_stem(path[cut:])).lower()
                    if first.setdefault(key, path) is not path:
                        tied.setdefault(key, [first[key]]).append(path)
        return self._by_depth[depth]

    def _ending_in(self, name: str) -> list[str]:
        key, depth = name.lower(), name.count("/") + 1
        if not self._depths or depth > self._depths[0] + 1:
            return []
        (first, tied), suffix = self._endings(depth), key[key.rfind(".") :] if is_image(key) else ""
        key = key.removesuffix(suffix)
        found = tied.get(key) or ([first[key]] if key in first else [])
        return [path for path in found if path.lower().endswith(suffix)]

    def exact(self, written: str, home: str) -> str:
        """The file at this very path, if there is one. A backslash may be Windows' slash, or part of a name."""
        for name in (written.replace("\\", "/"), written) if "\\" in written else (written,):
            if os.path.isfile(path := os.path.normpath(os.path.join(home, name))):
                return path
        return ""

    def find(self, written: str, home: str, split: str = "") -> list[str]:
        """The images that a label file in `home` may mean, for a row of that split."""
        is_direct = not self._is_listed or written.startswith(("/", "..")) or "\\" in written
        if is_direct and is_image(written) and (path := self.exact(written, home)):
            return [path]
        name = _slashed(written).removeprefix("./").lstrip("/")
        if not (found := self._ending_in(name)):
            if not is_direct and is_image(written) and (path := self.exact(written, home)):
                return [path]
            return self._moved(name, home)
        if not self._endings(name.count("/") + 1)[1]:
            return found
        bare = (lambda path: path) if is_image(name) else _stem
        for folder in (home, self.root) if len(found) > 1 else ():
            if same := [path for path in found if bare(path) == f"{folder}/{name}"]:
                return same
        if split and split in self._splits:
            # Where names recur, an image that is missing from train/ must not be taken from test/.
            fitting = [path for path in found if self.places[path.rpartition(os.sep)[0]].split in (split, "")]
            found = fitting or (found if split_named_in(os.path.dirname(name)) else [])
        return [path for path in found if _slashed(bare(path)).endswith(name)] or found if len(found) > 1 else found

    def _moved(self, name: str, home: str) -> list[str]:
        """A path from another machine, which ends with an image's whole path inside this folder."""
        parts = name.split("/")
        for depth in self._depths:
            for path in self._ending_in("/".join(parts[-depth:])) if depth < len(parts) else ():
                if path[len(self.root) :].count(os.sep) == depth and not os.path.isdir(os.path.join(home, *parts[:-1])):
                    return [path]
        return []

    def forget_endings(self) -> None:
        """They take 100 MB for a million images."""
        self._by_depth.clear()
