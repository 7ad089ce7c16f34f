"""The papers' tables and figures: which runs each one shows, how it arranges them, and what it says of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from facil_lt.papers import grids, published
from facil_lt.papers.grids import CIFAR, DEMO, IMAGENET, SHORT, Design, Scale

_BY_TASK = ("avg_inc_acc_task_mean",)
_LONGER = "On CIFAR-100, GVAlign and mixup train for 500 epochs a task and the other rows for 160."
_CURVES = "Accuracy over all classes seen, with its average in the legend."
_EVERYWHERE = (CIFAR, IMAGENET, DEMO)


@dataclass(frozen=True)
class Layout:
    name: str
    """Of its files, and of the grid that has its runs."""
    title: str
    design: Design
    scales: Sequence[Scale] = (CIFAR, DEMO)
    caption: str = ""
    selection: dict[str, Any] = field(default_factory=dict)
    """As in a saved selection. A table has scenario and steps across unless this says otherwise."""
    source: tuple[str, str] | None = None
    """The paper and the table that hold its published values."""
    grid: str = ""
    """If not its name."""
    drawing: str = ""
    """A figure of the papers' own, in place of the selection's kind."""
    nearest_mean: Sequence[str] = ()
    """The methods that are also read out by their nearest class mean."""


def _table(name: str, title: str, design: Design, scales: Sequence[Scale], caption: str = "", **more: Any) -> Layout:
    paper, _, number = name.partition("-table")
    source = next((key, number) for key in published.PAPERS if key.startswith(paper))
    return Layout(name, f"{paper.capitalize()}, Table {number}: {title}", design, scales, caption, more, source)


def _figure(name: str, title: str, design: Design, caption: str, drawing: str = "", **selection: Any) -> Layout:
    title = f"{name.capitalize().replace('-fig', ', Figure ')}: {title}"
    return Layout(name, title, design, (CIFAR, DEMO), caption, {"kind": "curves", **selection}, drawing=drawing)


MAIN_TABLES = (
    _table("liu-table1", "LWS on three methods", grids.liu_table1, _EVERYWHERE),
    _table("kalla-table1", "GVAlign on long tails", grids.kalla_table1, _EVERYWHERE, _LONGER),
)
OTHER_TABLES = (
    _table("kalla-table2", "GVAlign on balanced data", grids.kalla_table2, _EVERYWHERE, _LONGER),
    _table("kalla-table3", "mixup and alignment", grids.kalla_table3, (CIFAR, DEMO), _LONGER),
    _table(
        "liu-table2",
        "the two parts of LWS",
        grids.liu_table2,
        (CIFAR, DEMO),
        "The paper names no method or dataset; its last row matches LUCIR at 10 steps on CIFAR-100.",
    ),
    _table("liu-table3", "25 steps", grids.liu_long_sequence, (CIFAR,), columns=("lt",)),
    _table("liu-table4", "25 steps", grids.liu_long_sequence, (IMAGENET,), columns=("lt",)),
    Layout(
        "liu-text",
        "Liu, section 4.3",
        grids.liu_text,
        (CIFAR,),
        "The paper says neither which accuracy it gives for DER and iNaturalist, nor which 100 classes it chose. "
        f"With LWS it gives only approximate gains: {published.text_gains()}. Ours are in the CSV file.",
        {"columns": ("dataset",)},
        ("liu2022", "text"),
    ),
    Layout(
        "liu-joint",
        "Liu, section 4.2: joint training",
        grids.liu_joint,
        (CIFAR,),
        "The paper does not say which accuracy it gives.",
        {"columns": ("lt",), "metric": ("last_task_mean_accuracy", "last_accuracy")},
        ("liu2022", "text"),
        grid="liu-fig4",
    ),
    Layout(
        "equal-epochs",
        "None, LWS and GVAlign at equal epochs",
        grids.equal_epochs,
        (CIFAR,),
        "Every row trains for 160 epochs a task. Kalla trains GVAlign for 500, so it has no published value here.",
        source=("liu2022", "1"),
    ),
    Layout(
        "short",
        "Short schedule of 20 epochs",
        grids.second_stages,
        (SHORT,),
        "These runs are far from converged and cannot be compared with the papers' values.",
        {"columns": ("lt",)},
    ),
)

_SCENARIOS = f"{_CURVES} NCM reads the same network out by the nearest class mean, which is recorded by image only."
_FIGURE_4, _FIGURE_5 = (
    replace(
        _figure(name, "conventional methods in the three scenarios", grids.liu_curves, _SCENARIOS, columns=("lt",)),
        nearest_mean=("lucir", "podnet"),
    )
    for name in ("liu-fig4", "liu-fig5")
)
_FIGURE_6, _FIGURE_11 = (
    _figure(name, "imbalance ratios", grids.liu_rho, _CURVES, columns=("lt", "rho"), metric=_BY_TASK)
    for name in ("liu-fig6", "liu-fig11")
)
_EXEMPLARS: dict[str, Any] = {"kind": "setting", "columns": ("lt",), "x": "exemplars", "metric": _BY_TASK}
FIGURES = (
    _FIGURE_4,
    replace(_FIGURE_5, scales=(IMAGENET,)),
    _FIGURE_6,
    _figure("liu-fig7", "exemplars per class", grids.liu_exemplars, "Each panel has its own scale.", **_EXEMPLARS),
    replace(
        _figure(
            "liu-fig8",
            "the LWS multipliers",
            grids.liu_multipliers,
            "The multiplier on each class's logit after the last task.",
            "multipliers",
            columns=("lt", "tasks"),
        ),
        scales=_EVERYWHERE,
    ),
    _figure(
        "liu-fig9",
        "accuracy of each class",
        grids.liu_per_class,
        "A dot is one class after the last task, and a line the moving mean of 9 classes (of 1 on digits).",
        kind="classes",
        columns=("approach",),
    ),
    _figure(
        "liu-fig10",
        "class orders",
        grids.liu_class_orders,
        f"{_CURVES} Each class order counts once, by its lowest seed.",
        columns=("tasks",),
        over=("order_seed", "seed"),
        metric=_BY_TASK,
    ),
    replace(_FIGURE_11, scales=(IMAGENET,)),
    _figure(
        "kalla-fig1",
        "long, tail and all classes",
        grids.second_stages,
        "The long classes are the half of the base classes with the most images, and the tail classes the other half.",
        "long_and_tail",
        columns=("lt",),
    ),
    _figure(
        "kalla-fig4",
        "class boundaries before and after alignment",
        grids.kalla_voronoi,
        "The first step's test images, coloured by class, from the lowest seed. This is a 2-D projection: the "
        "boundaries are those of the projected classifiers, not the network's. The accuracies are measured in the "
        f"full space. Published, presumably for CIFAR-100: {published.alignment_gains()}.",
        "voronoi",
        columns=("tasks",),
    ),
    _figure("kalla-fig5", "exemplars per class", grids.kalla_exemplars, "Each panel has its own scale.", **_EXEMPLARS),
    _figure(
        "kalla-fig6",
        "clear and confusing classes",
        grids.kalla_confusion,
        "The base classes are halved by their accuracy, averaged over the methods shown so that the split favours "
        "none. The paper has the conventional scenario only.",
        "clear_and_confusing",
        columns=("lt",),
    ),
)
