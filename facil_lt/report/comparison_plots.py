"""The general comparison's figures: curves, and accuracy against compute."""

import operator
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from facil_lt.core.records import Record
from facil_lt.core.text import printable
from facil_lt.report.canvas import Canvas, Palette, draw_spread
from facil_lt.report.labels import method_name
from facil_lt.report.plots import bars_by_task, classes_seen
from facil_lt.report.protocols import Protocol, Row
from facil_lt.report.runs import Summary

MOST_LINES, MOST_BANDS, MOST_NUMBERS = 30, 8, 50
_FILLS = ("full", "none", "left", "bottom", "right", "top")
_LEGEND_LETTERS = 124
"""What fits across a figure."""
_NUMBER_ROOM = 11
"""In points, between the centres of a number and its neighbours."""


def cpu_seconds(record: Record) -> float:
    """Measured in the training phases, and estimated for the rest at the same use of the cores.

    The rest, such as extracting features, is all the work of a method that trains nothing.
    """
    cpu, wall = (sum(phase[field] for phase in record["phases"]) for field in ("cpu_seconds", "seconds"))
    return cpu + max(0, record["seconds_unshared"] - wall) * (cpu / wall if wall else record["threads"])


def _styles(rows: Sequence[Row], palette: Palette) -> list[dict[str, Any]]:
    """A method keeps its colour. Its variants differ in how the marker is filled, the longest solid, then in size."""
    earlier, styles = Counter[str](), {}
    for index, row in sorted(enumerate(rows), key=lambda item: (-item[1].repeats.settings["epochs"], item[1].label)):
        method = method_name(row.repeats.settings)
        lap, position = divmod(earlier[method], len(_FILLS))
        fill, size = _FILLS[position], 4 * 0.6**lap
        earlier[method] += 1
        variant = {"fillstyle": fill, "markerfacecoloralt": "white", "markeredgewidth": 0.8, "markersize": size}
        styles[index] = palette.line(row.repeats.settings) | variant | {"linewidth": 1.2 if fill == "full" else 0.8}
    return [styles[index] for index in range(len(rows))]


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else text[: most - 1] + "…"


def _heading(protocol: Protocol) -> str:
    return _shortened(", ".join(filter(None, [protocol.title, protocol.epochs])), 115)


def _legend_shape(labels: Sequence[str]) -> tuple[int, int]:
    """Lines and columns."""

    def lines(columns: int) -> list[list[str]]:
        return ["\n".join(column).split("\n") for column in np.array_split(np.array(labels), columns)]

    def letters(columns: int) -> int:
        return sum(max(map(len, column)) + 8 for column in lines(columns))

    columns = max([1, *(n for n in (2, 3, 4) if n <= len(labels) and letters(n) <= _LEGEND_LETTERS)])
    return max(map(len, lines(columns))), columns


def _numbered(rows: Sequence[Row]) -> list[str]:
    return [f"{number}. {_shortened(row.label, 100)}" for number, row in enumerate(rows, 1)]


def curves_plot(protocol: Protocol, palette: Palette) -> Canvas:
    rows = protocol.rows[:MOST_LINES]
    accuracy = "Class-balanced accuracy (%)" if protocol.unbalanced_test else "Accuracy (%)"
    panels: list[tuple[str, str, Callable[[Record], Any]]] = [
        ("All classes seen", accuracy, operator.itemgetter(protocol.curve_field)),
        *[("Tail classes", "Accuracy (%)", protocol.tail_curve)] * bool(protocol.tail[1].any()),
        ("Old tasks", "Forgetting (points)", operator.itemgetter("forgetting")),
    ]
    scores = (row.repeats.summary(protocol.score).mean for row in rows)
    labels = [f"{label}: {score:.2f}" for label, score in zip(_numbered(rows), scores, strict=True)]
    legend_rows, columns = _legend_shape(labels)
    few, styles = len(rows) <= MOST_BANDS, _styles(rows, palette)
    canvas = Canvas(len(panels), legend_rows, height=1.8 if few else 2.8, heading=_heading(protocol))
    for axes, (title, measure, curve) in zip(canvas.axes, panels, strict=True):
        seen = classes_seen(rows[0].repeats)
        lines = [draw_spread(axes, seen, r.repeats.stacked(curve), few, **s) for r, s in zip(rows, styles, strict=True)]
        margin = max(0.05 * (seen[-1] - seen[0]), 0.2)
        axes.set(title=title, xlabel="Classes seen", ylabel=measure, xlim=(seen[0] - margin, seen[-1] + margin))
    canvas.legend(dict(zip(labels, lines, strict=True)), columns)
    return canvas


def _compute_seconds(record: Record) -> float:
    """Never zero, since the axis is logarithmic."""
    return max(0.01, cpu_seconds(record) if record["device"] == "cpu" else record["seconds_unshared"])


def frontier(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The (cost, score) pairs that no cheaper one matches."""
    best: list[tuple[float, float]] = []
    for cost, score in sorted(points, key=lambda point: (point[0], -point[1])):
        if not best or score > best[-1][1]:
            best.append((cost, score))
    return best


def _log_axis(axes: Axes, costs: Sequence[float]) -> None:
    low, high = min(costs) / 1.25, max(costs) * 1.25
    steps = (1,) if high / low > 300 else (1, 2, 5) if high / low > 8 else (1, 1.5, 2, 3, 5, 7)
    axes.set(xscale="log", xlim=(low, high))
    axes.xaxis.set(major_locator=LogLocator(subs=steps), minor_locator=NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,g}"))


def _number_points(axes: Axes, points: dict[int, tuple[float, float]]) -> None:
    """Each number takes the nearest free spot inside the axes. In a crowd that is far off, and a line leads back."""
    axes.autoscale_view()
    points_per_pixel = 72 / axes.figure.dpi
    taken = list(axes.transData.transform(list(points.values())) * points_per_pixel)
    low, high = axes.bbox.padded(-_NUMBER_ROOM / 2 / points_per_pixel).get_points() * points_per_pixel
    turns = np.exp(2j * np.pi * (np.arange(16) + 6) / 16)
    offsets = np.outer(_NUMBER_ROOM * np.arange(1, 6, 0.5), turns).view(float).reshape(-1, 2)
    for index, (number, point) in enumerate(points.items()):
        spots, others = taken[index] + offsets, np.array([*taken[:index], *taken[index + 1 :], (-1e6, -1e6)])
        room = np.linalg.norm(spots[:, None] - others, axis=2).min(1) * ((low < spots) & (spots < high)).all(1)
        best = np.minimum(room, _NUMBER_ROOM).argmax()
        taken.append(spots[best])
        crowded = np.linalg.norm(others - taken[index], axis=1).min() < _NUMBER_ROOM or best >= len(turns)
        line = {"arrowstyle": "-", "color": "#888888", "lw": 0.4, "shrinkA": 0, "shrinkB": 0} if crowded else None
        text: dict[str, Any] = {"fontsize": 7, "ha": "center", "va": "center", "bbox": {"pad": 0, "alpha": 0}}
        axes.annotate(str(number), point, tuple(offsets[best]), textcoords="offset points", arrowprops=line, **text)


def compute_plot(protocol: Protocol, palette: Palette) -> Canvas:
    rows, two_columns = protocol.rows, textwrap.TextWrapper(_LEGEND_LETTERS // 2 - 8, break_on_hyphens=False)
    labels = list(map(two_columns.fill, _numbered(rows[:MOST_NUMBERS])))
    styles: list[dict[str, Any]] = [style | {"linestyle": "", "markersize": 6} for style in _styles(rows, palette)]
    machines: dict[tuple[str, bool], dict[int, list[Record]]] = defaultdict(lambda: defaultdict(list))
    for index, row in enumerate(rows):
        for record in row.repeats.records:
            machines[record["hardware"], record["device"] == "cpu"][index].append(record)

    legend_rows, columns = _legend_shape(labels)
    height = 2.5 if len(rows) <= MOST_BANDS else 3.5
    canvas = Canvas(len(machines), legend_rows, height=height, width=7.0, heading=_heading(protocol))
    kind = "class-balanced" if protocol.unbalanced_test else "incremental"
    canvas.label("", f"Average {kind} accuracy (%)")
    for axes, ((hardware, on_cpu), by_row) in zip(canvas.axes, sorted(machines.items()), strict=True):
        costs = {index: float(np.mean(list(map(_compute_seconds, records)))) for index, records in by_row.items()}
        unit, seconds = ("minutes", 60) if max(costs.values()) > 300 else ("seconds", 1)
        points = {}
        for index, records in by_row.items():
            score = Summary.of(list(map(protocol.score, records)))
            point = points[index + 1] = (costs[index] / seconds, score.mean)
            axes.plot(*point, zorder=3, **styles[index])
            if score.deviation:
                bar = {"ecolor": styles[index]["color"], "elinewidth": 0.7, "alpha": 0.5}
                axes.errorbar(*point, score.deviation, fmt="none", **bar)
        axes.plot(*zip(*frontier(list(points.values())), strict=True), drawstyle="steps-post", color="#BBBBBB", lw=0.8)
        axes.set_title(_shortened(printable(hardware), 36))
        axes.set_xlabel(f"CPU core-{unit} (log scale)" if on_cpu else f"GPU {unit} (log scale)")
        axes.margins(y=0.1)
        _log_axis(axes, [cost for cost, _ in points.values()])
        _number_points(axes, {number: point for number, point in points.items() if number <= MOST_NUMBERS})
    if len(machines) > 1:
        canvas.same_y()
    keys = {label: Line2D([], [], **style) for label, style in zip(labels, styles, strict=False)}
    canvas.legend(keys, columns, handlelength=1)
    return canvas


def last_layer_plot(rows: Sequence[Row]) -> Canvas:
    """FACIL's analysis of the head, which shows a bias towards recent or common classes."""
    records = [row.repeats.first for row in rows]
    canvas = Canvas(len(rows), height=1.3)
    for axes, row, record in zip(canvas.axes, rows, records, strict=True):
        bars_by_task(axes, np.array(record["head_weight_norms"]), record["classes_per_task"])
        if biases := record.get("head_biases"):
            axes.stairs(biases, color="#D55E00", linewidth=0.7, baseline=None)
        axes.set_title(_shortened(row.label, 32))
    with_bias = any(record.get("head_biases") for record in records)
    canvas.label("Class, in order of arrival", "Weight norm" + "; bias (line)" * with_bias)
    return canvas
