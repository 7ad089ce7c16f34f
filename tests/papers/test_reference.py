"""The project's committed records must stay readable, and keep filling the cells that they were run for."""

import pytest

from facil_lt.config.setup import restore
from facil_lt.core.records import find_records, read_record
from facil_lt.papers import REFERENCE_RUNS, published
from facil_lt.report.paper_tables import paper_tables
from facil_lt.report.runs import Runs

RESULTS = REFERENCE_RUNS.parent
PATHS = find_records(RESULTS, reference=True)


@pytest.mark.parametrize("path", PATHS, ids=lambda path: path.parent.name)
def test_a_record_still_fills_its_cells(path):
    record = read_record(path)
    assert published.paper_cells(restore(record["settings"])) == record["paper_cells"]


def test_the_report_shows_every_record_and_every_filled_cell():
    runs = Runs(RESULTS, reference=True)
    assert runs.left_out == []
    assert len(runs) == len(PATHS)
    shown = {
        (table.name.split("-cifar100")[0].split("-imagenet")[0], row["published"])
        for table in paper_tables(runs)
        for row in table.data
        if row["status"] == "measured"
    }
    cells = (cell for path in PATHS for cell in read_record(path)["paper_cells"])
    assert {(f"reference-{cell['paper'][:-4]}-table{cell['table']}", cell["published"]) for cell in cells} <= shown
