"""What `facil-lt data` shows of a dataset: a table, a plot and the split."""

import csv
import io
import math
import warnings
from pathlib import Path
from typing import NamedTuple

from matplotlib import colormaps
from matplotlib.figure import Figure
from rich import box
from rich.table import Table
from rich.text import Text

from facil_lt.core.errors import FacilError
from facil_lt.core.files import replacing, write_atomically
from facil_lt.core.text import spreadsheet_text
from facil_lt.data.dataset import Dataset
from facil_lt.runner.plan import Plan

BAR_WIDTH, MOST_NAMED_BARS, MOST_TASKS_IN_LEGEND = 30, 60, 11
PLOT_FORMATS = ("png", "pdf", "svg")


class ClassRow(NamedTuple):
    name: str
    task: int
    train: int
    test: int


def class_rows(plan: Plan) -> list[ClassRow]:
    """In the order in which the classes are learned."""
    scenario = plan.scenario
    names = [plan.dataset.class_names[label] for label in scenario.class_order]
    tasks = [task for task, classes in enumerate(scenario.classes_per_task) for _ in range(classes)]
    return list(map(ClassRow, names, tasks, scenario.images_per_class, map(len, scenario.test)))


def table(rows: list[ClassRow]) -> Table:
    result, largest = Table(box=box.SIMPLE_HEAD), max(row.train for row in rows)
    for title in ("Task", "Class", "Train", "Test"):
        result.add_column(title, justify="left" if title == "Class" else "right", overflow="fold")
    result.add_column()
    for row in rows:
        bar = "#" * math.ceil(BAR_WIDTH * row.train / largest)
        result.add_row(str(row.task), Text(row.name), f"{row.train:,}", f"{row.test:,}", bar)
    return result


def draw(rows: list[ClassRow], title: str, path: Path) -> None:
    if (kind := path.suffix[1:].lower()) not in PLOT_FORMATS:
        raise FacilError(f"--plot {path}: the name must end in .{', .'.join(PLOT_FORMATS)}.")
    figure = Figure((9, 4), dpi=150, layout="constrained")
    axes, tasks = figure.subplots(), rows[-1].task + 1
    named = len(rows) <= MOST_NAMED_BARS
    for task in range(tasks):
        positions, counts = zip(*((at, row.train) for at, row in enumerate(rows) if row.task == task), strict=True)
        label = f"Step {task}" if task else "Base task"
        axes.bar(positions, counts, 0.8 if named else 1, color=colormaps["tab10"](task % 10), label=label)
    if named:
        names = [row.name[:24] for row in rows]
        axes.set_xticks(range(len(rows)), names, rotation=60, ha="right", rotation_mode="anchor", parse_math=False)
    if tasks <= MOST_TASKS_IN_LEGEND:
        figure.legend(loc="outside right upper", frameon=False)
    axes.set(xlabel="Classes, in the order learned", ylabel="Training images")
    axes.set_title(title, parse_math=False)
    axes.spines[["top", "right"]].set_visible(False)
    with replacing(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure.savefig(scratch, format=kind)


def export_split(dataset: Dataset, path: Path) -> None:
    """A CSV that `--dataset` and `predict` both read."""
    entries = [*dataset.train.entries, *dataset.test.entries]
    if not entries or any(entry.row is not None for entry in entries):
        raise FacilError("--export needs a dataset whose images are files of their own.")
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["path", "label", "split"])
    writer.writerows((entry.path, spreadsheet_text(entry.label), entry.split) for entry in sorted(entries))
    write_atomically(path, text.getvalue().encode(errors="surrogateescape"))
