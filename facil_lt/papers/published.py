"""The numbers that Liu 2022 and Kalla 2024 publish, and the settings behind each table cell."""

import csv
import functools
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facil_lt.config.identity import REPEATS, experiment_of, identity
from facil_lt.config.setup import Setup
from facil_lt.papers.grids import METHOD, VARIANTS


@dataclass(frozen=True)
class Cell:
    """One average incremental accuracy in a paper's table."""

    paper: str
    table: int
    published: float
    given: Mapping[str, Any]
    """What to give `train` to run this cell."""
    note: str


@functools.cache
def rows() -> list[dict[str, str]]:
    with Path(__file__).with_name("published.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _given(row: Mapping[str, str]) -> dict[str, Any]:
    return {
        "dataset": row["dataset"].replace("_", "-"),
        "lt": row["scenario"],
        "rho": float(row["rho"]),
        "tasks": int(row["tasks"]),
        "exemplars": int(row["exemplars"]),
        "approach": row["approach"],
        "stage2": row["stage2"],
        "as_published": True,
        **(VARIANTS[row["variant"]] if row["variant"] else {}),
    }


@functools.cache
def cells() -> list[Cell]:
    return [
        Cell(row["paper"], int(row["table"]), float(row["value"]), _given(row), row["note"])
        for row in rows()
        if row["metric"] == "avg_inc_acc" and row["table"].isdigit()
    ]


def fills(setup: Setup, given: Mapping[str, Any]) -> bool:
    """Whether a run with these settings is the experiment that `given` describes."""
    return all(setup.values[name] == given[name] for name in METHOD) and identity(setup, REPEATS) == experiment_of(
        given
    )


def paper_cells(setup: Setup) -> list[dict[str, Any]]:
    filled = (cell for cell in cells() if fills(setup, cell.given))
    return [{"paper": cell.paper, "table": cell.table, "published": cell.published} for cell in filled]
