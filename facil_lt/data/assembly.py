"""From a listing to a dataset: decoding, the checks, and the split of images that came unsplit."""

import dataclasses
import hashlib
import json
import os
from collections import Counter, defaultdict

import numpy as np

from facil_lt.core.errors import FacilError
from facil_lt.core.options import spell
from facil_lt.core.seeds import derive_seed
from facil_lt.core.settings import CORE_OPTIONS, Settings
from facil_lt.core.text import plural, printable
from facil_lt.data.cache import CachedImages, cached_images, sources_of
from facil_lt.data.dataset import Dataset, Split
from facil_lt.data.decoding import UNSTATED_DEPTH, Preprocessing, has_16_bits
from facil_lt.data.listing import Entry, Listing, natural_key

MOST_CLASSES = 30_000
MOST_PROBLEMS_SHOWN = 200


def stop_on(problems: list[str], name: object, skip: bool, anything_left: bool) -> None:
    if problems and not (skip and anything_left):
        count, lines = (
            plural(len(problems), "problem"),
            "".join(f"\n  {each}" for each in problems[:MOST_PROBLEMS_SHOWN]),
        )
        lines += "\n  and more, which `facil-lt data` lists." if len(problems) > MOST_PROBLEMS_SHOWN else ""
        advice = "Fix that, or give --skip-problems to go on without these." if anything_left else "Nothing is usable."
        raise FacilError(f"{name} has {count}:{lines}\n{advice}")


def decoded(listing: Listing, place: object, preprocessing: Preprocessing) -> CachedImages:
    """The listing's images. Entries that cannot be read leave it, and join its problems."""
    entries = listing.entries
    images, failures = cached_images(place, entries, preprocessing)
    # Never a problem to skip: the images that remained would be the bright ones.
    if dim := [entries[row] for row, why in failures.items() if why == UNSTATED_DEPTH]:
        raise FacilError(f"{listing.root}, {listing.name_of(dim[0])} (one of {len(dim):,}): {UNSTATED_DEPTH}.")
    listing.problems += [f"Cannot read {listing.name_of(entries[row])}: {why}." for row, why in failures.items()]
    readable = [row for row in range(len(entries)) if row not in failures]
    listing.entries = [entries[row] for row in readable]
    return images.select(np.array(readable, np.int64))


def _labelled_for_train_and_test(listing: Listing) -> list[Entry]:
    """A validation split stands in for a test split that is missing or has no labels."""
    sizes = Counter(entry.split for entry in listing.entries)
    labelled = {entry.split for entry in listing.entries if entry.label}
    if "train" not in labelled:
        stop_on(listing.problems, listing.root, False, False)
        raise FacilError(
            f"{listing.root} has no training image with a class. Put each class's images in a folder with its name, "
            "or give --train-labels a list, a CSV or a Parquet file with their classes."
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


def refuse_a_draw(settings: Settings, test_from: str) -> None:
    for name in ("test_share", "split_seed"):
        if (value := settings.values[name]) != CORE_OPTIONS[name].default:
            raise FacilError(f"{spell(name, value)} would have no effect: the test images are those of {test_from}.")


def _copies_of_test_images(entries: list[Entry], digests: list[int]) -> dict[int, Entry]:
    """The training rows that are identical to a test image, each with that image."""
    tested = {digest: entry for entry, digest in zip(entries, digests, strict=True) if entry.split == "test"}
    return {
        row: tested[digest] for row, digest in enumerate(digests) if digest in tested and entries[row].split == "train"
    }


def _check_several_classes(listing: Listing, classes: list[str]) -> None:
    if len(classes) == 1:
        raise FacilError(
            f"{listing.root} has only one usable class, '{classes[0]}', going by {listing.labels_from}. Give the "
            "folder that holds the class folders, or name the labels with --train-labels or --label-column."
            + "".join(f"\n  {problem}" for problem in listing.problems[:MOST_PROBLEMS_SHOWN])
        )


def _usable_classes(listing: Listing, classes: list[str], needs_test: bool, drawn: bool, copied: set[str]) -> list[str]:
    counts, usable = Counter((entry.label, entry.split) for entry in listing.entries), []
    for name in classes:
        train, test = counts[name, "train"], counts[name, "test"]
        if train and (test or not needs_test):
            usable.append(name)
        elif not train and name in copied:
            listing.problems.append(f"The class '{name}' has no training image that is not also a test image.")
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
    listing: Listing,
    place: object,
    settings: Settings,
    preprocessing: Preprocessing,
    needs_test: bool = True,
    as_published: bool = False,
) -> Dataset:
    """Without `needs_test`, the images extend a model. A dataset `as_published` keeps its copies of test images."""
    has_test = any(entry.split == "test" and entry.label for entry in listing.entries)
    test_from = listing.splits_from.get("test" if has_test else "val", "")
    listing = dataclasses.replace(listing, entries=_labelled_for_train_and_test(listing))
    classes = sorted({entry.label for entry in listing.entries} | set(listing.classes), key=natural_key)
    if len(classes) > MOST_CLASSES:
        raise FacilError(f"{listing.root} has {len(classes):,} classes, and the limit is {MOST_CLASSES:,}.")
    if settings.tail_rule == "by-position" and listing.classes:
        classes = listing.classes
    drawn = needs_test and all(entry.split == "train" for entry in listing.entries)
    if drawn and listing.why_not_draw:
        raise FacilError(f"No test split is drawn, since one seems to be given. {listing.why_not_draw}")
    if drawn:
        test_from = f"a draw of {100 * settings.test_share:g}% of each class, with --split-seed {settings.split_seed}"
    elif needs_test:
        refuse_a_draw(settings, test_from)
    if needs_test:
        _check_several_classes(listing, classes)
        if preprocessing.bit_depth and not any(map(has_16_bits, sources_of(listing.entries))):
            raise FacilError(f"--bit-depth would have no effect: {listing.root} has no 16-bit image.")

    images = decoded(listing, place, preprocessing)
    digests = images.digests.tolist()
    if drawn:
        listing.entries = _draw_test(listing.entries, digests, settings.test_share, settings.split_seed)
    copies = {} if as_published else _copies_of_test_images(listing.entries, digests)
    copied = {listing.entries[row].label for row in copies}
    if copies:
        pair = f"{listing.name_of(listing.entries[min(copies)])} and {listing.name_of(copies[min(copies)])}"
        listing.notes.append(f"Copies of test images are left out of training: {len(copies):,}, such as {pair}.")
        kept = [row for row in range(len(digests)) if row not in copies]
        listing.entries, images = [listing.entries[row] for row in kept], images.select(np.array(kept, np.int64))
    classes = _usable_classes(listing, classes, needs_test, drawn, copied)
    stop_on(listing.problems, listing.root, settings.skip_problems, bool(classes))
    if needs_test:
        _check_several_classes(listing, classes)

    entries, number = listing.entries, {name: label for label, name in enumerate(classes)}
    splits, digests_of, digest = [], {}, hashlib.sha256(json.dumps(classes).encode())
    for name in ("train", "test"):
        rows = [row for row, entry in enumerate(entries) if entry.split == name and entry.label in number]
        # The papers' ImageNet rule takes a class's first images as listed.
        if settings.tail_rule == "by-size":
            rows.sort(key=lambda row: (number[entries[row].label], _by_name(entries[row])))
        labels = np.array([number[entries[row].label] for row in rows], np.int64)
        splits.append(Split(images.select(np.array(rows, np.int64)), labels, [entries[row] for row in rows]))
        digests_of[name] = images.digests[rows]
        digest.update(np.array([len(rows), *labels, *digests_of[name]], "<i8").tobytes())
    notes = list(map(printable, listing.notes + _doubts(listing, images.digests.tolist(), classes)))
    return Dataset(
        *(classes, splits[0], splits[1], digest.hexdigest(), preprocessing, listing.problems, notes),
        labels_from=listing.labels_from or Dataset.labels_from,
        test_from=test_from,
        copies_left_out=len(copies),
        train_digests=None if as_published else digests_of["train"],
    )
