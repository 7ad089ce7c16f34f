"""Liu's Figures 1 and 2. They follow from the settings, so they need no run."""

import numpy as np

from facil_lt.config.setup import resolve
from facil_lt.data.dataset import Dataset, Split
from facil_lt.data.scenario import Scenario, build_scenario
from facil_lt.papers.grids import CIFAR, RHOS, SCENARIOS
from facil_lt.report.canvas import CATEGORIES, Canvas, render
from facil_lt.report.exhibits import Picture
from facil_lt.report.plots import bars_by_task, task_keys

CLASSES, IMAGES_A_CLASS = 100, 500


def cifar_scenario(lt: str, rho: float = RHOS[0]) -> Scenario:
    """Class sizes depend on the labels alone, so no image is needed."""
    labels_only = Split(np.empty(0), np.repeat(np.arange(CLASSES), IMAGES_A_CLASS))
    dataset = Dataset(list(map(str, range(CLASSES))), labels_only, labels_only, "")
    return build_scenario(dataset, resolve(CIFAR.runs(lt=lt, rho=rho)[0]))


def _scenarios() -> Canvas:
    canvas = Canvas(len(SCENARIOS), legend_rows=1)
    for axes, lt in zip(canvas.axes, SCENARIOS, strict=True):
        scenario = cifar_scenario(lt)
        bars_by_task(axes, np.array(scenario.images_per_class), scenario.classes_per_task)
        axes.set_title(f"{lt.capitalize()}: {sum(scenario.images_per_class):,} images")
    tasks = len(scenario.classes_per_task)
    canvas.label("Class, in order of arrival", "Training images")
    canvas.legend(task_keys(tasks), tasks, handlelength=1)
    return canvas


def _ratios() -> Canvas:
    canvas, lines = Canvas(1, legend_rows=2), {}
    for rho, colour, dashes in zip((1.0, *RHOS[::-1]), CATEGORIES, ("-", "--", "-.", ":"), strict=False):
        counts = cifar_scenario("ordered", rho).images_per_class
        (line,) = canvas.axes[0].plot(range(1, CLASSES + 1), counts, color=colour, linestyle=dashes, linewidth=1.5)
        lines[f"ρ = {rho:g} ({sum(counts):,} images)"] = line
    canvas.axes[0].set(xlim=(0, CLASSES), ylim=(0, None), title="CIFAR-100")
    canvas.label("Class, from commonest to rarest", "Training images")
    canvas.legend(lines, 2)
    return canvas


def distribution_figures() -> list[Picture]:
    return [
        Picture(
            name="liu-fig1-cifar100",
            title="Liu, Figure 1: the three scenarios, CIFAR-100",
            caption="Training images of each class before the hold-out, at ρ = 0.01 and 5 steps. The ordered scenario "
            "meets the commonest classes first; the shuffled one has the same images, in tasks that are each "
            "imbalanced. Computed from the settings, not from runs.",
            **render(_scenarios),
        ),
        Picture(
            name="liu-fig2-cifar100",
            title="Liu, Figure 2: imbalance ratios, CIFAR-100",
            caption="Class sizes fall exponentially, and ρ is the smallest over the largest. ρ = 1 is the conventional "
            "scenario. Computed from the settings, not from runs.",
            **render(_ratios),
        ),
    ]
