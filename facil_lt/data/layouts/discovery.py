"""Finding a folder's label files. One that cannot be read stops the run."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Collection
from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.data.choices import LabelChoices
from facil_lt.data.layouts.columns import FOLDER
from facil_lt.data.layouts.index import ImageIndex
from facil_lt.data.layouts.label_files import LABEL_WORDS, LabelFile, is_named_as_labels, read_label_file
from facil_lt.data.layouts.tables import NUMBERED_FILES, is_numbered
from facil_lt.data.listing import split_named_in, words_of

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".ndjson")
LABEL_SUFFIXES = (".txt", ".lst", ".list", ".parquet", *TABLE_SUFFIXES)
FOREIGN_SUFFIXES = (".json", ".xlsx", ".xls", ".ods", ".mat", ".xml", ".npy", ".npz", ".pkl", ".pickle")
PROSE = re.compile(r"(readme|licen[cs]e|attribution|credits)(\.\w+)?\.txt", re.I)
MOST_FILES_IN_A_FOLDER = 200
"""More than this are one for each image, such as captions."""


def shard_set(file: Path) -> Path:
    """What the shards of one split have in common: their name without its numbers."""
    return file.parent / re.sub(r"(^|[-_.])\d+([-_.].*)?$|(?<![v\d])\d+$", "", file.stem)


def split_of(file: Path, index: ImageIndex) -> str:
    """By the file's name, or else by its innermost folder that names one."""
    if is_numbered(file):
        return ""
    folders = file.parent.relative_to(index.root).parts if file.is_relative_to(index.root) else ()
    return next(filter(None, map(split_named_in, (file.stem, *reversed(folders)))), "")


def _candidates(index: ImageIndex) -> list[Path]:
    """Parquet and files with the usual names anywhere, and other files outside the class folders."""
    of_classes = {
        folder if not place.home else os.path.join(place.home, folder[len(place.home) + 1 :].split(os.sep)[0])
        for folder, place in index.places.items()
        if place.label and len(index.places) > 1
    }
    named = (file for file in index.tree.others if file.lower().endswith((*LABEL_SUFFIXES, *FOREIGN_SUFFIXES)))
    files = [Path(file) for file in named if os.path.isfile(file)]
    kinds, found = Counter((file.parent, file.suffix) for file in files), []
    for file in files:
        is_apart = kinds[file.parent, file.suffix] <= MOST_FILES_IN_A_FOLDER and (
            of_classes.isdisjoint(map(str, file.parents)) or (_is_usual(file) and not _is_caption(file, index))
        )
        is_other = "submission" in words_of(file.stem) or PROSE.fullmatch(file.name)
        if file.suffix.lower() == ".parquet" or (is_apart and not is_other):
            found.append(file)
    # Beside the numbered files lie others with the same numbers, such as boxes.
    numbered = [file.parent for file in found if is_numbered(file)]
    return [
        file
        for file in found
        if not any(map(file.is_relative_to, numbered))
        or file.name == NUMBERED_FILES[0]
        or split_named_in(file.stem)
        or file.suffix.lower() in TABLE_SUFFIXES
    ]


def _is_usual(file: Path) -> bool:
    """Such a file counts wherever it lies, as in part_1/labels.csv."""
    return is_named_as_labels(file) or words_of(file.stem) in (["metadata"], ["classes"])


def _is_caption(file: Path, index: ImageIndex) -> bool:
    start = f"{file.with_suffix('')}."
    images = index.tree.images.get(str(file.parent), ()) if file.suffix.lower() not in TABLE_SUFFIXES else ()
    return any(image.startswith(start) for image in images)


def _must_be_read(file: Path, index: ImageIndex) -> bool:
    """Whether a file that gave no entries is meant as labels all the same, and is no list of class names."""
    if file.suffix.lower() in (".json", ".xml"):
        with file.open(encoding="utf-8", errors="replace") as text:
            words = set(re.findall(r'[">]([^"<>\n]*[^\d\s"<>,:][^"<>\n]*)(?=["<])', text.read(2**16)))
        if sum(bool(index.find(word, index.root)) for word in words) > 3:
            return True
    if file.suffix.lower() in FOREIGN_SUFFIXES[1:]:
        return is_named_as_labels(file) or file.stem.lower().endswith(tuple(LABEL_WORDS))
    if split_named_in(file.stem):
        return is_named_as_labels(file)
    if not (_is_usual(file) and file.suffix.lower() in LABEL_SUFFIXES):
        return False
    with file.open("rb") as lines:
        rows = [line.replace(b",", b" ").split()[-1:] for line in lines if line.strip()]
    return len(set(map(tuple, rows))) < len(rows) / 2


def _completes(source: LabelFile, train: LabelFile, index: ImageIndex, choices: LabelChoices) -> bool:
    """Reads another file than the chosen one. True if it gives just the classes, or the split, that `train` lacks."""
    file = source.files[0]
    lacks_labels = not train.labels_from and choices.label_column != FOLDER
    lacks_split = not choices.test_labels and train.splits <= {"train"}
    if source.split or not (lacks_labels or lacks_split):
        return False
    try:
        _read(source, index, choices)
    except FacilError:
        # The flag is also how a user gets past a table that holds something else.
        if lacks_labels or "split" in file.stem.lower():
            raise
        return False
    if lacks_split and source.splits - {"train"} and not source.labels_from and train.labels_from:
        train.entries = [entry._replace(split="") for entry in train.entries]
        return True
    return lacks_labels and bool(source.labels_from) and not source.splits


def _read(source: LabelFile, index: ImageIndex, choices: LabelChoices, no_labels: Collection[str] = ()) -> bool:
    file = source.files[0]
    try:
        return file.suffix.lower() in LABEL_SUFFIXES and read_label_file(source, index, choices, no_labels)
    except FacilError as error:
        is_prose = file.suffix.lower() == ".txt" and not (is_named_as_labels(file) or source.split)
        if is_prose and isinstance(error.__cause__, UnicodeError):
            return False
        raise


def discover(index: ImageIndex, choices: LabelChoices, given: list[LabelFile]) -> list[LabelFile]:
    """The label files for the splits that no flag has settled, the training split's first."""
    sets = defaultdict(list)
    for file in _candidates(index):
        sets[shard_set(file) if file.suffix.lower() == ".parquet" else file].append(file)
    taken = {os.path.realpath(file) for source in given for file in source.files}
    sources = [LabelFile(files, split_of(files[0], index)) for files in sets.values()]
    found: list[LabelFile] = []
    unread = []
    for source in sorted(sources, key=lambda source: source.split in ("test", "val")):
        file, held_out = source.files[0], source.split in ("test", "val")
        if (held_out and choices.test_labels) or os.path.realpath(file) in taken:
            continue
        no_labels = {name for other in given + found for name in other.unread_columns} if held_out else ()
        if choices.train_labels and not held_out:
            found += [source] if _completes(source, given[0], index, choices) else []
        elif _read(source, index, choices, no_labels):
            found.append(source)
        elif _must_be_read(file, index):
            unread.append(file)
    # The same list is often published in two formats.
    read = {source.files[0].with_suffix("") for source in given + found}
    if unread := [file for file in unread if file.with_suffix("") not in read]:
        is_foreign = unread[0].suffix.lower() in FOREIGN_SUFFIXES
        cause = "is in a format that is not read" if is_foreign else f"names no image under {index.root}"
        raise FacilError(
            f"{unread[0]} looks like a label file, but {cause}. Give --train-labels and --test-labels a list, a CSV or "
            "JSON lines with the images' names. If it holds no labels, move it out of the folder."
        )
    return found
