"""What a report is made of, before it is written in any format."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple


class Span(NamedTuple):
    text: str
    style: Literal["", "best", "second", "below", "blank"] = ""


@dataclass(kw_only=True)
class Exhibit:
    """On its own, one that has no runs yet."""

    name: str
    """Of its files."""
    title: str
    notes: list[str] = field(default_factory=list)
    sweep: str = ""
    """The command that runs all that is missing."""
    missing: list[str] = field(default_factory=list)
    """The command of each missing run."""


@dataclass(kw_only=True)
class Table(Exhibit):
    labels: list[str]
    """Headings of the leading text columns."""
    columns: list[tuple[str, ...]]
    """Each other column's headings, the outermost first."""
    rows: list[list[list[Span]]]
    rules: set[int]
    """Rows that begin a block."""
    data: list[dict[str, Any]]
    """The same numbers and more, one cell a row."""


@dataclass(kw_only=True)
class Picture(Exhibit):
    files: dict[str, bytes]
    """By format."""
