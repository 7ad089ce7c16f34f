"""`facil-lt report` as a whole: its files, its page, and what it does with bad records."""

import html.parser
import json
import os
import random
import shutil
import subprocess
import sys

import pytest
from PIL import Image
from report_support import comparison_tables, csv_rows, invented, save, with_settings
from support import quick_run

from facil_lt.papers.grids import GRIDS
from facil_lt.report.build import report_files
from facil_lt.report.formats import to_latex, to_markdown
from facil_lt.report.output import write_files
from facil_lt.report.paper_tables import paper_tables
from facil_lt.report.runs import Runs

AWKWARD = "=<script>alert(1)</script> $x^2$ a_b & 50% #1 {c} [d] |e| \\input ~ é漢\n\udc80"


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def written(results):
    paths = [*results.glob("report.*"), *results.glob("tables/*"), *results.glob("figures/*")]
    return {path.relative_to(results).as_posix(): path.read_bytes() for path in paths}


def awkward_record():
    record = with_settings(
        invented(dataset="digits"), dataset=AWKWARD, approach=AWKWARD, approach_source="0", lt="natural"
    )
    return record | {"hardware": AWKWARD}


def test_with_no_runs_the_page_gives_published_values_and_commands(cli, tmp_path):
    assert "Read 0 runs of yours" in cli("report").stdout
    page = Page((tmp_path / "results/report.html").read_text("utf-8"))
    assert "45.88" in page.text and "not run" in page.text
    for grid in GRIDS.keys() - {"paper", "demo", "three-seeds", "tailor"}:
        assert f"facil-lt sweep --grid {grid}," in page.text
    pictures = sorted(path.name for path in (tmp_path / "results/figures").glob("*.png"))
    assert pictures == ["liu-fig1-cifar100.png", "liu-fig2-cifar100.png"]


def test_the_demo_grid_yields_every_kind_of_table_and_figure_on_a_self_contained_page(cli, tmp_path):
    results = tmp_path / "out"
    save(results, *(invented(**given) for given in GRIDS["demo"].runs))
    assert cli("report", "--results", results, "--comparison-figures", 1).stderr == ""
    files = written(results)
    for name in [f"liu-fig{n}" for n in (4, 6, 7, 8, 9, 10)] + [f"kalla-fig{n}" for n in (1, 4, 5, 6)]:
        assert files[f"figures/{name}-digits.pdf"].startswith(b"%PDF")
        assert Image.open(results / f"figures/{name}-digits.png").width > 1000
    for name in ("liu-table1", "liu-table2", "kalla-table1", "kalla-table2", "kalla-table3", "equal-epochs"):
        assert all(b"not run" not in files[f"tables/{name}-digits.{end}"] for end in ("md", "csv", "tex"))
    page = Page(files["report.html"].decode())
    assert "--grid demo" not in page.text
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == sum(name.endswith(".png") for name in files) == 2 + 10 + 3
    assert all(source.startswith("data:image/png") for source in sources)
    assert sum(tag == "table" for tag, _ in page.tags) == sum(name.endswith(".csv") for name in files)
    anchors = {f"#{attributes['id']}" for _, attributes in page.tags if "id" in attributes}
    assert {attributes["href"] for _, attributes in page.tags if "href" in attributes} <= anchors


def test_real_records_give_the_same_files_anywhere_and_without_torch(cli, tmp_path):
    here, there = tmp_path / "results", tmp_path / "elsewhere"
    records = [quick_run(here, stage2=stage) for stage in ("none", "lws", "gvalign")]
    (here / "runs/broken").mkdir()
    (here / "runs/broken/result.json").write_text("{")
    assert "Read 3 runs of yours" in cli("report", "--comparison-figures", 0).stdout
    measured = {row["method"]: row["avg_inc_acc"] for row in comparison_tables(here)[0].data}
    assert measured == dict(
        zip(("LUCIR", "LUCIR+LWS", "LUCIR+GVAlign"), (r["avg_inc_acc"] for r in records), strict=True)
    )

    save(here, with_settings(records[0], dataset="photos", pretrained=True, network="timm/resnet18"))
    cli("report", "--comparison-figures", 1)
    shutil.copytree(here / "runs", there / "runs")
    (tmp_path / "matplotlibrc").write_text("lines.linewidth: 9\nsavefig.bbox: tight\n")
    code = "import sys; from facil_lt.cli import main; main(standalone_mode=False); assert 'torch' not in sys.modules"
    command = [sys.executable, "-c", code, "report", "--results", there, "--comparison-figures", "1"]
    subprocess.run(
        command, env=os.environ | {"PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo"}, check=True, capture_output=True
    )
    assert written(there) == written(here)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is damaged"),
        (b'{"format_version": 1, "settings": {', "is damaged"),
        (b"\xff\xfe\x00", "is damaged"),
        (b"[" * 100_000, "is damaged"),
        (b"[1, 2]", "not a run record"),
        (b'{"format_version": 99}', "newer facil-lt"),
        ({"accuracy": [50]}, "no valid accuracy"),
        ({"accuracy": [float("nan")] * 4}, "no valid accuracy"),
        ({"avg_inc_acc": 99.0}, "no valid avg_inc_acc"),
        ({"per_class_accuracy": [[1]] * 4}, "no valid per_class_accuracy"),
        ({"settings": {}}, "no valid settings"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_damaged_record_is_named_and_left_out(tmp_path, content, cause):
    _, path = save(tmp_path, invented(40, dataset="digits"), invented(50, dataset="digits", seed=1))
    path.write_bytes(
        content if isinstance(content, bytes) else json.dumps(json.loads(path.read_text()) | content).encode()
    )
    runs = Runs(tmp_path)
    (message,) = runs.left_out
    assert message.startswith(f"runs/{path.parent.name}/result.json ") and cause in message
    assert [repeats.summary().mean for repeats in runs.experiments] == [40]


def test_no_single_spoilt_field_stops_the_tables(tmp_path):
    record = invented(dataset="digits", stage2="gvalign")
    (path,) = save(tmp_path, record)
    draw, junk = random.Random(0), [None, "text", -1, 0, 1e400, 10**400, [], [[]], [None], {}, {"a": 1}, True]
    for name, value in [(name, value) for name in [*record, *record["settings"]] for value in draw.sample(junk, 4)]:
        path.write_text(
            json.dumps(record | {name: value} if name in record else with_settings(record, **{name: value}))
        )
        assert len(Runs(tmp_path).left_out) + len(list(map(to_markdown, comparison_tables(tmp_path)))) == 1, name


def test_the_command_names_damaged_and_unfinished_runs_and_still_succeeds(cli, tmp_path):
    (path,) = save(tmp_path / "results", invented())
    path.write_text("{")
    (tmp_path / "results/runs/digits_lucir_seed2_0a").mkdir()
    result = cli("report")
    assert result.exit_code == 0
    assert (
        f"Left out: runs/{path.parent.name}" in result.stderr and "No record yet: digits_lucir_seed2" in result.stderr
    )
    assert f"runs/{path.parent.name}/result.json is damaged" in (tmp_path / "results/report.html").read_text("utf-8")


def test_stale_files_go_and_the_users_files_stay(tmp_path):
    write_files(tmp_path, {"tables/stale.md": b"old", "tables/edited.md": b"old", "tables/kept.md": b"old"})
    (tmp_path / "tables/edited.md").write_text("mine")
    (tmp_path / "tables/notes.md").write_text("mine")
    write_files(tmp_path, {"tables/kept.md": b"new"})
    contents = {path.name: path.read_text() for path in (tmp_path / "tables").iterdir()}
    assert contents == {"edited.md": "mine", "notes.md": "mine", "kept.md": "new"}


def test_a_folder_that_cannot_be_written_is_an_error_message(cli, tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results/tables").write_text("a file")
    result = cli("report")
    assert result.exit_code == 1 and "Cannot write" in result.stderr


def test_a_users_names_stay_text(tmp_path):
    save(tmp_path, awkward_record())
    files = report_files(Runs(tmp_path), Runs(tmp_path, reference=True), 1)
    page, shown = Page(files["report.html"].decode()), AWKWARD[:-2] + r"\n\udc80"
    assert shown in page.text and "script" not in {tag for tag, _ in page.tags}
    assert all(name.isascii() and name.count("/") <= 1 and " " not in name for name in files)
    (table,) = comparison_tables(tmp_path)
    assert csv_rows(table)[0]["method"] == f"'{shown}"
    assert r"=\<script\>alert(1)\</script\> \$x^2\$ a\_b \& 50% #1 {c} \[d\] \|e\|" in to_markdown(table)
    assert r"a\_b \& 50\% \#1 \{c\} {[}d{]} $|$e$|$ \textbackslash{}input" in to_latex(table)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_every_latex_table_compiles(tmp_path):
    save(tmp_path, awkward_record(), invented(lt="ordered"), invented(lt="ordered", stage2="lws", lws_scaling=False))
    tables = "".join(to_latex(t) + r"\clearpage" for t in paper_tables(Runs(tmp_path)) + comparison_tables(tmp_path))
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{start}\n{tables}\n\\end{{document}}", "ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:]
    assert "Float too large" not in result.stdout
