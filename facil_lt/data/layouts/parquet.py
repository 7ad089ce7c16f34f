"""Parquet shards as the Hugging Face Hub keeps image datasets."""

import io
import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetFile

from facil_lt.core.errors import FacilError
from facil_lt.data.layouts.columns import LABEL_COLUMNS, plain_name
from facil_lt.data.layouts.tables import Row, Table, cell_text
from facil_lt.data.listing import class_name


@contextmanager
def _opened(path: Path) -> Iterator[ParquetFile]:
    try:
        with ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
            yield file
    except (OSError, ValueError, pyarrow.ArrowException) as error:
        raise FacilError(f"{path} is damaged or is not Parquet: {str(error).splitlines()[0]}") from error


def _holds_bytes(kind: pyarrow.DataType) -> bool:
    if pyarrow.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
        return pyarrow.types.is_null(kind) or _holds_bytes(kind)
    return bool(pyarrow.types.is_binary(kind) or pyarrow.types.is_large_binary(kind))


def _declared_classes(schema: pyarrow.Schema, column: str) -> list[str]:
    found: Any = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    for key in ("info", "features", column, "feature", "names"):
        found = found.get(key, found if key == "feature" else None) if isinstance(found, dict) else None
    return [class_name(str(name)) for name in found] if isinstance(found, list) else []


def _cells(file: ParquetFile, column: str) -> Iterator[Any]:
    for batch in file.iter_batches(
        64 if _holds_bytes(file.schema_arrow.field(column).type) else 8192, columns=[column]
    ):
        yield from batch[0].to_pylist()


def _links(file: ParquetFile, column: str) -> Iterator[str]:
    """The file that a row names in place of holding its bytes. As an entry of its own, its changes are seen."""
    groups = map(file.metadata.row_group, range(file.metadata.num_row_groups))
    chunks = (group.column(index) for group in groups for index in range(group.num_columns))
    if all(c.is_stats_set and c.statistics.null_count == 0 for c in chunks if c.path_in_schema == f"{column}.bytes"):
        return iter([""] * file.metadata.num_rows)
    return (cell_text(cell.get("path")) if cell and cell["bytes"] is None else "" for cell in _cells(file, column))


def _texts(file: ParquetFile, column: str, names: list[str]) -> Iterator[str]:
    def named(value: Any) -> Any:
        """The Hub marks a row without a class with -1."""
        if isinstance(value, list):
            return list(map(named, value))
        return value if isinstance(value, str) else names[int(value)] if value in range(len(names)) else None

    return map(cell_text, map(named, _cells(file, column)) if names else _cells(file, column))


def read_shard(path: Path) -> Table:
    with _opened(path) as file:
        schema = file.schema_arrow
        images = [column.name for column in schema if _holds_bytes(column.type)]
        # Embeddings and boxes are slow to read, and no class.
        plain = (c.name for c in schema if not pyarrow.types.is_nested(c.type) or plain_name(c.name) in LABEL_COLUMNS)
        header = list(dict.fromkeys([*images, *plain]))
        classes = {name: _declared_classes(schema, name) for name in header}

    def rows() -> Iterator[Row]:
        with _opened(path) as file:
            columns = [_links(file, name) if name in images else _texts(file, name, classes[name]) for name in header]
            yield from enumerate(map(list, zip(*columns, strict=True)))

    return Table(path, header, rows, images, classes)


def missing_shards(shards: list[Path]) -> str:
    """What the files' own numbers show to be absent, if anything."""
    stated = [int(match[1]) for path in shards if (match := re.search(r"\d-of-(\d+)", path.stem))]
    numbers = {int(match[0]) for path in shards if (match := re.search(r"(?<![^\W_])0\d{3,4}\b", path.stem))}
    expected = max(stated) if stated else max(numbers) + 1 - min(min(numbers), 1) if len(numbers) > 1 else 0
    if expected and expected != len(shards) and (stated or expected > len(shards)):
        return f"Of the {expected} shards that names such as {shards[0].name} speak of, {len(shards)} are here."
    return ""


def parquet_sources(path: Path, rows: set[int | None], column: str) -> Iterator[io.BytesIO]:
    """The images of some rows, in order."""
    with _opened(path) as file:
        cells = (cell for row, cell in enumerate(_cells(file, column)) if row in rows)
        yield from (io.BytesIO((cell["bytes"] if isinstance(cell, dict) else cell) or b"") for cell in cells)
