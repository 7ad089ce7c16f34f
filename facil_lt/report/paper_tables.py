"""The papers' tables, with each measured cell beside its published value."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from facil_lt.papers import grids, published
from facil_lt.papers.grids import CIFAR, DEMO, IMAGENET, SHORT, Design, Given, Scale
from facil_lt.report.exhibits import (
    NOT_RUN,
    NOTHING,
    Table,
    attributed,
    missing_seed_notes,
    seed_fields,
    summary_fields,
)
from facil_lt.report.labels import axis_name, dataset_name, place_name, sweep_command, train_command, variant_name
from facil_lt.report.runs import Repeats, Runs, Summary, average_accuracy, last_accuracy, task_mean_accuracy

METRIC = (
    "Average incremental accuracy in percent: the task-agnostic accuracy over all classes seen, averaged over the "
    "evaluations after every task."
)
SPREAD = "Measured values are the mean ± the sample standard deviation over n seeds; one seed has no deviation."
TASK_MEAN = (
    "Task mean weighs each task equally, where Measured weighs each image. The authors' code logs both, and the papers "
    "do not say which they print."
)
COLUMNS = ["Measured", "n", "Published", "Difference"]
_AXIS_HEADINGS = {"lt": "Scenario", "method": "Method"}
_LONGER = "On CIFAR-100, GVAlign trains for 500 epochs a task and the other rows for 160."


@dataclass(frozen=True)
class Layout:
    grid: str
    """Also the name of its files."""
    title: str
    design: Design
    scales: Sequence[Scale]
    source: tuple[str, int] | None
    """The paper and the table that hold its published values."""
    rows: Sequence[str] = ("lt", "method")
    column: str = "tasks"
    remark: str = ""
    gains: bool = False


LAYOUTS = (
    Layout(
        "liu-table1",
        "Liu, Table 1: LWS on three methods",
        grids.liu_table1,
        (CIFAR, IMAGENET, DEMO),
        ("liu2022", 1),
        gains=True,
    ),
    Layout(
        "liu-table2",
        "Liu, Table 2: the two parts of LWS",
        grids.liu_table2,
        (CIFAR, DEMO),
        ("liu2022", 2),
        ["method"],
        "lt",
        remark="The paper names no method or dataset for this table; its last row matches LUCIR at 10 steps on "
        "CIFAR-100.",
    ),
    Layout("liu-table3", "Liu, Table 3: 25 steps", grids.liu_long_sequence, (CIFAR,), ("liu2022", 3), ["method"], "lt"),
    Layout(
        "liu-table4", "Liu, Table 4: 25 steps", grids.liu_long_sequence, (IMAGENET,), ("liu2022", 4), ["method"], "lt"
    ),
    Layout(
        "kalla-table1",
        "Kalla, Table 1: GVAlign on long tails",
        grids.kalla_table1,
        (CIFAR, IMAGENET, DEMO),
        ("kalla2024", 1),
        remark=_LONGER,
    ),
    Layout(
        "kalla-table2",
        "Kalla, Table 2: GVAlign on balanced data",
        grids.kalla_table2,
        (CIFAR, IMAGENET, DEMO),
        ("kalla2024", 2),
        ["method"],
        remark=_LONGER,
    ),
    Layout(
        "kalla-table3",
        "Kalla, Table 3: mixup and alignment",
        grids.kalla_table3,
        (CIFAR, DEMO),
        ("kalla2024", 3),
        remark="On CIFAR-100, the rows with mixup train for 500 epochs a task and plain LUCIR for 160.",
    ),
    Layout(
        "equal-epochs",
        "None, LWS and GVAlign at equal epochs",
        grids.equal_epochs,
        (CIFAR, DEMO),
        ("liu2022", 1),
        remark="On CIFAR-100 every row trains for 160 epochs a task. Kalla compares GVAlign at 500 with baselines at "
        "160, so GVAlign has no published value here.",
        gains=True,
    ),
    Layout(
        "short",
        "Short schedule of 20 epochs",
        grids.second_stages,
        (SHORT,),
        None,
        ["method"],
        "lt",
        remark="These runs are far from converged and cannot be compared with the papers' values.",
        gains=True,
    ),
)


def _cell_texts(measured: Summary | None, value: float | None) -> list[str]:
    return [
        measured.text() if measured else NOT_RUN,
        str(measured.n) if measured else NOTHING,
        NOTHING if value is None else f"{value:.2f}",
        f"{measured.mean - value:+z.2f}" if measured and value is not None else NOTHING,
    ]


def _cell_fields(measured: Summary | None, value: float | None) -> dict[str, Any]:
    difference = measured.mean - value if measured and value is not None else None
    status = "measured" if measured else NOT_RUN
    return {"status": status, **summary_fields("measured", measured), "published": value, "difference": difference}


def _published(layout: Layout, given: Given) -> published.Cell | None:
    return next((c for c in published.cells() if (c.paper, c.table) == layout.source and c.given == given), None)


def _gain(layout: Layout, given: Given, runs: Runs, scale: Scale) -> tuple[Summary | None, float | None]:
    """Over the same method without a second stage: measured, and published."""
    if given["stage2"] == "none":
        return None, None
    plain = {name: value for name, value in given.items() if name != "epochs"} | {"stage2": "none", **scale.common}
    ours, our_plain = runs.find(given), runs.find(plain)
    theirs, their_plain = _published(layout, given), _published(layout, plain)
    return (
        ours.gain_over(our_plain) if ours and our_plain else None,
        theirs.published - their_plain.published if theirs and their_plain else None,
    )


def _run_notes(runs: Runs, cells: dict[str, Given]) -> dict[str, Any]:
    """What a table says about the runs that it lacks, and about those that it must not average."""
    found: dict[str, Repeats] = {place: repeats for place, given in cells.items() if (repeats := runs.find(given))}
    notes = missing_seed_notes(found)
    if several := [place for place, given in cells.items() if len(runs.matching(given)) > 1]:
        notes.append(
            f"Runs on other images or classes are not averaged into {'; '.join(several)}: "
            "they are in the general comparison."
        )
    missing = [(place, train_command(given)) for place, given in cells.items() if place not in found]
    return {"notes": notes, "missing": missing, "has_runs": bool(found)}


def paper_table(layout: Layout, scale: Scale, runs: Runs) -> Table:
    cells = {place_name(given, [*layout.rows, layout.column]): given for given in layout.design(scale)}
    has_published = any(_published(layout, given) for given in cells.values())
    headings = COLUMNS if has_published else COLUMNS[:2]
    rows: dict[tuple[str, ...], list[str]] = {}
    data, doubts = [], []
    # Stable, so methods keep the design's order within a scenario.
    for place, given in sorted(cells.items(), key=lambda item: grids.SCENARIOS.index(item[1]["lt"])):
        repeats, cell = runs.find(given), _published(layout, given)
        measured, value = repeats.summary() if repeats else None, cell.published if cell else None
        texts = _cell_texts(measured, value)[: len(headings)]
        fields = {"dataset": scale.dataset, "scenario": given["lt"], "steps": given["tasks"]}
        fields |= {"method": variant_name(given), **_cell_fields(measured, value), **seed_fields(repeats)}
        if layout.gains:
            gain, their_gain = _gain(layout, given, runs, scale)
            texts.append(
                (gain.text("+") if gain else NOTHING) + ("" if their_gain is None else f" ({their_gain:+.2f})")
            )
            fields |= {**summary_fields("gain", gain), "published_gain": their_gain}
        if has_published:
            by_task = repeats.summary(task_mean_accuracy) if repeats else None
            difference = by_task.mean - value if by_task and value is not None else None
            texts.append(
                (by_task.text() if by_task else NOTHING) + ("" if difference is None else f" ({difference:+z.2f})")
            )
            fields |= {**summary_fields("task_mean", by_task), "task_mean_difference": difference}
        if cell and cell.paper == "kalla2024" and "copying error" in cell.note:
            doubts.append(f"Published value of {place}: {cell.note}.".replace("liu2022", "Liu's"))
        rows.setdefault(tuple(axis_name(given, axis) for axis in layout.rows), []).extend(texts)
        data.append(fields)

    caption = [
        METRIC,
        SPREAD,
        layout.remark if scale != DEMO else "A demonstration on digits, with no published values.",
    ]
    if layout.gains:
        headings = [*headings, "Gain (published)" if has_published else "Gain"]
        caption.append("Gain is over the same method without a second stage, paired by seed.")
    if has_published:
        headings = [*headings, "Task mean (difference)"]
        caption.append(TASK_MEAN)
    places, notes = list(rows), _run_notes(runs, cells)
    notes["notes"] += doubts
    return Table(
        **attributed(runs, f"{layout.grid}-{scale.dataset}", f"{layout.title}, {dataset_name(scale.dataset)}"),
        **notes,
        caption=" ".join(filter(None, caption)),
        sweep=sweep_command("demo" if scale == DEMO else layout.grid),
        labels=[_AXIS_HEADINGS[axis] for axis in layout.rows],
        groups=[(title, headings) for title in dict.fromkeys(axis_name(g, layout.column) for g in cells.values())],
        rows=[[*place, *texts] for place, texts in rows.items()],
        rules={row for row in range(1, len(places)) if places[row][:-1] != places[row - 1][:-1]},
        data=data,
    )


def _text_results() -> Iterator[tuple[Given, float]]:
    """The results that Liu gives in running text. With LWS, the value is a gain."""
    joint = [given for given in grids.liu_curves(CIFAR) if given["approach"] == "joint"]
    for given in grids.liu_text(CIFAR) + joint:
        for row in published.rows():
            described = (row["dataset"].replace("inaturalist100", "inaturalist"), row["scenario"])
            if (row["paper"], row["table"]) == ("liu2022", "text") and (
                (*described, row["approach"], row["stage2"])
                == (given["dataset"], given.get("lt", ""), given["approach"], given["stage2"])
            ):
                yield given, float(row["value"])


def text_table(runs: Runs) -> Table:
    cells, rows, data = {}, [], []
    for given, value in _text_results():
        repeats = runs.find(given)
        if given["stage2"] == "lws":
            plain = runs.find(given | {"stage2": "none"})
            measure, measured = "Gain from LWS", repeats.gain_over(plain) if repeats and plain else None
        else:
            is_joint = given["approach"] == "joint"
            measure = "Last accuracy" if is_joint else "Average incremental accuracy"
            measured = repeats.summary(last_accuracy if is_joint else average_accuracy) if repeats else None
        setting = dataset_name(given["dataset"]) + (f", {given['lt']}, {given['tasks']} steps" if "lt" in given else "")
        cells[f"{setting}, {variant_name(given)}"] = given
        rows.append([setting, variant_name(given), measure, *_cell_texts(measured, value)])
        fields = {"setting": setting, "method": variant_name(given), "measure": measure}
        data.append(fields | _cell_fields(measured, value) | {"n": measured.n if measured else 0})
    return Table(
        **attributed(runs, "liu-text", "Liu, results given in the text"),
        **_run_notes(runs, cells),
        caption=f"Task-agnostic accuracy over all classes seen, in percent. {SPREAD} The published gains are "
        "approximate. The paper does not say which accuracy it gives for DER, iNaturalist or Joint, nor which 100 "
        "iNaturalist classes it chose, so those differences are only indicative.",
        sweep=sweep_command("liu-text"),
        labels=["Setting", "Method", "Measure"],
        groups=[("", COLUMNS)],
        rows=rows,
        data=data,
    )


def paper_tables(runs: Runs) -> list[Table]:
    """The user's tables exist with no runs at all, to show the published values."""
    tables = [
        table
        for layout in LAYOUTS
        for scale in layout.scales
        if (table := paper_table(layout, scale, runs)).has_runs or scale != DEMO
    ]
    return [table for table in (*tables, text_table(runs)) if table.has_runs or not runs.reference]
