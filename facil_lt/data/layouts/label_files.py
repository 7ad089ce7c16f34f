"""One label file, or one set of Parquet shards, as entries."""

import functools
import os
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.core.text import from_spreadsheet_text, printable
from facil_lt.data.choices import LabelChoices
from facil_lt.data.layouts.columns import FOLDER, SEVERAL, TRUTH, Columns
from facil_lt.data.layouts.index import ImageIndex
from facil_lt.data.layouts.tables import Table, is_numbered, read_table
from facil_lt.data.listing import Entry, is_image, short_name, split_named_in, words_of, written_label

LABEL_WORDS = {"label", "labels", "annotations", "annos", "truth", "groundtruth", "split", "splits", "solution"}
_FILLER_WORDS = {"image", "images", "list", "set", "data", "files", "ids", "meta", "metadata", "ground"}


@dataclass
class LabelFile:
    files: list[Path]
    split: str = ""
    """What its name, its folder or a flag says."""
    given: bool = False
    entries: list[Entry] = field(default_factory=list)
    """With an empty label or split where the file gives none."""
    name: str = ""
    labels_from: str = ""
    split_from: str = ""
    classes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unread_columns: list[str] = field(default_factory=list)
    heeded: set[str] = field(default_factory=set)
    """The choices that found their column here."""

    @property
    def splits(self) -> set[str]:
        return {entry.split for entry in self.entries} - {""}


def is_named_as_labels(file: Path) -> bool:
    """As test.csv and train_labels.xlsx are, and training_notes.txt and label_map.csv are not."""
    words = set(words_of(file.stem)) - _FILLER_WORDS
    return bool(words) and all(word in LABEL_WORDS or split_named_in(word) for word in words)


def _lists_images(table: Table, path: int, find: Callable[[str], list[str]]) -> bool:
    """As opposed to a README that mentions a few, or to numbered class names beside images named by number."""
    cells = [row[path] for row in table.sample]
    if table.images or split_named_in(table.file.stem):
        is_list = len(cells) > 1 and all(map(is_image, cells))
        return bool(table.images) or is_list or any(map(find, cells)) or is_named_as_labels(table.file)
    if all(re.fullmatch(r"\d*", cell) for cell in cells):
        others = {tuple(row[:path] + row[path + 1 :]) for row in table.sample}
        if len(others) == len(cells) and len(table.sample[0]) <= 2:
            return False
    elif any(map(is_image, cells)) and is_named_as_labels(table.file):
        return True
    found = sum(bool(find(cell)) for cell in cells)
    return 2 * found > len(cells) or (found > 0 and any(map(is_image, cells)) and table.file.suffix.lower() != ".txt")


def _label_reader(columns: Columns, chosen: list[int]) -> Callable[[list[str]], str]:
    clean = functools.cache(lambda cell: cell if SEVERAL in cell else written_label(from_spreadsheet_text(cell)))
    if len(chosen) == 1:
        return lambda row: clean(row[chosen[0]])

    def one_hot(row: list[str]) -> str:
        if odd := [row[at] for at in chosen if row[at] and row[at].lower() not in TRUTH]:
            raise FacilError(f"{columns.file} has {odd[0][:80]!r} where 0 or 1 belongs: {', '.join(row)[:80]!r}.")
        return SEVERAL.join(clean(columns.names[at]) for at in chosen if TRUTH.get(row[at].lower()))

    return one_hot


def _add(source: LabelFile, table: Table, index: ImageIndex, choices: LabelChoices, no_labels: Collection[str]) -> bool:
    home, name = str(table.file.parent), short_name(table.file, index.root)
    find = functools.cache(lambda cell: index.find(cell, home, source.split))
    if not table.sample:
        return bool(table.images)
    columns = Columns(table.file, table.header, table.sample)
    lacks_choice = not source.given and columns.named(choices.path_column) is None
    path = columns.path("" if lacks_choice else choices.path_column, table.images, find)
    if path is None or not (source.given or _lists_images(table, path, find)):
        return False
    embedded = columns.names[path] if columns.names[path] in table.images else ""

    def folders() -> list[str]:
        found = (find(row[path])[:1] if row[path] else [] for row in table.sample)
        names = ("".join(Path(image).parent.name for image in images) for images in found)
        return ["" if split_named_in(name) else name for name in names]

    chosen = columns.named(choices.label_column)
    free = [at for at in range(columns.width) if at not in (path, chosen) and columns.names[at] not in table.images]
    hot = columns.one_hot(free)
    marks = columns.split(choices.split_column, [at for at in free if at not in hot])
    # A test table that is the training table less its classes has no labels.
    free = [
        at for at in free if not (marks and at == marks[0]) and not (table.header and table.header[at] in no_labels)
    ]
    if chosen is not None or choices.label_column == FOLDER:
        labels = [] if chosen is None else [chosen]
    elif choices.label_column and source.split in ("", "train") and any(columns.values[at] for at in free):
        raise columns.doubt(f"there is no column '{choices.label_column}'", "--label-column", free, "; or folder")
    elif source.given:
        labels = columns.label(free, folders, True)
    else:
        is_meant = bool(source.split) or is_named_as_labels(table.file)
        labels = columns.label(free, folders, is_meant, ". If another file has the classes, give it as --train-labels")

    heeded = {"path_column": not lacks_choice, "label_column": chosen is not None}
    heeded["split_column"] = columns.named(choices.split_column.partition("=")[0]) is not None
    source.heeded |= {choice for choice, found in heeded.items() if found}
    source.unread_columns = [columns.names[at] for at in free if at not in labels and columns.values[at]]
    if labels:
        title = "the one-hot columns" if len(labels) > 1 else f"the column '{columns.names[labels[0]]}'"
        source.labels_from = printable(f"{title} of {source.name}") if table.header or len(free) > 1 else source.name
        source.classes += (table.classes or {}).get(columns.names[labels[0]], []) if len(labels) == 1 else []
    # A file that is named as held out stays so, whatever its rows say.
    marks = marks if source.split in ("", "train") else None
    source.split_from = printable(f"the column '{columns.names[marks[0]]}' of {source.name}") if marks else source.name
    label_of, width, unit = _label_reader(columns, labels), columns.width, "row" if table.classes else "line"

    for number, row in table.rows():
        row += [""] * (width - len(row))
        written, label, split = from_spreadsheet_text(row[path]), label_of(row), source.split
        if SEVERAL in label:
            several = printable(label.replace(SEVERAL, ", ")[:80])
            raise FacilError(f"{table.file}, {unit} {number}, has several classes: {several}. An image may have one.")
        if any(row[width:]):
            source.problems.append(f"{name}, {unit} {number}, has more cells than the others: {', '.join(row)[:80]!r}.")
        elif marks and not (split := marks[1](row[marks[0]]) or ""):
            source.problems.append(f"{name}, {unit} {number}: the split {row[marks[0]]!r} is not train, val or test.")
        elif embedded and not written:
            source.entries.append(Entry(str(table.file), label, split, number, embedded))
        elif len(found := index.find(written, home, split) if written else []) == 1:
            source.entries.append(Entry(found[0], label, split))
        elif found:
            if len(in_class := index.find(f"{label}/{written}", home, split)) != 1:
                which = " or ".join(short_name(image, index.root) for image in found[:3])
                raise FacilError(
                    f"{table.file}, {unit} {number}: {written!r} may be {which}. Write more of its path, or give only "
                    "the images' folder as the dataset, and this file as --train-labels."
                )
            source.entries.append(Entry(in_class[0], label, split))
        elif is_image(written):
            # Decoding says why it cannot be read.
            source.entries.append(Entry(os.path.normpath(os.path.join(home, written.replace("\\", "/"))), label, split))
        else:
            source.problems.append(f"{name}, {unit} {number}, names no image: {', '.join(row)[:80]!r}.")
    return True


def read_label_file(
    source: LabelFile, index: ImageIndex, choices: LabelChoices, no_labels: Collection[str] = ()
) -> bool:
    """Fills `source` in. False if its files list no images. `no_labels` are columns known to hold no class."""
    more = f" and {len(source.files) - 1:,} more" if len(source.files) > 1 else ""
    source.name = (
        "the numbered files" if is_numbered(source.files[0]) else short_name(source.files[0], index.root) + more
    )
    tables = (read_table(file, index) for file in source.files)
    for file, table in zip(source.files, tables, strict=True):
        if not (table and _add(source, table, index, choices, no_labels)):
            if source.entries:
                raise FacilError(f"{file} is damaged: unlike {source.files[0].name}, it has no images.")
            return False
    if source.files[0].suffix.lower() == ".parquet":
        # A shard is read in one pass, so linked files come after its own images.
        source.entries.sort(key=lambda entry: entry.row is None)
    if "=" in choices.split_column and "split_column" in source.heeded and source.splits == {"train"}:
        raise FacilError(f"--split-column {choices.split_column}: no row of {source.files[0]} has that value.")
    if source.labels_from and {entry.label for entry in source.entries} <= {"", "-1"}:
        source.entries, source.labels_from = [entry._replace(label="") for entry in source.entries], ""
    if source.unread_columns:
        source.notes.append(f"Columns of {source.name} that are not read: {', '.join(source.unread_columns[:20])}.")
    return True
