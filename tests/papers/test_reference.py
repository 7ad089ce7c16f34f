"""The reference records must stay readable, keep filling their cells, and be what results/ shows."""

from pathlib import Path

import pytest

from facil_lt.papers import REFERENCE_RUNS, published
from facil_lt.report.exhibits import Table
from facil_lt.report.formats import to_csv
from facil_lt.report.leaderboards import leaderboards
from facil_lt.report.papers import Papers
from facil_lt.report.runs import Library

TABLES = Path(__file__).parents[2] / "results" / "tables"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return Library(tmp_path_factory.mktemp("empty")).reference


def test_every_record_is_read_and_still_fills_its_cells(runs):
    assert len(runs) == len(list(REFERENCE_RUNS.iterdir()))
    assert [published.paper_cells(run.setup) for run in runs] == [run.record["paper_cells"] for run in runs]


def test_the_committed_tables_are_those_of_the_records(runs):
    """After adding a record, `./run_all.sh results` rebuilds them."""
    tables = [table for table in Papers(runs).tables() if isinstance(table, Table)]
    for table in tables + [board.table() for board in leaderboards(runs)]:
        assert (TABLES / f"{table.name}.csv").read_text("utf-8") == to_csv(table), table.name
