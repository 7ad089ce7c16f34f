"""How each kind of figure in the papers is drawn from its panels of runs."""

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from facil_lt.core.records import Record
from facil_lt.report.canvas import CATEGORIES, GREY, LIGHT_GREY, Canvas, Palette, draw_spread, task_colours
from facil_lt.report.labels import method_name
from facil_lt.report.runs import Repeats, Summary

ACCURACY = "Accuracy (%)"
_AVERAGES = {"accuracy": "avg_inc_acc", "ncm_accuracy": "avg_inc_acc_ncm"}
NEAREST_MEAN_APPROACHES = ("lucir", "podnet")


@dataclass(frozen=True)
class Panel:
    title: str
    experiments: list[Repeats]

    def by_method(self) -> dict[str, list[Repeats]]:
        methods: dict[str, list[Repeats]] = {}
        for repeats in self.experiments:
            methods.setdefault(method_name(repeats.settings), []).append(repeats)
        return methods


def task_keys(tasks: int) -> dict[str, Patch]:
    return {f"Step {task}" if task else "Base task": Patch(color=c) for task, c in enumerate(task_colours(tasks))}


def classes_seen(repeats: Repeats) -> list[int]:
    return list(itertools.accumulate(repeats.first["classes_per_task"]))


def _titled(canvas: Canvas, panels: Sequence[Panel]) -> list[tuple[Axes, Panel]]:
    for axes, panel in zip(canvas.axes, panels, strict=True):
        axes.set_title(panel.title)
    return list(zip(canvas.axes, panels, strict=True))


def _curve_legends(panels: Sequence[Panel], entries: Callable[[Panel], int]) -> tuple[Canvas, int]:
    """A canvas with room for each panel's own legend, and that legend's columns."""
    columns = 1 if len(panels) in (3, 5, 6) else 2
    return Canvas(len(panels), math.ceil(max(map(entries, panels)) / columns), own_legends=True), columns


def accuracy_curves(panels: Sequence[Panel], palette: Palette, nearest_mean: bool = False) -> Canvas:
    def read_outs(panel: Panel) -> list[tuple[Repeats, str]]:
        return [
            (repeats, field)
            for repeats in panel.experiments
            for field in _AVERAGES
            if field == "accuracy" or (nearest_mean and repeats.settings["approach"] in NEAREST_MEAN_APPROACHES)
        ]

    canvas, columns = _curve_legends(panels, lambda panel: len(read_outs(panel)))
    for axes, panel in _titled(canvas, panels):
        lines = {}
        for repeats, field in read_outs(panel):
            style, name = palette.line(repeats.settings), method_name(repeats.settings)
            if field == "ncm_accuracy":
                style, name = style | {"linestyle": ":", "markerfacecolor": "white"}, f"{name}, NCM"
            curves = repeats.stacked(operator.itemgetter(field))
            average = repeats.summary(operator.itemgetter(_AVERAGES[field])).mean
            lines[f"{name} ({average:.2f})"] = draw_spread(axes, classes_seen(repeats), curves, **style)
        canvas.legend(lines, columns, under=axes)
    canvas.label("Classes seen", ACCURACY)
    canvas.same_y()
    return canvas


def class_order_curves(panels: Sequence[Panel], palette: Palette) -> Canvas:
    canvas = Canvas(len(panels), max(len(panel.by_method()) for panel in panels), own_legends=True)
    for axes, panel in _titled(canvas, panels):
        lines = {}
        for name, experiments in panel.by_method().items():
            orders = [repeats for repeats in experiments if repeats.data == experiments[0].data]
            curves = np.array([repeats.stacked(operator.itemgetter("accuracy")).mean(0) for repeats in orders])
            style, seen = palette.line(orders[0].settings), classes_seen(orders[0])
            if len(orders) > 1:
                bars = {"ecolor": style["color"], "elinewidth": 0.7, "capsize": 1.5, "capthick": 0.7}
                axes.errorbar(seen, curves.mean(0), curves.std(0, ddof=1), fmt="none", **bars)
            label = f"{name} ({Summary.of(curves.mean(1).tolist()).text()}, n = {len(orders)})"
            (lines[label],) = axes.plot(seen, curves.mean(0), **style)
        canvas.legend(lines, 1, under=axes)
    canvas.label("Classes seen", ACCURACY)
    canvas.same_y()
    return canvas


def exemplar_lines(panels: Sequence[Panel], palette: Palette) -> Canvas:
    methods = len({name for panel in panels for name in panel.by_method()})
    columns = 6 if len(panels) > 1 else 2
    canvas, lines = Canvas(len(panels), math.ceil(methods / columns)), {}
    for axes, panel in _titled(canvas, panels):
        for name, experiments in panel.by_method().items():
            counts = [repeats.settings["exemplars"] for repeats in experiments]
            scores, style = [repeats.summary() for repeats in experiments], palette.line(experiments[0].settings)
            means, spreads = [score.mean for score in scores], [score.deviation or np.nan for score in scores]
            if any(score.n > 1 for score in scores):
                axes.errorbar(counts, means, spreads, fmt="none", ecolor=style["color"], elinewidth=0.7, capsize=1.5)
            (lines[name],) = axes.plot(counts, means, **style)
        axes.set_xticks(sorted({repeats.settings["exemplars"] for repeats in panel.experiments}))
    canvas.label("Exemplars per class", "Average accuracy (%)")
    canvas.legend(lines, columns)
    return canvas


def bars_by_task(axes: Axes, heights: np.ndarray, classes_per_task: Sequence[int], tasks: int = 0) -> None:
    """One bar a class. Lines part the tasks too, so that they do not rest on colour alone.

    Panels that share a legend give the `tasks` that it lists.
    """
    colours = task_colours(tasks or len(classes_per_task))
    for task, (start, end) in enumerate(itertools.pairwise([0, *itertools.accumulate(classes_per_task)])):
        axes.stairs(heights[start:end], np.arange(start, end + 1), fill=True, color=colours[task])
        if task:
            axes.axvline(start, color=GREY, linewidth=0.4, linestyle=":")
    axes.set_xlim(0, len(heights))


def lws_multipliers(panels: Sequence[Panel], palette: Palette) -> Canvas:
    tasks = max(len(panel.experiments[0].first["classes_per_task"]) for panel in panels)
    columns = tasks if len(panels) > 1 else 3
    canvas = Canvas(len(panels), math.ceil(tasks / columns))
    for axes, panel in _titled(canvas, panels):
        (repeats,) = panel.experiments
        multipliers = repeats.stacked(lambda record: record["lws_multipliers"][-1]).mean(0)
        bars_by_task(axes, multipliers, repeats.first["classes_per_task"], tasks)
    canvas.label("Class, in order of arrival", "LWS multiplier")
    canvas.legend(task_keys(tasks), columns, handlelength=1)
    return canvas


def _moving_mean(values: np.ndarray, window: int) -> np.ndarray:
    kernel = np.ones(window)
    return np.convolve(values, kernel, "same") / np.convolve(np.ones(len(values)), kernel, "same")


def per_class_accuracy(panels: Sequence[Panel], palette: Palette) -> Canvas:
    canvas = Canvas(len(panels), 3, own_legends=True)
    for axes, panel in _titled(canvas, panels):
        counts = np.array(panel.experiments[0].first["images_per_class"])
        positions, window = np.arange(len(counts)) + 0.5, 1 + 2 * (len(counts) // 25)
        sizes = axes.stairs(100 * counts / counts.max(), fill=True, color=LIGHT_GREY)
        entries: dict[str, Artist] = {}
        for repeats in panel.experiments:
            style = palette.line(repeats.settings)
            accuracy = repeats.stacked(lambda record: record["per_class_accuracy"][-1]).mean(0)
            axes.plot(positions, accuracy, ".", color=style["color"], markersize=2.5, markeredgewidth=0, alpha=0.6)
            (line,) = axes.plot(positions, _moving_mean(accuracy, window), **style)
            line.set_marker("")
            entries[f"{method_name(repeats.settings)} ({accuracy.mean():.2f})"] = line
        axes.set(xlim=(0, len(counts)), ylim=(-2, 102))
        canvas.legend(entries | {f"Images, % of {counts.max():,}": sizes}, 1, under=axes)
    canvas.label("Class, commonest first", "Last accuracy (%)")
    return canvas


def _base_accuracy(repeats: Repeats) -> np.ndarray:
    return repeats.stacked(lambda record: record["per_class_accuracy"][0])


def _halves(scores: np.ndarray) -> list[np.ndarray]:
    """The positions of the higher half and of the lower half."""
    return np.array_split(np.argsort(-scores, kind="stable"), 2)


def long_and_tail(panel: Panel) -> dict[str, np.ndarray]:
    record = panel.experiments[0].first
    counts = np.array(record["images_per_class"][: record["classes_per_task"][0]])
    return dict(zip(("Long", "Tail", "All"), [*_halves(counts), np.arange(len(counts))], strict=True))


def clear_and_confusing(panel: Panel) -> dict[str, np.ndarray]:
    # Ranked by one method alone, its unlucky classes would fall in the confusing half and flatter the others.
    accuracy = np.mean([_base_accuracy(repeats).mean(0) for repeats in panel.experiments], axis=0)
    return dict(zip(("Clear", "Confusing"), _halves(accuracy), strict=True))


def class_group_bars(
    panels: Sequence[Panel], palette: Palette, groups_of: Callable[[Panel], dict[str, np.ndarray]]
) -> Canvas:
    canvas, entries = Canvas(len(panels), 1), {}
    for axes, panel in _titled(canvas, panels):
        groups, width = groups_of(panel), 0.84 / len(panel.experiments)
        for index, repeats in enumerate(panel.experiments):
            scores = [Summary.of(_base_accuracy(repeats)[:, chosen].mean(1).tolist()) for chosen in groups.values()]
            positions = np.arange(len(groups)) + (index + 0.5) * width - 0.42
            bars = axes.bar(
                positions,
                [score.mean for score in scores],
                width * 0.92,
                yerr=[score.deviation or 0 for score in scores] if scores[0].n > 1 else None,
                color=palette.line(repeats.settings)["color"],
                error_kw={"elinewidth": 0.7, "ecolor": GREY},
            )
            axes.bar_label(
                bars, [f"{score.mean:.1f}".replace("100.0", "100") for score in scores], fontsize=6, padding=1
            )
            entries[method_name(repeats.settings)] = bars[0]
        axes.set_xticks(range(len(groups)), groups)
        axes.set_ylim(0, 1.06 * axes.get_ylim()[1])
    canvas.label("Base classes", "Base-task accuracy (%)")
    canvas.same_y()
    canvas.legend(entries, 3, handlelength=1)
    return canvas


def voronoi_edges(sites: np.ndarray, reach: float) -> list[np.ndarray]:
    """For each pair, the part of its bisector that is nearer to no other site, within `reach` of its midpoint."""
    edges = []
    for first, second in itertools.combinations(range(len(sites)), 2):
        site, apart = sites[first], sites[second] - sites[first]
        if not apart.any():
            continue
        middle, along = site + apart / 2, np.array([-apart[1], apart[0]]) / np.linalg.norm(apart)
        others = np.delete(sites, [first, second], axis=0)
        # The point middle + t * along is nearer to `site` than to another while t * slope <= room.
        slope, room = (others - site) @ along, ((others - site) * ((others + site) / 2 - middle)).sum(1)
        low = max([-reach, *(room[slope < 0] / slope[slope < 0])])
        high = min([reach, *(room[slope > 0] / slope[slope > 0])])
        if low < high and (room[slope == 0] >= 0).all():
            edges.append(middle + np.outer([low, high], along))
    return edges


def _new_class_accuracy(record: Record, field: str) -> float:
    return float(np.mean(record[field][1][record["classes_per_task"][0] :]))


def voronoi(panels: Sequence[Panel], palette: Palette) -> Canvas:
    canvas = Canvas(len(panels), 2, height=2.6)
    looks: dict[str, tuple[dict[str, Any], dict[str, Any]]] = {
        "before": ({"marker": "X", "s": 34}, {"color": "#888888", "linestyle": "--", "linewidth": 0.8}),
        "after": ({"marker": "*", "s": 85}, {"color": "black", "linewidth": 0.8}),
    }
    for axes, panel in zip(canvas.axes, panels, strict=True):
        record = panel.experiments[0].first
        plane = record["projection"]
        colours = dict(zip(plane["classes"], itertools.cycle(CATEGORIES)))
        x, y = np.transpose(plane["features"])
        axes.scatter(x, y, s=6, c=[colours[c] for c in plane["labels"]], alpha=0.55, lw=0)
        for when, (points, lines) in looks.items():
            sites = np.array(plane[f"classifiers_{when}"], dtype=float)
            axes.scatter(
                sites[:, 0], sites[:, 1], c=list(colours.values()), edgecolors="black", lw=0.5, zorder=3, **points
            )
            axes.add_collection(LineCollection(voronoi_edges(sites, reach=10), **lines), autolim=False)
        before, after = (_new_class_accuracy(record, f"per_class_accuracy{end}") for end in ("_before_stage2", ""))
        axes.set_title(f"{panel.title}: new classes {before:.1f}% → {after:.1f}%")
        axes.set_aspect("equal", adjustable="datalim")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.grid(False)
    canvas.label("2-D projection: first principal axis", "Second principal axis")
    entries = {}
    for when, (points, lines) in looks.items():
        entries[f"Classifier {when}"] = Line2D(
            [], [], ls="", marker=points["marker"], ms=6, color="white", mec="black", mew=0.5
        )
        entries[f"Boundary {when} alignment"] = Line2D([], [], **lines)
    canvas.legend(entries, 2)
    return canvas
