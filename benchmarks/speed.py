"""The speed benchmark: facil-lt beside the conventional loop, on one machine in one go. See docs/speed.md."""

import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import click
from epochs import APPROACHES, best_workers, time_approach, time_frozen_baseline

from facil_lt.core.devices import tune_process
from facil_lt.core.files import write_atomically
from facil_lt.core.provenance import provenance
from facil_lt.core.records import Record, read_record
from facil_lt.core.workspace import Workspace
from facil_lt.runner.plan import make_plan

SECTIONS = ("startup", "epochs", "run", "grid")
UNTIL_FIRST_STEP = (
    "import os, sys; from facil_lt.cli import main, progress; "
    "progress.RunProgress.step_done = lambda self: os._exit(0); main(sys.argv[1:])"
)


def command_seconds(*arguments: object, launcher: tuple[str, ...] = ("-m", "facil_lt")) -> float:
    started = time.perf_counter()
    done = subprocess.run([sys.executable, *launcher, *map(str, arguments)], capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(done.stdout[-2000:] + done.stderr[-2000:])
    return time.perf_counter() - started


def run_for_records(*arguments: object) -> tuple[float, list[Record]]:
    with tempfile.TemporaryDirectory() as results:
        seconds = command_seconds(*arguments, "--results", results)
        return seconds, [read_record(path) for path in Path(results).glob("runs/*/result.json")]


def extrapolate(record: Record, rates: dict[str, Any]) -> float:
    """The baseline's seconds for the same run: the images of every phase, of herding and of testing, at its rates."""
    training = rates["podnet" if record["settings"]["approach"] == "podnet" else "lucir"]["conventional"]
    seconds = 0.0
    for phase in record["phases"]:
        rate = rates["frozen"]["head"] if phase["name"] == "LWS" else training["later" if phase["task"] else "base"]
        seconds += rate * phase["images"] * phase["epochs"]
    tested = (sum(record["test_images_per_class"][:seen]) for seen in itertools.accumulate(record["classes_per_task"]))
    herded = {phase["task"]: phase["images"] for phase in reversed(record["phases"])}
    return seconds + (sum(tested) + sum(herded.values())) * rates["frozen"]["scoring"]


def share_outside_first_stage(record: Record) -> float:
    """Of a 160-epoch run, scaled up from this one's phases."""
    seconds = {"stage 1": 0.0, "LWS": 0.0, "alignment": 0.0}
    for phase in record["phases"]:
        seconds[phase["name"]] += phase["seconds"]
    settings = record["settings"]
    first = seconds["stage 1"] * 160 / settings["epochs"]
    rest = record["seconds"] - seconds["stage 1"] + seconds["LWS"] * (30 / settings.get("lws_epochs", 30) - 1)
    return rest / (first + rest)


@click.command()
@click.option("--section", "sections", multiple=True, type=click.Choice(SECTIONS), help="[default: all]")
@click.option("--device", default="auto")
@click.option("--cuda-graphs", is_flag=True, help="Time the captured step too, and use it in the run and the grid.")
@click.option("--steps", default=200, show_default=True, help="Fewest timed baseline steps, over all tasks together.")
@click.option("--epochs", type=int, help="Of the run and the grid.  [default: 160 on a GPU, 2 on a CPU]")
@click.option("--only", multiple=True, help="Keep part of the grid, as in `facil-lt sweep --only lt=shuffled`.")
@click.option("--output", type=click.Path(path_type=Path), help="Write the figures to this JSON file.")
def main(
    sections: tuple[str, ...],
    device: str,
    cuda_graphs: bool,
    steps: int,
    epochs: int | None,
    only: tuple[str, ...],
    output: Path | None,
) -> None:
    """Time facil-lt beside the conventional loop. CIFAR-100 comes from $FACIL_LT_DATA or your cache."""
    sections = sections or SECTIONS
    workspace = Workspace(device=device, cuda_graphs=cuda_graphs)
    plan = make_plan({}, workspace)
    tune_process(plan.device, None)
    epochs = epochs or (2 if plan.device.type == "cpu" else 160)
    flags = ["--device", device, "--epochs", epochs, *(["--cuda-graphs"] if cuda_graphs else [])]
    figures: dict[str, Any] = {**provenance(plan.device), "cores": os.cpu_count(), "arguments": sys.argv[1:]}
    click.echo(json.dumps(figures))

    def report(name: str, value: Any, text: str = "") -> None:
        figures[name] = value
        if text:
            click.echo(text)
        if output:
            write_atomically(output, json.dumps(figures, indent=1) + "\n")

    if "startup" in sections:
        with tempfile.TemporaryDirectory() as results:
            first_step = command_seconds("train", *flags, "--results", results, launcher=("-c", UNTIL_FIRST_STEP))
        startup = {
            line: sorted(command_seconds(*line.split()) for _ in range(3))[1]
            for line in ("--help", "train --help", "list")
        }
        startup["first training step"] = first_step
        report("startup", startup, "\n".join(f"{name}: {seconds:.2f} s" for name, seconds in startup.items()))
    if sections == ("startup",):
        return

    workers, speeds = best_workers(plan)
    report("baseline_workers", speeds, f"Baseline images a second by worker count: {speeds}; using {workers}")
    rates: dict[str, Any] = {}
    for approach in APPROACHES:
        each = rates[approach] = time_approach(approach, workspace, workers, steps)
        speedups = (
            f"{name} {1 / r['run']:,.0f} ({each['conventional']['run'] / r['run']:.2f}x)" for name, r in each.items()
        )
        report("seconds_an_image", rates, f"{approach}, images a second: {', '.join(speedups)}")
    if sections == ("epochs",):
        return
    rates["frozen"] = time_frozen_baseline(plan, workers, steps)

    def compare(name: str, seconds: float, records: list[Record]) -> None:
        baseline = sum(extrapolate(record, rates) for record in records)
        text = f"{name}, {len(records)} × {epochs} epochs: {seconds:,.0f} s; baseline {baseline:,.0f} s (extrapolated)"
        value = {"runs": len(records), "epochs": epochs, "seconds": seconds, "baseline_extrapolated": baseline}
        report(name, value, f"{text}: {baseline / seconds:.2f}x")

    if "run" in sections:
        seconds, records = run_for_records("train", "--stage2", "lws", *flags)
        compare("run", seconds, records)
        records += run_for_records("train", "--stage2", "gvalign", *flags)[1]
        shares = {record["settings"]["stage2"]: round(share_outside_first_stage(record), 4) for record in records}
        report("share_outside_first_stage", shares, f"Share of 160 epochs outside stage 1 (scaled up): {shares}")
    if "grid" in sections:
        filters = [word for condition in ("dataset=cifar100", *only) for word in ("--only", condition)]
        compare("grid", *run_for_records("sweep", "--grid", "liu-table1", *filters, *flags))


if __name__ == "__main__":
    main()
