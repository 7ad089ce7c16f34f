"""The kinds of figure that only the papers have."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from facil_lt.config.setup import resolve
from facil_lt.core.errors import FacilError
from facil_lt.data.dataset import Dataset, Split
from facil_lt.data.scenario import Scenario, build_scenario
from facil_lt.papers.grids import CIFAR, RHOS, SCENARIOS
from facil_lt.report.canvas import CATEGORIES, GREY, Canvas, render
from facil_lt.report.exhibits import Picture
from facil_lt.report.metrics import BY_IMAGE, BY_TASK
from facil_lt.report.pivot import Cell, Key, mean_gap
from facil_lt.report.plots import Chart, Draw, bars_by_task, class_values, stacked

TOLERANCE = 1.5
"""A cell counts as reproduced within this many points."""
CLASSES, IMAGES_A_CLASS = 100, 500
Groups = dict[str, np.ndarray]


def cifar_scenario(lt: str, rho: float = RHOS[0]) -> Scenario:
    """Class sizes depend on the labels alone, so no image is needed."""
    labels_only = Split(np.empty(0), np.repeat(np.arange(CLASSES), IMAGES_A_CLASS))
    dataset = Dataset(list(map(str, range(CLASSES))), labels_only, labels_only, "")
    return build_scenario(dataset, resolve(CIFAR.runs(lt=lt, rho=rho)[0]))


def scenarios() -> Canvas:
    built = {lt: cifar_scenario(lt) for lt in SCENARIOS}
    canvas = Canvas([f"{lt.capitalize()}: {sum(each.images_per_class):,} images" for lt, each in built.items()])
    panels = [(np.array(each.images_per_class), each.classes_per_task) for each in built.values()]
    return bars_by_task(canvas, panels, "Training images")


def ratios() -> Canvas:
    canvas, lines = Canvas([""]), dict[str, Artist]()
    for rho, colour, dashes in zip((1.0, *RHOS[::-1]), CATEGORIES, ("-", "--", "-.", ":"), strict=False):
        counts = cifar_scenario("ordered", rho).images_per_class
        (lines[f"ρ = {rho:g} ({sum(counts):,} images)"],) = canvas.axes[0].plot(counts, color=colour, ls=dashes, lw=1.5)
    canvas.label("Class, commonest first", "Training images")
    canvas.legend(lines)
    return canvas


def distributions() -> Iterator[Picture]:
    """Liu's Figures 1 and 2 follow from the settings, so they need no run."""
    note = "Training images of each class before the hold-out, computed from the settings."
    for number, title, draw in ((1, "the three scenarios at ρ = 0.01", scenarios), (2, "imbalance ratios", ratios)):
        title = f"Liu, Figure {number}: {title}, CIFAR-100"
        yield Picture(name=f"liu-fig{number}-cifar100", title=title, notes=[note], files=render(draw))


def _base_accuracy(cell: Cell) -> np.ndarray:
    return stacked(cell, "per-class accuracy", lambda record: record["per_class_accuracy"][0])


def _halves(scores: np.ndarray) -> list[np.ndarray]:
    """The positions of the higher half and of the lower half."""
    return np.array_split(np.argsort(-scores, kind="stable"), 2)


def long_and_tail(cells: Sequence[Cell]) -> Groups:
    record = cells[0].first.record
    counts = np.array(record["images_per_class"][: record["classes_per_task"][0]])
    return dict(zip(("Long", "Tail", "All"), [*_halves(counts), np.arange(len(counts))], strict=True))


def clear_and_confusing(cells: Sequence[Cell]) -> Groups:
    # Ranked by one method alone, its unlucky classes would fall in the confusing half and flatter the others.
    accuracy = np.mean([_base_accuracy(cell).mean(0) for cell in cells], axis=0)
    return dict(zip(("Clear", "Confusing"), _halves(accuracy), strict=True))


def class_groups(chart: Chart, groups_of: Callable[[Sequence[Cell]], Groups]) -> Canvas:
    canvas, drawn = chart.canvas(sharey=True), dict[Key, Artist]()
    for axes, cells in zip(canvas.axes, chart.panels, strict=True):
        groups, width = groups_of(cells), 0.84 / len(cells)
        for index, cell in enumerate(cells):
            scores = np.array([_base_accuracy(cell)[:, chosen].mean(1) for chosen in groups.values()])
            spread = scores.std(1, ddof=1) if len(cell.runs) > 1 else None
            positions, colour = np.arange(len(groups)) + (index + 0.5) * width - 0.42, chart.styles[cell.row]["color"]
            bars = axes.bar(positions, scores.mean(1), width * 0.92, yerr=spread, color=colour, error_kw={"lw": 0.7})
            axes.bar_label(bars, fmt="%.1f", fontsize=6, padding=1)
            drawn[cell.row] = bars[0]
        axes.set_xticks(range(len(groups)), groups)
        axes.margins(y=0.1)
    canvas.label("Base classes", "Base-task accuracy (%)")
    canvas.legend(chart.in_order(drawn), handlelength=1)
    return canvas


def voronoi(chart: Chart) -> Canvas:
    canvas, cells = chart.a_panel_a_cell(height=3.2)
    looks = {"before": ("X", 34, "#AAAAAA"), "after": ("*", 85, "black")}
    for axes, cell in zip(canvas.axes, cells, strict=True):
        record = cell.first.record
        if not (
            (plane := record.get("projection")) and plane["labels"] and "per_class_accuracy_before_stage2" in record
        ):
            raise FacilError(f"{cell.first.name} has no projection.")
        colours = dict(zip(plane["classes"], itertools.cycle(CATEGORIES)))
        x, y = np.transpose(plane["features"])
        axes.scatter(x, y, s=6, c=[colours[c] for c in plane["labels"]], alpha=0.55, lw=0)
        points = np.array([*plane["features"], *plane["classifiers_before"], *plane["classifiers_after"]])
        x, y = np.meshgrid(*np.linspace(points.min(0) - 0.05, points.max(0) + 0.05, 60).T)
        for when, (marker, size, colour) in looks.items():
            sites = np.array(plane[f"classifiers_{when}"], dtype=float)
            axes.scatter(
                sites[:, 0], sites[:, 1], size, list(colours.values()), marker=marker, ec="black", lw=0.5, zorder=3
            )
            squared = (x[..., None] - sites[:, 0]) ** 2 + (y[..., None] - sites[:, 1]) ** 2
            for site in range(len(sites) if len(sites) > 1 else 0):
                lead = np.delete(squared, site, axis=2).min(2) - squared[..., site]
                axes.contour(x, y, lead, [0], colors=colour, linewidths=0.7)
        base = record["classes_per_task"][0]
        before, after = (np.mean(record[f"per_class_accuracy{end}"][1][base:]) for end in ("_before_stage2", ""))
        axes.set_title(f"{axes.get_title()}\nnew classes {before:.1f}% → {after:.1f}%")
        axes.set_aspect("equal")
        axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.grid(False)
    canvas.label("2-D projection: first principal axis", "Second principal axis")
    key: dict[str, Any] = {"ms": 6, "mfc": "white", "mec": "black", "mew": 0.5, "lw": 0.7}
    canvas.legend(
        {f"{w.capitalize()} alignment": Line2D([], [], marker=m, c=c, **key) for w, (m, _, c) in looks.items()}
    )
    return canvas


def against_published(chart: Chart) -> Canvas:
    cells, drawn = list(itertools.chain(*chart.panels)), dict[Key, Artist]()
    canvas = Canvas([f"Mean absolute gap by task: {mean_gap(cells, BY_TASK):.2f} (n = {len(cells)})"], height=3.3)
    (axes,) = canvas.axes
    for cell in cells:
        x, style = (
            cell.first.published or 0,
            dict[str, Any](chart.styles[cell.row], linestyle="", markersize=5, zorder=3),
        )
        task, image = (x + (cell.gap(metric) or 0) for metric in (BY_TASK, BY_IMAGE))
        axes.plot([x, x], [task, image], color="#BBBBBB", linewidth=0.5)
        (beside,) = axes.plot(x, image, "_", color=GREY, markersize=4, markeredgewidth=0.8)
        (drawn[cell.row],) = axes.plot(x, task, **style)
    ends = np.array([min(axes.dataLim.extents) - 2, max(axes.dataLim.extents) + 2])
    band = axes.fill_between(ends, ends - TOLERANCE, ends + TOLERANCE, color="#E9EEF2", linewidth=0, zorder=0)
    axes.plot(ends, ends, color=GREY, linewidth=0.6)
    axes.set(xlim=ends, ylim=ends, aspect="equal")
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.grid(False)
    canvas.label("Published average accuracy (%)", "Measured, by task (%)")
    canvas.legend(chart.in_order(drawn) | {"By image": beside, f"Within {TOLERANCE}": band}, handlelength=1)
    return canvas


DRAWINGS: dict[str, Draw] = {
    "multipliers": functools.partial(class_values, field="lws_multipliers", measure="LWS multiplier"),
    "long_and_tail": functools.partial(class_groups, groups_of=long_and_tail),
    "clear_and_confusing": functools.partial(class_groups, groups_of=clear_and_confusing),
    "voronoi": voronoi,
}
