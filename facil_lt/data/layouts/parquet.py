"""Parquet shards as the Hugging Face Hub keeps image datasets."""

import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow
from pyarrow.parquet import ParquetFile

from facil_lt.core.errors import FacilError
from facil_lt.data.decoding import Source
from facil_lt.data.layouts.lists import image_path
from facil_lt.data.listing import (
    LABEL_COLUMNS,
    SPLIT_COLUMNS,
    SPLIT_NAMES,
    Entry,
    Listing,
    class_name,
    find_column,
    split_named_in,
    written_label,
)


@contextmanager
def _opened(path: Path) -> Iterator[ParquetFile]:
    try:
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise FacilError(f"{path} is damaged or is not Parquet: {str(error).splitlines()[0]}") from error


def _image_column(path: Path, schema: pyarrow.Schema) -> str:
    for column in schema:
        kind = column.type
        if pyarrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
            kind = kind.field("bytes").type
        if pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind):
            return str(column.name)
    raise FacilError(f"{path} has no column of encoded images. Its columns are {', '.join(schema.names)}.")


def _labels(path: Path, file: ParquetFile) -> tuple[list[str], list[str]]:
    """Each row's class, and the classes that the file declares. The Hub marks an unlabelled row with -1."""
    schema = file.schema_arrow
    if (position := find_column(schema.names, LABEL_COLUMNS)) is None:
        return [""] * file.metadata.num_rows, []
    column = schema.field(position)
    if pyarrow.types.is_nested(column.type):
        raise FacilError(f"{path}: the column {column.name} must hold one class an image, not {column.type}.")
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    names = [class_name(name) for name in info.get("features", {}).get(column.name, {}).get("names", [])]
    values = file.read([column.name])[column.name].to_pylist()
    if names:
        return [names[value] if value in range(len(names)) else "" for value in values], names
    return ["" if value is None else written_label(str(value)) for value in values], []


def _marked_splits(path: Path, file: ParquetFile) -> list[str] | None:
    """Each row's split, if a column gives it. A column such as `dataset` may well mean something else."""
    if (position := find_column(file.schema_arrow.names, SPLIT_COLUMNS)) is None:
        return None
    column = file.schema_arrow.names[position]
    marks = [str(value).strip().lower() for value in file.read([column])[column].to_pylist()]
    if SPLIT_NAMES.keys().isdisjoint(marks):
        return None
    if odd := set(marks) - SPLIT_NAMES.keys():
        raise FacilError(f"{path}: the split {min(odd)!r} in the column {column} is not train, val or test.")
    return [SPLIT_NAMES[mark] for mark in marks]


def _cells(path: Path, file: ParquetFile) -> Iterator[tuple[bytes | None, str | None]]:
    """Each row's encoded image and file name, read a few at a time."""
    for batch in file.iter_batches(64, columns=[_image_column(path, file.schema_arrow)]):
        for cell in batch[0].to_pylist():
            yield (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)


def _linked_files(path: Path, file: ParquetFile) -> dict[int, str]:
    """The rows that name a file in place of holding its bytes. As entries of their own, their changes are seen."""
    metadata, column = file.metadata, f"{_image_column(path, file.schema_arrow)}.bytes"
    groups = map(metadata.row_group, range(metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    if all(c.is_stats_set and c.statistics.null_count == 0 for c in chunks if c.path_in_schema == column):
        return {}
    cells = enumerate(_cells(path, file))
    return {row: image_path(path.parent, name) for row, (content, name) in cells if name and content is None}


def read_parquet(root: Path, files: list[Path]) -> Listing:
    listing = Listing(root)
    splits = {path: split_named_in(path.name) or split_named_in(str(path.parent.relative_to(root))) for path in files}
    for path, split in splits.items():
        expected = path.stem.partition("-of-")[2][:5]
        found = sum(other.parent == path.parent and splits[other] == split for other in files)
        missing = f"There are {found} {split} files, but their names say {expected.lstrip('0')}."
        if len(files) > 1 and expected.isdigit() and int(expected) != found and missing not in listing.problems:
            listing.problems.append(missing)
        if split is None and any(splits.values()):
            listing.notes.append(f"{path.name} is not read: its name says neither train, val nor test.")
            continue
        with _opened(path) as file:
            linked, (labels, declared) = _linked_files(path, file), _labels(path, file)
            split = (len(files) > 1 and split) or "train"
            # A file that is named as held out stays so, whatever its rows say.
            marks = (split == "train" and _marked_splits(path, file)) or [split] * len(labels)
        listing.classes = list(dict.fromkeys([*listing.classes, *declared]))
        embedded = (row for row in range(len(labels)) if row not in linked)
        listing.entries += [Entry(str(path), labels[row], marks[row], row) for row in embedded]
        listing.entries += [Entry(image, labels[row], marks[row]) for row, image in linked.items()]
    return listing


def parquet_sources(path: Path, rows: set[int | None]) -> Iterator[Source]:
    """The images of some rows, in order."""
    with _opened(path) as file:
        yield from (io.BytesIO(content or b"") for row, (content, _) in enumerate(_cells(path, file)) if row in rows)
