"""The manual's figures are those of the records, and its links lead somewhere."""

import csv
import json
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]


def rows(text):
    return [[cell.strip() for cell in line.split("|")] for line in text.splitlines() if re.match(r"\| *[^-: ]", line)]


def test_a_table_under_a_reports_name_is_that_table():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    quoted = re.findall(r"<!-- (\S+) -->\n+((?:\|.*\n)+)", text)
    assert len(quoted) == text.count("<!--") > 0
    for name, table in quoted:
        assert rows(table) == rows((ROOT / "results/tables" / f"{name}.md").read_text("utf-8")), name


def test_the_readmes_claim_for_tailor():
    with (ROOT / "results/tables/tailor-from-scratch.csv").open(encoding="utf-8") as file:
        cells = [row for row in csv.DictReader(file) if row["protocol"] == "half-5"]
    scores = {(row["preset"] or row["method"], row["lt"]): float(row["avg_inc_acc_task_mean"]) for row in cells}
    for preset in ("short", "full"):
        low, high = sorted(round(scores[preset, lt] - scores["LUCIR+LWS", lt]) for lt in ("ordered", "shuffled"))
        assert f" {low} to {high} " in (ROOT / "README.md").read_text("utf-8")


def test_the_speed_table_is_the_benchmarks():
    seconds = json.loads((ROOT / "results/speed/cpu.json").read_text())["seconds_an_image"]
    for _, title, *figures, _ in rows((ROOT / "docs/speed.md").read_text("utf-8"))[1:5]:
        approach, precision = title.lower().replace("float", "fp").split(", ")
        theirs, ours = (seconds[approach][loop]["run"] for loop in ("conventional", precision))
        assert figures == [f"{1 / theirs:.0f}", f"{1 / ours:.0f}", f"{theirs / ours:.2f}"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in headings], anchor


def test_the_vit_speed_table_is_the_benchmarks():
    shown = [row[1:-1] for row in rows((ROOT / "docs/speed.md").read_text("utf-8"))]
    for title, (theirs, ours) in json.loads((ROOT / "results/speed/vit.json").read_text())["seconds"].items():
        assert [title, *(f"{value:.1f}" for value in (theirs, ours, theirs / ours))] in shown
