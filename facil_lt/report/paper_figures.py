"""The papers' figures: which runs each one shows, and what it says of them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from facil_lt.core.text import plural
from facil_lt.papers import grids, published
from facil_lt.papers.grids import CIFAR, DEMO, IMAGENET, Design, Given, Scale
from facil_lt.report import plots
from facil_lt.report.canvas import Canvas, Palette, render
from facil_lt.report.exhibits import Exhibit, Picture, attributed
from facil_lt.report.labels import dataset_name, place_name, sweep_command, train_command
from facil_lt.report.plots import Panel
from facil_lt.report.runs import Runs

_CURVES = "Task-agnostic accuracy over all classes seen; the average incremental accuracy is in parentheses."
_BANDS = "A band is one standard deviation over seeds."
_BARS = "An error bar is one standard deviation over seeds."


@dataclass(frozen=True)
class Layout:
    grid: str
    """Also the name of its files."""
    title: str
    design: Design
    scales: Sequence[Scale]
    panels: Sequence[str]
    draw: Callable[[Sequence[Panel], Palette], Canvas]
    caption: str
    varies: str | None = None
    """The setting that the figure is about: a panel needs two values of it."""


def _published_alignment() -> str:
    values = [row for row in published.rows() if row["metric"] == "task1_new_class_acc"]
    pairs = zip(values[::2], values[1::2], strict=True)
    return " and ".join(f"{before['value']} to {after['value']} at {after['tasks']} steps" for before, after in pairs)


_FIGURE_4 = Layout(
    "liu-fig4",
    "Liu, Figure 4: conventional methods in the three scenarios",
    grids.liu_curves,
    (CIFAR, DEMO),
    ("lt", "tasks"),
    functools.partial(plots.accuracy_curves, nearest_mean=True),
    f"{_CURVES} NCM reads the same network out by the nearest class mean. Joint trains on every image so far. {_BANDS}",
)
_FIGURE_6 = Layout(
    "liu-fig6",
    "Liu, Figure 6: imbalance ratios",
    grids.liu_rho,
    (CIFAR, DEMO),
    ("lt", "rho"),
    plots.accuracy_curves,
    f"{_CURVES} A smaller ρ is a longer tail. {_BANDS}",
)
LAYOUTS = (
    _FIGURE_4,
    replace(_FIGURE_4, grid="liu-fig5", title=_FIGURE_4.title.replace("4", "5"), scales=(IMAGENET,)),
    _FIGURE_6,
    Layout(
        "liu-fig7",
        "Liu, Figure 7: exemplars per class",
        grids.liu_exemplars,
        (CIFAR, DEMO),
        ["lt"],
        plots.exemplar_lines,
        f"Average incremental accuracy as the memory grows. Each panel has its own scale. {_BARS}",
        varies="exemplars",
    ),
    Layout(
        "liu-fig8",
        "Liu, Figure 8: the LWS multipliers",
        grids.liu_multipliers,
        (CIFAR, IMAGENET, DEMO),
        ("lt", "tasks"),
        plots.lws_multipliers,
        "The multiplier on each class's logit after the last task of LUCIR+LWS, as a mean over seeds.",
    ),
    Layout(
        "liu-fig9",
        "Liu, Figure 9: accuracy of each class",
        grids.liu_per_class,
        (CIFAR, DEMO),
        ["approach"],
        plots.per_class_accuracy,
        "Accuracy after the last task of the ordered scenario, over the class sizes in grey. A dot is one class, as "
        "a mean over seeds; a line is the moving mean of 9 classes (of 1 on digits). The mean over all classes is "
        "in parentheses.",
    ),
    Layout(
        "liu-fig10",
        "Liu, Figure 10: class orders",
        grids.liu_class_orders,
        (CIFAR, DEMO),
        ("lt", "tasks"),
        plots.class_order_curves,
        f"{_CURVES} Lines and error bars are the mean and the standard deviation over n class orders; seeds are "
        "averaged within an order first.",
        varies="order_seed",
    ),
    replace(_FIGURE_6, grid="liu-fig11", title=_FIGURE_6.title.replace("6", "11"), scales=(IMAGENET,)),
    Layout(
        "kalla-fig1",
        "Kalla, Figure 1: long, tail and all classes",
        grids.second_stages,
        (CIFAR, DEMO),
        ["lt"],
        functools.partial(plots.class_group_bars, groups_of=plots.long_and_tail),
        "The long classes are the half of the base classes with the most images, and the tail classes the other "
        f"half. {_BARS}",
    ),
    Layout(
        "kalla-fig4",
        "Kalla, Figure 4: class boundaries before and after alignment",
        grids.kalla_voronoi,
        (CIFAR, DEMO),
        ["tasks"],
        plots.voronoi,
        "The classes of the first step of shuffled LUCIR+GVAlign, from the lowest seed. Dots are test images, "
        "coloured by class. This is a 2-D projection on the features' two principal axes: the Voronoi boundaries "
        "are those of the projected classifiers, not the network's decision boundaries. The accuracies in the "
        "titles, before and after alignment, are measured in the full space. Published, presumably for CIFAR-100: "
        f"{_published_alignment()}.",
    ),
    Layout(
        "kalla-fig5",
        "Kalla, Figure 5: exemplars per class",
        grids.kalla_exemplars,
        (CIFAR, DEMO),
        ["lt"],
        plots.exemplar_lines,
        f"Average incremental accuracy as the memory grows. Each panel has its own scale. {_BARS}",
        varies="exemplars",
    ),
    Layout(
        "kalla-fig6",
        "Kalla, Figure 6: clear and confusing classes",
        grids.kalla_confusion,
        (CIFAR, DEMO),
        ["lt"],
        functools.partial(plots.class_group_bars, groups_of=plots.clear_and_confusing),
        "The base classes are halved by their accuracy, averaged over the methods shown so that the split favours "
        "none. The paper has the conventional scenario only; under a long tail, the confusing classes are largely "
        f"the rare ones. {_BARS}",
    ),
)


def panels_of(layout: Layout, scale: Scale, runs: Runs) -> list[Panel]:
    """The panels that have enough runs to show something."""
    panels: dict[str, Panel] = {}
    for given in layout.design(scale):
        title = place_name(given, layout.panels)
        panel = panels.setdefault(title, Panel(title, []))
        # A panel compares methods, so all its runs have the same images.
        shown = [r for r in runs.matching(given) if not panel.experiments or r.data == panel.experiments[0].data]
        panel.experiments.extend(shown[:1])

    def values(panel: Panel) -> int:
        return len({repeats.settings[layout.varies] for repeats in panel.experiments}) if layout.varies else 2

    return [panel for panel in panels.values() if panel.experiments and values(panel) > 1]


def _other_schedule(layout: Layout, scale: Scale, runs: Runs) -> Scale | None:
    """The length of training, if any, at which there are runs that the paper's schedule lacks."""
    lacking = [runs.find(given) is None for given in layout.design(scale)]
    lengths = {r.settings["epochs"] for r in runs.experiments if r.settings["dataset"] == scale.dataset}

    def fills_a_gap(other: Scale) -> bool:
        return any(gap and runs.find(given) for gap, given in zip(lacking, layout.design(other), strict=True))

    def shown(other: Scale) -> int:
        return sum(len(panel.experiments) for panel in panels_of(layout, other, runs))

    others = [replace(scale, common={"epochs": epochs}) for epochs in sorted(lengths, reverse=True)]
    return max(filter(fills_a_gap, others), key=shown, default=None)


def _missing(layout: Layout, scale: Scale, runs: Runs) -> list[tuple[str, str]]:
    def place(given: Given) -> str:
        return place_name(given, dict.fromkeys([*(axis for axis in layout.panels if axis != "approach"), "method"]))

    return [(place(given), train_command(given)) for given in layout.design(scale) if not runs.find(given)]


def _picture(layout: Layout, scale: Scale, runs: Runs, palette: Palette) -> Picture | None:
    if not (panels := panels_of(layout, scale, runs)):
        return None
    name, title = f"{layout.grid}-{scale.dataset}", f"{layout.title}, {dataset_name(scale.dataset)}"
    experiments = [repeats for panel in panels for repeats in panel.experiments]
    seeds = sorted({len(repeats.by_seed) for repeats in experiments})
    notes = [f"{f'{seeds[0]} to ' * (len(seeds) > 1)}{plural(seeds[-1], 'seed')} of each method."]
    sweep = sweep_command("demo" if scale == DEMO else layout.grid)
    if scale != DEMO and (epochs := scale.common.get("epochs")):
        length = plural(epochs, "epoch")
        name, title, sweep = f"{name}-{epochs}ep", f"{title}, at {length}", ""
        notes.append(f"Every method trained for {length} a task, which is not the paper's schedule.")
        panels = [replace(panel, title=f"{panel.title}, {length}") for panel in panels]
    elif len(lengths := {repeats.settings["epochs"] for repeats in experiments}) > 1:
        notes.append(
            f"As in the paper, GVAlign trained for {max(lengths)} epochs a task and the rest for {min(lengths)}."
        )
    return Picture(
        **attributed(runs, name, title),
        **render(lambda: layout.draw(panels, palette)),
        caption=layout.caption,
        notes=notes,
        sweep=sweep,
        missing=_missing(layout, scale, runs),
    )


def paper_figures(sources: Sequence[Runs], palette: Palette) -> Iterator[Exhibit]:
    """Each figure from the user's runs, which come first, and from the reference runs; or that it was not run."""
    for layout in LAYOUTS:
        for scale in layout.scales:
            usual = [_picture(layout, scale, runs, palette) for runs in sources]
            yield from filter(None, usual)
            if scale == DEMO:
                continue
            others = [(_other_schedule(layout, scale, runs), runs) for runs in sources]
            yield from filter(None, [_picture(layout, other, runs, palette) for other, runs in others if other])
            if not any(usual):
                yield Exhibit(
                    name=f"{layout.grid}-{scale.dataset}",
                    title=f"{layout.title}, {dataset_name(scale.dataset)}",
                    sweep=sweep_command(layout.grid),
                    missing=_missing(layout, scale, sources[0]),
                )
