"""What folders' names say of the images in them: a class, and perhaps a split."""

import os
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from facil_lt.data.listing import SPLIT_NAMES, class_name, split_named_in, words_of

Parts = tuple[str, ...]


class Place(NamedTuple):
    label: str = ""
    split: str = ""
    home: str = ""
    """The folder that holds the class folders. Empty for a folder that lies beside the splits."""


def _by_first(folders: Collection[Parts]) -> dict[str, list[Parts]]:
    inside = defaultdict(list)
    for parts in folders:
        if parts:
            inside[parts[0]].append(parts[1:])
    return inside


def _split_folders(inside: dict[str, list[Parts]]) -> dict[str, str]:
    """A folder named train may also be the class of trains, and `test tube` is rarely a split."""
    nested = {name for name, folders in inside.items() if any(folders)}
    named = {name: split for name in inside if (split := split_named_in(name))}
    plain = {name: split for name, split in named.items() if name.lower() in SPLIT_NAMES}
    # Of test/ and test_hard/, the first is the split.
    named = plain | {name: split for name, split in named.items() if split not in plain.values()}
    stems = {tuple(word for word in words_of(name) if not split_named_in(word)) for name in named}
    if len(set(named.values())) > 1 and (len(stems) == 1 or len(named) == len(inside) or named.keys() <= nested):
        return named
    has_classes = any(split == "train" and name in nested for name, split in plain.items())
    return plain if has_classes or len(plain) > 1 or len(plain) == len(inside) else {}


def _holds_splits(folders: list[Parts]) -> bool:
    return len({SPLIT_NAMES[name.lower()] for name in _by_first(folders) if name.lower() in SPLIT_NAMES}) > 1


def places_of(folders: Collection[str], root: str) -> dict[str, Place]:
    """For each folder that holds images. Folders that wrap all of them, as archives leave them, say nothing."""
    base = os.path.commonpath(list(folders) or [root])
    if base in folders and base != root:
        base = os.path.dirname(base)
    parts_of = {folder: tuple(filter(None, folder[len(base) :].split(os.sep))) for folder in folders}
    inside = _by_first(parts_of.values())
    divided = {name for name in inside if _holds_splits(inside[name])}
    splits, homes = _split_folders({} if divided == inside.keys() else inside), {}
    for name in splits:
        only, *others = {parts[:1] for parts in inside[name]}
        is_wrapper = not others and "".join(only).lower() in (name.lower(), "images")
        homes[name] = (name, *only) if is_wrapper else (name,)

    def place(parts: Parts) -> Place:
        if parts and parts[0] in homes:
            home = homes[parts[0]]
            return Place(class_name("".join(parts[len(home) :][:1])), splits[parts[0]], os.path.join(base, *home))
        if splits:
            return Place(class_name(parts[-1]) if len(parts) > 1 else "")
        if len(parts) > 1 and parts[0] in divided and (split := SPLIT_NAMES.get(parts[1].lower())):
            # cat/train/ is a class and then a split, but raw/train/cat/ is a whole dataset among others.
            is_class = len(parts) == 2 and len(divided) > 1
            return Place(class_name(parts[0]), split, base) if is_class else Place("", split)
        return Place(class_name("".join(parts[:1])), "", base)

    return {folder: place(parts) for folder, parts in parts_of.items()}
