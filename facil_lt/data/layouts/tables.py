"""Label files as rows of text under a header: lists, CSV, JSON lines and CUB-200's numbered files."""

import csv
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facil_lt.core.errors import FacilError
from facil_lt.data.layouts.columns import KNOWN_COLUMNS, SEVERAL, plain_name
from facil_lt.data.layouts.index import ImageIndex
from facil_lt.data.listing import IMAGE_SUFFIXES, SPLIT_NAMES, is_image, opened_text, read_text

Row = tuple[int, list[str]]
"""With its line number."""
Dialect = Callable[[Iterable[str]], Iterator[Row]]

SNIFFED_LINES, SAMPLED_ROWS = 60, 500
NUMBERED_FILES = ("images.txt", "image_class_labels.txt", "train_test_split.txt", "classes.txt")
_PADDING = " \t\n\xa0,;|\"'"
# Paths and labels may both hold spaces, so a line is cut after the image's extension.
_PATH_AND_REST = re.compile(rf"(.*(?:{'|'.join(map(re.escape, IMAGE_SUFFIXES))}))(?=[\"']?(?:[\s,;|]|$))(.*)", re.I)
_SERIAL = re.compile(r"(?<=/)[^/]+$|[\da-f]*\d[\da-f]*")
_MORE_COLUMNS = re.compile(rf"[-\d.]+(\s+[-\d.]+)+|.*\s({'|'.join(SPLIT_NAMES)})", re.I)


@dataclass(frozen=True)
class Table:
    file: Path
    header: list[str]
    """Empty if the file has none."""
    rows: Callable[[], Iterator[Row]]
    images: Sequence[str] = ()
    """Parquet's columns that hold the images themselves."""
    classes: dict[str, list[str]] | None = None
    """The classes that Parquet declares for a column."""

    @functools.cached_property
    def sample(self) -> list[list[str]]:
        rows = [row for _, row in itertools.islice(self.rows(), SAMPLED_ROWS)]
        # Without a header, the usual row gives the width. Longer ones are faults.
        widths = sorted(max((at + 1 for at, cell in enumerate(row) if cell), default=0) for row in rows)
        width = len(self.header) or widths[len(widths) // 2]
        return [(row + [""] * width)[:width] for row in rows]


def cell_text(value: Any) -> str:
    if isinstance(value, list):
        return SEVERAL.join(map(cell_text, value))
    return "" if value is None else str(value).strip()


def _separated(separator: str, lines: Iterable[str]) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    for row in reader:
        if any(cells := list(map(str.strip, row))) and not (cells[0].startswith("# ") and not any(cells[1:])):
            yield reader.line_num, cells


def _cut(cut: Callable[[str], list[str]], lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if (line := line.strip(_PADDING)) and not line.startswith("# "):
            yield number, cut(line)


def _after_path(line: str) -> list[str]:
    match = _PATH_AND_REST.match(line)
    return [match[1], match[2].strip(_PADDING)] if match else [line]


def _after_path_and_label(line: str) -> list[str]:
    path, *rest = _after_path(line)
    text = "".join(rest)
    return [path, *(text.rsplit(None, 1) if text[-1:].isalpha() else text.split())]


BY_SEPARATOR: list[Dialect] = [functools.partial(_separated, separator) for separator in ",;\t|"]
PATH_AND_LABEL: list[Dialect] = [
    functools.partial(_cut, cut)
    for cut in (_after_path, lambda line: line.split(None, 1), lambda line: line.rsplit(None, 1))
]
BY_SPACES: list[Dialect] = [functools.partial(_cut, cut) for cut in (str.split, _after_path_and_label)]


def _rows(file: Path, dialect: Dialect) -> Iterator[Row]:
    with opened_text(file) as lines:
        try:
            yield from dialect(lines)
        except csv.Error as error:
            raise FacilError(f"{file} is not a CSV file: {error}.") from error


def _is_like(row: list[str], data: list[list[str]]) -> bool:
    """Whether a row above the first known image is a row of data too, whose image is missing."""
    has_shape = _SERIAL.sub("0", row[0]) in {_SERIAL.sub("0", other[0]) for other in data}
    repeats = any(cell and other[at : at + 1] == [cell] for other in data for at, cell in enumerate(row))
    return has_shape or repeats or any(map(is_image, row))


def _is_named(row: list[str]) -> bool:
    return not KNOWN_COLUMNS.isdisjoint(map(plain_name, row))


def _has_more_columns(lines: list[Row], data: list[Row], names_image: Callable[[str], object]) -> bool:
    """Read as part of the label, a third column would cut each class in pieces. But a label may be "freight train"."""
    labels = {cell for _, row in data for cell in row if not names_image(cell)}
    widths = {len(" ".join(row).split()) for _, row in data}
    titles = (" ".join(row).split() for number, row in lines if number < data[0][0])
    has_header = any({len(title)} == widths and len(title) > 2 and _is_named(title) for title in titles)
    return has_header or (len(labels) > 1 and all(map(_MORE_COLUMNS.fullmatch, labels)))


def _sniff(file: Path, index: ImageIndex) -> tuple[Dialect, list[Row], list[Row]] | None:
    """The way of cutting that leaves most images' names whole, the rows above the first name, and those with one."""
    with opened_text(file) as lines:
        head = list(itertools.islice(filter(lambda pair: pair[1].strip(_PADDING), enumerate(lines, 1)), SNIFFED_LINES))
    home, samples = str(file.parent), {}
    for dialect in (*BY_SEPARATOR, *PATH_AND_LABEL, *BY_SPACES):
        with suppress(csv.Error):
            samples[dialect] = [(head[number - 1][0], row) for number, row in dialect(line for _, line in head)]
    tests = (lambda cell: is_image(cell) and index.exact(cell, home), lambda cell: index.find(cell, home), is_image)
    for names_image in map(functools.cache, tests):
        hits = {d: [row for row in rows if any(map(names_image, filter(None, row[1])))] for d, rows in samples.items()}
        best = max(hits, key=lambda dialect: len(hits[dialect]))
        if hits[best]:
            if best in PATH_AND_LABEL and _has_more_columns(samples[best], hits[best], names_image):
                even = (d for d in BY_SPACES if len(hits[d]) == len(hits[best]))
                best = min(even, key=lambda d: len({len(row) for _, row in hits[d]}), default=best)
            return best, [row for row in samples[best] if row[0] < hits[best][0][0]], hits[best]
    return None


def _read_text(file: Path, index: ImageIndex) -> Table | None:
    if not (sniffed := _sniff(file, index)):
        return None
    dialect, above, hits = sniffed
    data = [row for _, row in hits]
    width = max(at + 1 for at, cell in enumerate(data[0]) if cell)
    wide = [(n, row) for n, row in above if len(row) >= width and sum(map(bool, row)) >= min(width, 2)]
    spaced = [(n, words) for n, row in above if len(words := " ".join(row).split()) == width]
    named = [(n, row) for n, row in wide + spaced if _is_named(row)]
    unnamed = [(n, row) for n, row in wide if row[width - 1] and width > 1]
    # Titles come first, so the header is the last row that may be one.
    headers = [(n, row) for n, row in named or unnamed if not _is_like(row, data)] or named
    header_line, header = max(headers, key=lambda pair: pair[0], default=(0, []))
    start = header_line + 1 if header else next((n for n, row in above if _is_like(row, data)), hits[0][0])
    return Table(file, header, lambda: (row for row in _rows(file, dialect) if row[0] >= start and row[1] != header))


def _read_json_lines(file: Path) -> Table | None:
    def records() -> Iterator[tuple[int, dict[str, Any]]]:
        with opened_text(file) as lines:
            for number, line in enumerate(lines, 1):
                if line.strip():
                    try:
                        yield number, {**json.loads(line)}
                    except (ValueError, TypeError, RecursionError) as error:
                        raise FacilError(f"{file}, line {number}, is not a JSON object: {error}.") from error

    def rows() -> Iterator[Row]:
        return ((number, [cell_text(record.get(name)) for name in header]) for number, record in records())

    header = list({name: None for _, record in itertools.islice(records(), SAMPLED_ROWS) for name in record})
    return Table(file, header, rows) if header else None


def is_numbered(file: Path) -> bool:
    return file.name in NUMBERED_FILES and all(file.with_name(name).is_file() for name in NUMBERED_FILES[:2])


def _read_numbered(folder: Path) -> Table:
    """Each file pairs a number with a path, a class's number, a split or a class's name."""

    def pairs(name: str) -> dict[str, str]:
        lines = read_text(folder / name).splitlines() if (folder / name).is_file() else []
        return {cells[0]: "".join(cells[1:]).strip() for line in lines if (cells := line.split(None, 1))}

    paths, labels, splits, names = map(pairs, NUMBERED_FILES)
    header = ["path", "label", "is_training"] if splits else ["path", "label"]
    cells = ([path, names.get(label := labels.get(key, ""), label), splits.get(key, "")] for key, path in paths.items())
    rows = list(enumerate((row[: len(header)] for row in cells), 1))
    return Table(folder / NUMBERED_FILES[0], header, lambda: iter(rows))


def read_table(file: Path, index: ImageIndex) -> Table | None:
    """None if the file names no image."""
    if file.suffix.lower() == ".parquet":
        from facil_lt.data.layouts.parquet import read_shard

        return read_shard(file)
    if is_numbered(file):
        return _read_numbered(file.parent)
    return _read_json_lines(file) if file.suffix.lower() in (".jsonl", ".ndjson") else _read_text(file, index)
