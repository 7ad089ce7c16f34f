"""From a listing to a dataset: decoding, the checks, and the split of images that came unsplit."""

import dataclasses
import hashlib
import json
import os
from collections import Counter, defaultdict

import numpy as np

from facil_lt.core.errors import FacilError
from facil_lt.core.seeds import derive_seed
from facil_lt.core.settings import Settings
from facil_lt.core.text import plural, printable
from facil_lt.data.cache import CachedImages, cached_images
from facil_lt.data.dataset import Dataset, Split
from facil_lt.data.decoding import Preprocessing
from facil_lt.data.listing import Entry, Listing, natural_key

MOST_CLASSES = 30_000


def stop_on(problems: list[str], name: object, skip: bool, anything_left: bool) -> None:
    if problems and not (skip and anything_left):
        count, lines = plural(len(problems), "problem"), "".join(f"\n  {problem}" for problem in problems)
        advice = "Fix that, or give --skip-problems to go on without these." if anything_left else "Nothing is usable."
        raise FacilError(f"{name} has {count}:{lines}\n{advice}")


def decoded(listing: Listing, place: object, preprocessing: Preprocessing) -> CachedImages:
    """The listing's images. Entries that cannot be read leave it, and join its problems."""
    entries = listing.entries
    images, failures = cached_images(place, entries, preprocessing)
    listing.problems += [f"Cannot read {listing.name_of(entries[row])}: {why}." for row, why in failures.items()]
    readable = [row for row in range(len(entries)) if row not in failures]
    listing.entries = [entries[row] for row in readable]
    return images.select(np.array(readable, np.int64))


def _labelled_for_train_and_test(listing: Listing) -> list[Entry]:
    """A validation split stands in for a test split that is missing or has no labels."""
    sizes = Counter(entry.split for entry in listing.entries)
    labelled = {entry.split for entry in listing.entries if entry.label}
    if "train" not in labelled:
        raise FacilError(
            f"{listing.root} has no training image with a class. Put each class's images in a folder with its name, "
            "or list them in a CSV, or a Parquet file, with a `label` column."
        )
    test = "test" if "test" in labelled else "val"
    for split in sorted(sizes.keys() - ({"train", test} & labelled)):
        reason = "the test split is the one scored" if split in labelled else "they have no labels"
        listing.notes.append(f"The {sizes[split]:,} {split} images are not used: {reason}.")
    used = [entry for entry in listing.entries if entry.split in labelled and entry.split in ("train", test)]
    listing.problems += [f"{listing.name_of(entry)} has no class." for entry in used if not entry.label]
    return [entry._replace(split="test") if entry.split == "val" else entry for entry in used if entry.label]


def _by_name(entry: Entry) -> tuple[str, int, str]:
    """An order that holds at every image size, wherever the folder lies and however its list is sorted."""
    return os.path.basename(entry.path), entry.row or 0, entry.path


def _draw_test(entries: list[Entry], digests: list[int], share: float, seed: int) -> list[Entry]:
    """A stratified split. Copies of an image stay on one side."""
    lots: dict[str, dict[int, int]] = defaultdict(dict)
    for entry, digest in sorted(zip(entries, digests, strict=True), key=lambda pair: _by_name(pair[0])):
        lots[entry.label].setdefault(digest, derive_seed(seed, "split", entry.label, *_by_name(entry)[:2]))
    test = set()
    for label, lot_of in lots.items():
        count = min(max(1, round(share * len(lot_of))), len(lot_of) - 1)
        test |= {(label, digest) for digest in sorted(lot_of, key=lot_of.__getitem__)[:count]}
    pairs = zip(entries, digests, strict=True)
    return [entry._replace(split="test") if (entry.label, digest) in test else entry for entry, digest in pairs]


def _usable_classes(listing: Listing, classes: list[str], needs_test: bool, drawn: bool) -> list[str]:
    counts, usable = Counter((entry.label, entry.split) for entry in listing.entries), []
    for name in classes:
        train, test = counts[name, "train"], counts[name, "test"]
        if train and (test or not needs_test):
            usable.append(name)
        elif train and drawn:
            listing.problems.append(f"The class '{name}' has one distinct image: it needs another for the test split.")
        elif train or test:
            listing.problems.append(f"The class '{name}' has no {'test' if train else 'training'} image.")
        else:
            listing.problems.append(f"The class '{name}' is empty.")
    return usable


def _doubts(listing: Listing, digests: list[int], classes: list[str]) -> list[str]:
    """What may be a mistake, but leaves a run possible."""
    first: dict[int, Entry] = {}
    pairs = defaultdict(list)
    for entry, digest in zip(listing.entries, digests, strict=True):
        other = first.setdefault(digest, entry)
        if other.label != entry.label or other.split != entry.split:
            pairs["two classes" if other.label != entry.label else "both splits"].append((other, entry))
    doubts = [
        f"Identical images in {where}: {len(found):,}, such as {' and '.join(map(listing.name_of, found[0]))}."
        for where, found in pairs.items()
    ]
    spellings = Counter(name.casefold() for name in classes)
    if alike := [name for name in classes if spellings[name.casefold()] > 1]:
        doubts.append(f"Classes that differ only in letter case are kept apart: {', '.join(alike)}.")
    return doubts


def assemble(
    listing: Listing, place: object, settings: Settings, preprocessing: Preprocessing, needs_test: bool = True
) -> Dataset:
    listing = dataclasses.replace(listing, entries=_labelled_for_train_and_test(listing))
    classes = sorted({entry.label for entry in listing.entries} | set(listing.classes), key=natural_key)
    if len(classes) > MOST_CLASSES:
        raise FacilError(f"{listing.root} has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}.")
    if settings.tail_rule == "by-position" and listing.classes:
        classes = listing.classes
    drawn = needs_test and all(entry.split == "train" for entry in listing.entries)

    images = decoded(listing, place, preprocessing)
    digests = images.digests.tolist()
    if drawn:
        listing.entries = _draw_test(listing.entries, digests, settings.test_share, settings.split_seed)
    classes = _usable_classes(listing, classes, needs_test, drawn)
    stop_on(listing.problems, listing.root, settings.skip_problems, bool(classes))

    entries, number = listing.entries, {name: label for label, name in enumerate(classes)}
    splits, digest = [], hashlib.sha256(json.dumps(classes).encode())
    for name in ("train", "test"):
        rows = [row for row, entry in enumerate(entries) if entry.split == name and entry.label in number]
        # The papers' ImageNet rule takes a class's first images as listed.
        if settings.tail_rule == "by-size":
            rows.sort(key=lambda row: (number[entries[row].label], _by_name(entries[row])))
        labels = np.array([number[entries[row].label] for row in rows], np.int64)
        splits.append(Split(images.select(np.array(rows, np.int64)), labels, [entries[row] for row in rows]))
        digest.update(np.array([len(rows), *labels, *images.digests[rows]], "<i8").tobytes())
    notes = list(map(printable, listing.notes + _doubts(listing, digests, classes)))
    return Dataset(classes, splits[0], splits[1], digest.hexdigest(), preprocessing, listing.problems, notes)
