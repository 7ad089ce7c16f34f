"""A run's plan and summary, for people."""

import itertools
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table

from facil_lt.config.identity import departures, matching_preset
from facil_lt.core.options import spell
from facil_lt.core.records import RECORD_NAME, Record
from facil_lt.core.text import task_sizes
from facil_lt.data.dataset import Dataset
from facil_lt.papers.published import paper_cells
from facil_lt.runner.plan import Plan

PAPERS = {"liu2022": "Liu 2022", "kalla2024": "Kalla 2024"}


def plain_console(stderr: bool = False) -> Console:
    """Class names and paths are the user's text, so nothing is read as markup."""
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)


def describe_split(classes_per_task: list[int]) -> str:
    uneven = "; the steps are uneven" if len(set(classes_per_task[1:])) > 1 else ""
    return f"{task_sizes(classes_per_task)} classes, {len(classes_per_task)} evaluations{uneven}"


def origins(plan: Plan) -> dict[str, str]:
    copies = plan.scenario.copies_left_out
    return {
        "Labels": f"from {plan.dataset.labels_from}",
        "Test split": f"from {plan.dataset.test_from}",
        **({"Copies": f"{copies:,} left out of training, being test or held-out images too"} if copies else {}),
    }


def _published(cells: list[Record]) -> str:
    return "; ".join(f"{cell['published']:.2f} ({PAPERS[cell['paper']]}, Table {cell['table']})" for cell in cells)


def show_plan(console: Console, plan: Plan) -> None:
    s, scenario = plan.settings, plan.scenario
    counts = scenario.images_per_class
    preset = matching_preset(s)
    changed = {name: value for name, value in departures(s, preset).items() if name != "precision"}
    falls = f", divided by {s.lr_factor:g} after {', '.join(map(str, s.milestones))}" if s.milestones else ""
    on_plateaus = f", divided by {s.lr_factor:g} on each plateau, and ending below {s.lr_min:g}"
    falls += {"steps": "", "cosine": ", falling as a cosine", "plateau": on_plateaus}[s.schedule]
    falls += "" if s.optimizer == "sgd" else f", with {s.optimizer}"
    tail = s.lt if s.lt == "natural" else f"{s.lt}, rho {s.rho:g}"
    held = f", after a {s.holdout:.0%} hold-out" if s.holdout else ""
    network = f"pretrained {s.network}" if s.pretrained else s.network
    schedule = f"{s.epochs} epochs a task at rate {s.lr:g}{falls}"
    if plan.trained_tasks in ([], [0]):
        schedule = schedule.replace("a task", "of the base task") if plan.trained_tasks else "nothing is trained"
    elif len(set(plan.epochs_per_task) - {0}) > 1:
        schedule = f"{', '.join(map(str, plan.epochs_per_task))} epochs, task by task"
    memory = f"{s.memory:,} exemplars in all" if s.memory else f"{s.exemplars} exemplars a class"
    usual = "the defaults" if s.dataset_spec.is_own else "this dataset's protocol"
    lines = {
        "Method": f"{s.approach}, second stage {s.stage2}, on {network} ({plan.device}, {s.precision})",
        "Data": f"{s.dataset}, {tail}: {sum(counts):,} images, {max(counts)} to {min(counts)} a class",
        **origins(plan),
        "Tasks": describe_split(scenario.classes_per_task),
        "Images": f"{', '.join(map(str, scenario.images_per_task))} a task{held}",
        "Scored on": s.score_on == "tuning" and f"{sum(map(len, scenario.test)):,} tuning images, and no test image",
        "Memory": "every image" if s.approach_part.cls.keeps_all_images else memory,
        "Preset": preset,
        "Schedule": schedule,
        "Tiny tasks": s.skip_tiny_tasks
        and f"stage 1 is skipped at {s.skip_tiny_tasks} images a class or fewer: "
        + (f"tasks {', '.join(map(str, plan.skipped_tasks))}" if plan.skipped_tasks else "no task here"),
        "Departures": " ".join(itertools.starmap(spell, changed.items())) or f"none from {usual}",
        "Published": _published(paper_cells(s)),
        "Folder": plan.folder,
    }
    for title, text in lines.items():
        if text:
            console.print(f"{title:<11}{text}")
    show_remarks(console, plan.dataset)
    if plan.auxiliary:
        show_remarks(console, plan.auxiliary)


def show_remarks(console: Console, dataset: Dataset, problem_title: str = "Skipped") -> None:
    for title, remarks in (("Note", dataset.notes), (problem_title, dataset.skipped)):
        for remark in remarks:
            console.print(f"{title:<11}{remark}")


def show_summary(console: Console, record: Record, folder: Path) -> None:
    columns = {"Accuracy": record["accuracy"]}
    if len(set(record["test_images_per_class"])) > 1:
        columns["Class-\nbalanced"] = record["balanced_accuracy"]
    columns |= {
        "Nearest\nmean": record["ncm_accuracy"],
        "Validation": record["validation_accuracy"],
        "Few-shot": record["few_shot_accuracy"],
        "Forgetting": record["forgetting"],
    }
    columns = {title: values for title, values in columns.items() if any(value is not None for value in values)}
    on_tuning = " on tuning images" if record["settings"].get("score_on") == "tuning" else ""
    heading = f"Task-agnostic accuracy{on_tuning} over all classes seen, in percent"
    table = Table(box=box.SIMPLE_HEAD, title=heading, padding=0)
    for title in ("Task", "Classes", *columns):
        table.add_column(title, justify="right", min_width=len(title.split()[0]) + 1)
    rows = zip(itertools.accumulate(record["classes_per_task"]), *columns.values(), strict=False)
    for task, (classes, *values) in enumerate(rows):
        table.add_row(str(task), str(classes), *("-" if value is None else f"{value:.2f}" for value in values))
    console.print()
    console.print(table)

    settings, cells = record["settings"], record["paper_cells"]
    budget = settings["memory"] or settings["exemplars"] * sum(record["classes_per_task"])
    shared = record["seconds_unshared"] - record["seconds"]
    lines = {
        "Average incremental accuracy": f"{record['avg_inc_acc']:.2f}",
        "  by nearest class mean": f"{record['avg_inc_acc_ncm']:.2f}",
        "  as a mean over tasks": f"{record['avg_inc_acc_task_mean']:.2f}",
        "  as published": _published(cells),
        "Last accuracy": f"{record['accuracy'][-1]:.2f}",
        "  class-balanced": "Class-\nbalanced" in columns and f"{record['balanced_accuracy'][-1]:.2f}",
        "Exemplars stored": budget and f"{record['exemplars_stored'][-1]:,} of {budget:,}",
        "Time": f"{record['seconds']:,.1f} s" + (f", plus {shared:,.1f} s shared with another run" if shared else ""),
        "Record": folder / RECORD_NAME,
    }
    for title, text in lines.items():
        if text:
            console.print(f"{title:<30}{text}")
