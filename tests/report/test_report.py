"""`facil-lt report` as a whole: its files, its page, and what it does with bad records."""

import html.parser
import json
import os
import random
import shutil
import subprocess
import sys

import pytest
from report_support import boards, csv_rows, invented, paper_table, plug_in, save, table, with_settings
from support import quick_run

from facil_lt.core.errors import FacilError
from facil_lt.papers.grids import GRIDS
from facil_lt.report.formats import to_latex, to_markdown
from facil_lt.report.output import write_files
from facil_lt.report.runs import Library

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
    paths = [*results.glob("*.*"), *results.glob("tables/*"), *results.glob("figures/*")]
    return {path.relative_to(results).as_posix(): path.read_bytes() for path in paths}


def awkward_record():
    record = with_settings(
        invented(dataset="digits"), dataset=AWKWARD, approach=AWKWARD, approach_source="0", lt="natural"
    )
    return record | {"hardware": AWKWARD}


def test_a_report_on_a_users_method_opens_with_it_and_has_no_paper_table(cli, tmp_path):
    save(tmp_path / "results", plug_in(50), plug_in(48, mine_weight=1), invented(40, approach="bic"))
    assert "Read 3 runs of yours and 0 reference runs" in cli("report", "--comparison-figures", 0).stdout
    name = "tables/leaderboard-cifar100-shuffled0.01-5steps"
    files = written(tmp_path / "results")
    assert files.keys() == {"README.md", "report.html", "report.sha256", f"{name}.md", f"{name}.csv", f"{name}.tex"}
    text = Page(files["report.html"].decode()).text
    assert "3 runs of yours measured 2 methods on CIFAR-100" in text and "not run" not in text
    assert "Mine (--mine-weight 2) with 50.00 and 50.00, ahead of BiC with 40.00" in text


def test_the_demo_grid_yields_every_kind_of_table_and_figure_on_a_self_contained_page(cli, tmp_path):
    save(results := tmp_path / "out", *(invented(**given) for given in GRIDS["demo"].runs))
    assert cli("report", "--results", results, "--comparison-figures", 1).stderr == ""
    files = written(results)
    for name in [f"liu-fig{n}" for n in (4, 6, 7, 8, 9, 10)] + [f"kalla-fig{n}" for n in (1, 4, 5, 6)]:
        assert files[f"figures/{name}-digits.pdf"].startswith(b"%PDF")
    for name in ("liu-table1", "liu-table2", "kalla-table1", "kalla-table2", "kalla-table3"):
        assert all(b"not run" not in files[f"tables/{name}-digits.{end}"] for end in ("md", "csv", "tex"))
    page = Page(files["report.html"].decode())
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) == sum(name.endswith(".png") for name in files) == 10 + 3
    assert all(source.startswith("data:image/png") for source in sources)
    assert sum(tag == "table" for tag, _ in page.tags) == sum(name.endswith(".csv") for name in files)


def test_real_records_give_the_same_files_anywhere(cli, tmp_path):
    here, there = tmp_path / "results", tmp_path / "elsewhere"
    records = [quick_run(here, stage2=stage) for stage in ("none", "lws")]
    assert cli("plot", "confusion", "--methods", "lucir", "--save", "confusions").exit_code == 0
    cli("report", "--comparison-figures", 0)
    measured = {row["variant"]: row["avg_inc_acc"] for row in boards(here)[0].data}
    assert measured == {"LUCIR": records[0]["avg_inc_acc"], "LUCIR+LWS": records[1]["avg_inc_acc"]}
    for folder in ("runs", "selections"):
        shutil.copytree(here / folder, there / folder)
    (tmp_path / "matplotlibrc").write_text("lines.linewidth: 9\nsavefig.bbox: tight\n")
    command = [sys.executable, "-m", "facil_lt", "report", "--results", there, "--comparison-figures", "0"]
    elsewhere = os.environ | {"PYTHONHASHSEED": "7", "TZ": "Asia/Tokyo"}
    subprocess.run(command, env=elsewhere, check=True, capture_output=True)
    assert written(there) == written(here)
    assert "figures/confusions.pdf" in written(here)


def test_a_saved_selection_is_rebuilt_with_new_runs_and_a_faulty_one_is_named(cli, tmp_path):
    save(results := tmp_path / "results", plug_in(50))
    (tmp_path / "theirs.csv").write_text("method,lt,avg_inc_acc\nFoo,shuffled,41\n")
    flags = ["--columns", "lt", "--methods", 'mine=Ours "é",foo', "--published", "theirs.csv", "--only", "tasks=5"]
    assert cli("table", *flags, "--save", "main").exit_code == 0
    save(results, plug_in(52, seed=1))
    (results / "selections/typo.toml").write_text('colums = ["lt"]')
    result = cli("report", "--comparison-figures", 0)
    assert result.exit_code == 1 and "typo.toml" in result.stderr and "colums" in result.stderr
    rebuilt = (results / "tables/main.md").read_text("utf-8")
    assert rebuilt == cli("table", *flags).stdout and "51.00 ± 1.41" in rebuilt and "Foo‡" in rebuilt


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
        ({"accuracy": [float("nan")] * 4}, "$.accuracy"),
        ({"avg_inc_acc": 99.0}, "no valid avg_inc_acc"),
        ({"per_class_accuracy": [[1]] * 4}, "no valid per_class_accuracy"),
        ({"settings": {}}, "`dataset`"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_damaged_record_is_named_and_left_out(tmp_path, content, cause):
    _, path = save(tmp_path, invented(40, dataset="digits"), invented(50, dataset="digits", seed=1))
    path.write_bytes(
        content if isinstance(content, bytes) else json.dumps(json.loads(path.read_text()) | content).encode()
    )
    library = Library(tmp_path)
    assert [run.record["avg_inc_acc"] for run in library.own] == [40]
    (message,) = library.left_out
    assert message.startswith(f"runs/{path.parent.name}/result.json ") and cause in message


def test_no_single_spoilt_field_stops_the_tables(tmp_path):
    record = invented(dataset="digits", stage2="gvalign")
    (path,) = save(tmp_path, record)
    draw, junk = random.Random(0), [None, "text", -1, 0, 1e400, 10**400, [], [[]], [None], {}, {"a": 1}, True]
    for name, value in [(name, value) for name in [*record, *record["settings"]] for value in draw.sample(junk, 4)]:
        path.write_text(
            json.dumps(record | {name: value} if name in record else with_settings(record, **{name: value}))
        )
        library = Library(tmp_path)
        assert len(library.own) + len(library.left_out) == 1, name
        assert len(list(map(to_markdown, boards(tmp_path)))) == len(library.own), name


def test_the_command_names_damaged_and_unfinished_runs_and_still_succeeds(cli, tmp_path):
    (path,) = save(tmp_path / "results", invented())
    save(tmp_path / "results", plug_in())
    path.write_text("{")
    (tmp_path / "results/runs/digits_lucir_seed2_0a").mkdir()
    result = cli("report", "--comparison-figures", 0)
    assert result.exit_code == 0
    assert (
        f"Left out: runs/{path.parent.name}" in result.stderr and "No record yet: digits_lucir_seed2" in result.stderr
    )
    assert f"runs/{path.parent.name}/result.json is damaged" in (tmp_path / "results/report.html").read_text("utf-8")


def test_a_file_that_the_user_made_or_edited_is_never_replaced_or_removed(tmp_path):
    write_files(tmp_path, {f"tables/{name}": b"old" for name in ("stale", "stale-edited", "edited", "ours")})
    mine = {f"tables/{name}": b"mine" for name in ("stale-edited", "edited", "notes")} | {"README.md": b"mine"}
    for name, content in mine.items():
        (tmp_path / name).write_bytes(content)
    for content in (b"new", b"newer"):
        files = dict.fromkeys(("tables/edited", "tables/ours", "README.md"), content)
        assert write_files(tmp_path, files) == ["README.md", "tables/edited"]
        assert {n: c for n, c in written(tmp_path).items() if n != "report.sha256"} == mine | {"tables/ours": content}


def test_an_interrupted_report_is_finished_by_the_next(cli, tmp_path):
    write_files(tmp_path, {"tables/a": b"old"})
    (tmp_path / "figures").write_text("a file")
    with pytest.raises(FacilError, match="Cannot write"):
        write_files(tmp_path, {"figures/b": b"new", "tables/a": b"new"})
    assert write_files(tmp_path, {"tables/a": b"newer"}) == [] and (tmp_path / "tables/a").read_text() == "newer"


def test_a_users_names_stay_text(cli, tmp_path):
    save(results := tmp_path / "results", awkward_record())
    cli("report")
    files, shown = written(results), AWKWARD[:-2] + r"\n\udc80"
    page = Page(files["report.html"].decode())
    assert (
        shown in page.text and "script" not in {tag for tag, _ in page.tags} and b"<script>" not in files["README.md"]
    )
    assert all(name.isascii() and name.count("/") <= 1 and " " not in name for name in files)
    (board,) = boards(results)
    assert csv_rows(board)[0]["variant"] == f"'{shown}"
    assert r"=\<script\>alert(1)\</script\> \$x^2\$ a\_b \& 50% #1 {c} \[d\] \|e\|" in to_markdown(board)
    assert r"a\_b \& 50\% \#1 \{c\} {[}d{]} $|$e$|$ \textbackslash{}input" in to_latex(board)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_tables_compile_and_fit_the_page(tmp_path):
    save(tmp_path, awkward_record(), invented(lt="ordered"), *(plug_in(mine_weight=weight) for weight in range(70)))
    borrowed = table(tmp_path, columns=("lt",), only=("dataset=cifar100", "mine_weight=1"), published=("liu2022",))
    tables = "".join(map(to_latex, [paper_table(tmp_path, "liu-table1-cifar100"), borrowed, *boards(tmp_path)]))
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{start}\n{tables}\n\\end{{document}}", "ascii")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:]
    assert "Float too large" not in result.stdout and "Overfull" not in result.stdout
