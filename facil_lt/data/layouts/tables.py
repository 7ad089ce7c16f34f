"""CSV files with a column of image paths, one of labels and perhaps one of splits."""

import csv
import io
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.core.text import from_spreadsheet_text
from facil_lt.data.layouts.lists import image_path
from facil_lt.data.listing import (
    LABEL_COLUMNS,
    PATH_COLUMNS,
    SPLIT_COLUMNS,
    SPLIT_NAMES,
    Entry,
    Listing,
    find_column,
    is_image,
    read_text,
    split_named_in,
    written_label,
)

SEPARATORS = ",;\t|"
SAMPLED_ROWS = 50


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """The rows that are not empty, with their line numbers."""
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := [from_spreadsheet_text(cell.strip()) for cell in row]):
            yield reader.line_num, cells


def _separator(text: str, root: Path) -> str:
    """The one that cuts out the most image paths; names may hold any of the others."""

    def paths_found(separator: str) -> int:
        rows = [row for _, row in itertools.islice(_rows(text, separator), SAMPLED_ROWS) if len(row) > 1]
        return sum(1 + os.path.isfile(image_path(root, cell)) for row in rows for cell in row if is_image(cell))

    return max(SEPARATORS, key=paths_found)


def _columns(file: Path, header: list[str], first: list[str]) -> tuple[int, int, int | None]:
    """Where the path, the label and the split stand: by the header's names, or else by the first row's values."""
    path = find_column(header, PATH_COLUMNS)
    if path is None or not is_image("".join(first[path : path + 1])):
        path = next(column for column, cell in enumerate(first) if is_image(cell))
    others = [column for column, cell in enumerate(first) if cell and column != path]
    label, split = find_column(header, LABEL_COLUMNS), find_column(header, SPLIT_COLUMNS)
    if split is None or "".join(first[split : split + 1]).lower() not in (*SPLIT_NAMES, ""):
        # Alone beside the path, "train" is a class.
        like_splits = [column for column in others if column != label and first[column].lower() in SPLIT_NAMES]
        split = like_splits[-1] if like_splits and len(others) > 1 else split
    if label is None:
        others = [column for column in others if column != split]
        if len(others) != 1:
            raise FacilError(f"{file}: cannot tell which column holds the class. Name it `label` in a header row.")
        label = others[0]
    return path, label, split


def _read_table(listing: Listing, file: Path, file_split: str) -> None:
    text, above = read_text(file), []
    rows = _rows(text, _separator(text, listing.root))
    for first in rows:
        if len(first[1]) > 1 and any(map(is_image, first[1])):
            break
        above.append(first)
    else:
        raise FacilError(f"{file} has no row with an image's path (such as cats/1.jpg) and a label beside it.")
    wide = [row for row in above if sum(map(bool, row[1])) > 1]
    named = [row for row in above if find_column(row[1], LABEL_COLUMNS) is not None]
    header_line, header = (named or wide or [(first[0], [])])[-1]
    path, label, split = _columns(file, header, first[1])
    width = len(header if named else first[1])
    # One of them may be the class or the split that the user meant.
    unread = [name for column, name in enumerate(header) if name and column not in (path, label, split)]
    if named and unread:
        listing.notes.append(f"{file.name}: the classes are in '{header[label]}'. Not read: {', '.join(unread)}.")

    for number, row in itertools.chain([row for row in above if row[0] > header_line], [first], rows):
        row += [""] * (width - len(row))
        if row == header:
            continue
        if any(row[width:]) or not is_image(row[path]):
            cause = "has more cells than the others" if any(row[width:]) else "names no image"
            listing.problems.append(f"{file.name}, line {number}, {cause}: {', '.join(row)[:80]!r}.")
        elif split is not None and row[split].lower() not in SPLIT_NAMES:
            listing.problems.append(f"{file.name}, line {number}: the split {row[split]!r} is not train, val or test.")
        else:
            in_split = file_split if split is None else SPLIT_NAMES[row[split].lower()]
            listing.entries.append(Entry(image_path(listing.root, row[path]), written_label(row[label]), in_split))


def read_tables(root: Path, files: list[Path]) -> Listing:
    listing = Listing(root)
    for file in files:
        try:
            _read_table(listing, file, (len(files) > 1 and split_named_in(file.name)) or "train")
        except csv.Error as error:
            raise FacilError(f"{file} is not a CSV file: {error}.") from error
    return listing
