"""Users' text and counts, as terminals, tables and spreadsheets show them."""

import itertools
import re
from collections.abc import Sequence

FORMULA_STARTS = ("=", "+", "-", "@")


def printable(text: object) -> str:
    """A file name's bytes need not be UTF-8, and its control characters must not reach a terminal."""
    return re.sub("[\x00-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], str(text))


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def task_sizes(classes_per_task: Sequence[int]) -> str:
    """Such as 50 + 5 × 10."""
    base, *steps = classes_per_task
    return " + ".join([str(base), *(f"{len(list(same))} × {size}" for size, same in itertools.groupby(steps))])


def spreadsheet_text(cell: str) -> str:
    """With a leading apostrophe where a spreadsheet would take the text for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(FORMULA_STARTS) else cell


def from_spreadsheet_text(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_STARTS) else cell
