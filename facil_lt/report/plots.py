"""From a pivot to a figure: its rows are the lines or bars, and its columns the panels."""

import functools
import itertools
import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.patches import Patch
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from facil_lt.core.errors import FacilError
from facil_lt.core.records import Number, Record
from facil_lt.core.text import printable
from facil_lt.report.canvas import GREY, LIGHT_GREY, MARKERS, STRIKING, Canvas, render, styles, task_colours
from facil_lt.report.exhibits import Picture
from facil_lt.report.labels import HEADINGS, typed
from facil_lt.report.metrics import Summary, checked, curve, heading, score, stem
from facil_lt.report.notes import MIXED_CODE, key_name, marks, notes
from facil_lt.report.pivot import Cell, Key, Pivot
from facil_lt.report.runs import OWN

MOST_BANDS, MOST_MATRIX_ROWS = 6, 200
BY_ARRIVAL = "Class, in order of arrival"
ERROR_BAR: dict[str, Any] = {"fmt": "none", "elinewidth": 0.7, "capsize": 1.5, "capthick": 0.7}


class Chart:
    """A pivot's panels, and each row's name and style."""

    def __init__(self, pivot: Pivot) -> None:
        self.selection = selection = pivot.selection
        if len(pivot.rows) > (most := 40 if selection.kind == "bars" else len(MARKERS)):
            raise FacilError(f"{len(pivot.rows)} rows are more than the {most} that can be told apart: give --methods.")
        self.marked = marks(pivot)
        mixed = {cell.row for cell in pivot.cells if cell.mixes_code}
        self.names = {row: key_name(row, self.marked) + (MIXED_CODE if row in mixed else "") for row in pivot.rows}
        runs = list({cell.row: cell.first for cell in pivot.cells}.values())
        candidates = (
            [any(map(run.is_called, selection.highlight)) for run in runs],
            [run.is_plug_in for run in runs],
            [run.source == OWN for run in runs],
        )
        standing_out = next(filter(any, candidates), candidates[0])
        self.styles = dict(zip(pivot.rows, styles(runs, standing_out), strict=True))
        panels: dict[Key, list[Cell]] = {key[: len(selection.columns)]: [] for key in pivot.columns}
        for cell in pivot.cells:
            panels[cell.column[: len(selection.columns)]].append(cell)
        self.titles, self.panels = [key_name(key, self.marked) for key in panels], list(panels.values())

    def canvas(self, titles: Sequence[str] = (), **shape: Any) -> Canvas:
        return Canvas(titles or self.titles, self.selection.width, **shape)

    def a_panel_a_cell(self, **shape: Any) -> tuple[Canvas, list[Cell]]:
        cells = list(itertools.chain(*self.panels))
        return self.canvas([key_name(cell.row + cell.column, self.marked) for cell in cells], **shape), cells

    def a_panel_a_metric(self, **shape: Any) -> tuple[Canvas, list[tuple[Axes, list[Cell], str]]]:
        metrics = self.selection.metric
        canvas = self.canvas([title for title in self.titles for _ in metrics], **shape)
        pairs = itertools.product(self.panels, metrics)
        return canvas, [(axes, *pair) for axes, pair in zip(canvas.axes, pairs, strict=True)]

    def in_order(self, drawn: dict[Key, Artist]) -> dict[str, Artist]:
        return {name: drawn[row] for row, name in self.names.items() if row in drawn}


def stacked(cell: Cell, what: str, read: Callable[[Record], Any]) -> np.ndarray:
    """One row a run."""
    rows = [read(run.record) if run.setup else None for run in cell.runs]
    if lacking := [run.name for run, row in zip(cell.runs, rows, strict=True) if row is None]:
        raise FacilError(f"{lacking[0]} has no valid {what}.")
    if len({len(row) for row in rows if row is not None}) > 1:
        raise FacilError(f"The runs beside {cell.first.name} have other tasks or classes, so {what} has no mean.")
    return np.array(rows, dtype=float)


def _axis_name(metric: str, letters: int = 27) -> str:
    return textwrap.fill(heading(metric) + (" (%)" if "acc" in metric else ""), letters)


def curves(chart: Chart) -> Canvas:
    metrics = chart.selection.metric
    canvas, panels = chart.a_panel_a_metric(sharey=len(metrics) == 1)
    lines: dict[Key, Artist] = {}
    for index, (axes, cells, metric) in enumerate(panels):
        entries: dict[str, Artist] = {}
        for cell in cells:
            rows = stacked(cell, f"{stem(metric)} after each task", functools.partial(curve, name=metric))
            seen, mean, style = np.cumsum(cell.first.record["classes_per_task"]), rows.mean(0), chart.styles[cell.row]
            if len(rows) > 1 and len(cells) <= MOST_BANDS:
                spread = rows.std(0, ddof=1)
                axes.fill_between(seen, mean - spread, mean + spread, color=style["color"], alpha=0.15, linewidth=0)
            (lines[cell.row],) = axes.plot(seen, mean, markevery=math.ceil(len(mean) / 13), **style)
            summary = cell.summary(metric)
            entries[chart.names[cell.row] + (f": {summary.text()}" if summary else "")] = lines[cell.row]
        name = _axis_name(stem(metric))
        axes.set(xlabel="Classes seen", ylabel=name if len(metrics) > 1 or not index % canvas.columns else "")
        if len(metrics) == 1:
            canvas.legend(entries, under=axes if len(panels) > 1 else None)
    if len(metrics) > 1:
        canvas.legend(chart.in_order(lines))
    return canvas


def setting(chart: Chart) -> Canvas:
    x, lines = chart.selection.x, dict[Key, Artist]()
    canvas, panels = chart.a_panel_a_metric()
    places = {c.column[-1]: c.first.values[x] for cells in chart.panels for c in cells if x in c.first.values}
    numeric = all(type(value) in (int, float) for value in places.values())
    at = {place: places[place] if numeric else index for index, place in enumerate(sorted(places))}
    for axes, cells, metric in panels:
        for row, style in chart.styles.items():
            found = [(at.get(c.column[-1]), s) for c in cells if c.row == row and (s := c.summary(metric))]
            if found and found[0][0] is None:
                # A baseline that lacks the setting is a level line.
                lines[row] = axes.axhline(found[0][1].mean, **dict[str, Any](style, marker=""))
            elif found:
                xs, ys, spreads = zip(*sorted((p, s.mean, s.deviation or np.nan) for p, s in found), strict=True)
                (lines[row],) = axes.plot(xs, ys, **style)
                if np.isfinite(spreads).any():
                    axes.errorbar(xs, ys, spreads, ecolor=style["color"], **ERROR_BAR)
        if min(at.values()) > 0 and max(at.values()) >= 30 * min(at.values()):
            axes.set_xscale("log")
        ticks = sorted(at, key=at.__getitem__)[:: math.ceil(len(at) / 8)]
        axes.set_xticks([at[p] for p in ticks], [typed(places[p]) if numeric else p.text for p in ticks])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set(xlabel=HEADINGS.get(x) or printable(x).replace("_", " ").capitalize(), ylabel=_axis_name(metric))
    canvas.legend(chart.in_order(lines))
    return canvas


def bars(chart: Chart) -> Canvas:
    """The first metric is the bar's length, and the others are written inside it."""
    (first, *others), decimals = chart.selection.metric, chart.selection.decimals
    canvas = chart.canvas(height=0.8 + 0.23 * len(chart.names), sharex=True, sharey=True)
    stressed = {row: style["color"] for row, style in chart.styles.items() if "zorder" in style}
    text: dict[str, Any] = {"textcoords": "offset points", "xytext": (3, 0), "va": "center_baseline", "size": 7}
    for axes, cells in zip(canvas.axes, chart.panels, strict=True):
        by_row = {cell.row: cell for cell in cells}
        for y, (row, style) in enumerate(chart.styles.items()):
            if row not in by_row or not (summary := by_row[row].summary(first)):
                axes.annotate("no value" if row in by_row else "not run", (0, y), color=GREY, **text)
                continue
            colour = [*stressed.values(), style["color"]][0] if row in stressed or not stressed else "#BBBBBB"
            axes.barh(y, summary.mean, 0.74, xerr=summary.deviation, color=colour, alpha=0.7, error_kw={"lw": 0.7})
            end, weight = summary.mean + (summary.deviation or 0), "bold" if row in stressed else "normal"
            axes.annotate(f"{summary.mean:.{decimals}f}", (end, y), weight=weight, **text)
            means = {heading(name, False): s.mean for name in others if (s := by_row[row].summary(name))}
            axes.annotate(", ".join(f"{m:,.{int(m < 10)}f} {name}" for name, m in means.items()), (0, y), **text)
        axes.set_yticks(range(len(chart.names)), [textwrap.fill(n, 32, max_lines=2) for n in chart.names.values()])
        axes.set(ylim=(len(chart.names) - 0.4, -0.6), xlabel=_axis_name(first, 40), xmargin=0.16)
        axes.grid(False)
    if any(name.endswith(MIXED_CODE) for name in chart.names.values()):
        canvas.figure.supxlabel(f"{MIXED_CODE} seeds from different versions of the code", x=0.01, ha="left", size=6)
    return canvas


def _commonest_first(record: Record) -> list[float]:
    classes = zip(record["images_per_class"], record["class_names"], record["per_class_accuracy"][-1], strict=True)
    return [accuracy for _, _, accuracy in sorted(classes, key=lambda each: (-each[0], each[1]))]


def classes(chart: Chart) -> Canvas:
    """Beyond 24 classes, a line is the moving mean over about a twelfth of them."""
    canvas, lines = chart.canvas(sharey=True), dict[Key, Artist]()
    for axes, cells in zip(canvas.axes, chart.panels, strict=True):
        for cell in cells:
            accuracy, style = stacked(cell, "per-class accuracy", _commonest_first).mean(0), chart.styles[cell.row]
            positions, window = np.arange(len(accuracy)) + 0.5, np.ones(1 + 2 * (len(accuracy) // 25))
            smooth = np.convolve(accuracy, window, "same") / np.convolve(np.ones(len(accuracy)), window, "same")
            if len(cells) <= 3:
                axes.plot(positions, accuracy, ".", color=style["color"], ms=2.5, mew=0, alpha=0.6)
            (lines[cell.row],) = axes.plot(positions, smooth, **dict[str, Any](style, marker=""))
        counts = np.sort(cells[0].first.record["images_per_class"])[::-1]
        sizes = axes.stairs(100 * counts / counts[0], fill=True, color=LIGHT_GREY, zorder=0)
        axes.set(xlim=(0, len(counts)), ylim=(-2, 102))
    canvas.label("Class, commonest first", "Last accuracy (%)")
    canvas.legend(chart.in_order(lines) | {"Class size, % of largest": sizes})
    return canvas


def confusion_matrix(record: Record, names: Sequence[str]) -> np.ndarray | None:
    """Each true class's share of predictions in percent, in the order of `names`. Very many classes are pooled."""
    if "confusions" not in record or set(names) != set(record["class_names"]):
        return None
    size = min(len(names), MOST_MATRIX_ROWS)
    position = {name: index * size // len(names) for index, name in enumerate(names)}
    place = np.array([position[name] for name in record["class_names"]])
    true, predicted, images = np.array(record["confusions"], dtype=int).reshape(-1, 3).T
    totals = np.bincount(place, record["test_images_per_class"], size)
    matrix = np.diag(totals - np.bincount(place[true], images, size))
    np.add.at(matrix, (place[true], place[predicted]), images)
    return 100 * matrix / totals[:, None]


def confusion(chart: Chart) -> Canvas:
    canvas, cells = chart.a_panel_a_cell(height=2.9)
    for axes, cell in zip(canvas.axes, cells, strict=True):
        names = cell.first.record.get("class_names", [])
        what = "confusions, which earlier releases did not record"
        matrix = stacked(cell, what, functools.partial(confusion_matrix, names=names)).mean(0)
        square = (0, len(names), len(names), 0)
        image = axes.imshow(matrix, "Blues", PowerNorm(0.5, 0, 100), extent=square, interpolation="none")
        for start in np.cumsum(cell.first.record["classes_per_task"])[:-1]:
            axes.plot([start, start, np.nan, 0, len(names)], [0, len(names), np.nan, start, start], ":", c=GREY, lw=0.4)
        if len(names) <= 20:
            ticks, texts = np.arange(len(names)) + 0.5, [printable(name)[:14] for name in names]
            axes.set_xticks(ticks, texts, rotation=90 if max(map(len, texts)) > 2 else 0)
            axes.set_yticks(ticks, texts)
        axes.grid(False)
    canvas.label("Predicted class, in order of arrival", "True class")
    canvas.figure.colorbar(image, ax=canvas.axes, shrink=0.7, label="% of the true class's images")
    return canvas


def compute(chart: Chart) -> Canvas:
    """Times on different hardware never share an axis."""
    metric, points = chart.selection.metric[0], dict[Key, Artist]()
    panels: dict[tuple[str, str, bool], dict[Key, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for title, cells in zip(chart.titles, chart.panels, strict=True):
        for cell, run in ((each, run) for each in cells for run in each.runs):
            if not run.setup:
                raise FacilError(f"{run.name} is a published number, which has no time.")
            panels[title, printable(run.record["hardware"]), run.record["device"] == "cpu"][cell.row].append(run.record)
    canvas = chart.canvas([", ".join(filter(None, key[:2])) for key in panels], sharey=True)
    canvas.label("", _axis_name(metric))
    for axes, ((_, _, on_cpu), by_row) in zip(canvas.axes, panels.items(), strict=True):
        for row, records in by_row.items():
            cost = Summary.of(score(record, "cpu_minutes" if on_cpu else "wall_minutes") for record in records)
            if cost and (summary := Summary.of(score(record, metric) for record in records)):
                point, style = (max(cost.mean, 1e-4), summary.mean), chart.styles[row]
                (points[row],) = axes.plot(
                    *point, **dict[str, Any](style, linestyle="", markersize=7.5 if "zorder" in style else 5.5)
                )
                if summary.deviation:
                    axes.errorbar(*point, summary.deviation, ecolor=style["color"], **ERROR_BAR)
        axes.set(
            xscale="log", xlabel=f"{'CPU core' if on_cpu else 'GPU'} minutes (log scale)", xmargin=0.1, ymargin=0.1
        )
        low, high = axes.get_xlim()
        steps = (1,) if high / low > 300 else (1, 2, 5) if high / low > 8 else (1, 1.5, 2, 3, 5, 7)
        axes.xaxis.set(major_locator=LogLocator(subs=steps), minor_locator=NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))
    canvas.legend(chart.in_order(points), handlelength=1)
    return canvas


def bars_by_task(canvas: Canvas, panels: Sequence[tuple[np.ndarray, Sequence[int]]], measure: str) -> Canvas:
    """Each panel has a value for each class, and the classes in each task."""
    colours = task_colours(max(len(sizes) for _, sizes in panels))
    for axes, (heights, sizes) in zip(canvas.axes, panels, strict=True):
        for colour, (start, end) in zip(colours, itertools.pairwise([0, *itertools.accumulate(sizes)]), strict=False):
            axes.stairs(heights[start:end], np.arange(start, end + 1), fill=True, color=colour)
            axes.axvline(start, color=GREY, linewidth=0.4, linestyle=":")
        axes.set_xlim(0, len(heights))
    canvas.label(BY_ARRIVAL, measure)
    keys = {f"Step {task}" if task else "Base task": Patch(color=colour) for task, colour in enumerate(colours)}
    canvas.legend(dict(list(keys.items())[:: math.ceil(len(keys) / 11)]), handlelength=1)
    return canvas


def class_values(chart: Chart, field: str, measure: str) -> Canvas:
    """A value for each class: the field's list or, if it has one for each task, the last."""

    def last(record: Record) -> list[float] | None:
        values = (
            checked(record.get(field), list[Number]) or (checked(record.get(field), list[list[Number]]) or [[]])[-1]
        )
        return values if len(values) == len(record["class_names"]) else None

    canvas, cells = chart.a_panel_a_cell(height=1.9)
    panels = [(stacked(cell, field, last).mean(0), cell.first.record["classes_per_task"]) for cell in cells]
    return bars_by_task(canvas, panels, measure)


def weights(chart: Chart) -> Canvas:
    """FACIL's analysis of the last layer, which shows a lean towards recent or common classes."""
    canvas = class_values(chart, "head_weight_norms", "Weight norm")
    for axes, cell in zip(canvas.axes, itertools.chain(*chart.panels), strict=True):
        if all(run.record.get("head_biases") for run in cell.runs):
            biases = stacked(cell, "head_biases", lambda record: record["head_biases"]).mean(0)
            axes.stairs(biases, color=STRIKING, linewidth=0.7, baseline=None)
            canvas.label(BY_ARRIVAL, "Weight norm; bias (line)")
    return canvas


Draw = Callable[[Chart], Canvas]
KINDS: dict[str, Draw] = {draw.__name__: draw for draw in (curves, setting, bars, classes, confusion, compute, weights)}


def make_picture(pivot: Pivot, name: str, draw: Draw | None = None, formats: Sequence[str] = ("png", "pdf")) -> Picture:
    """A title goes into the picture only if the selection has one: in a paper, the caption says it."""
    selection = pivot.selection

    def titled() -> Canvas:
        canvas = (draw or KINDS[selection.kind])(Chart(pivot))
        if selection.title:
            canvas.figure.suptitle(textwrap.fill(printable(selection.title), int(14 * canvas.width)), weight="bold")
            canvas.figure.set_figheight(canvas.figure.get_figheight() + 0.2)
        return canvas

    title = printable(selection.title) or name
    return Picture(name=name, title=title, notes=notes(pivot), files=render(titled, formats))
