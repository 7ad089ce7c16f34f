import dataclasses
import json
from collections import Counter
from collections.abc import Collection
from pathlib import Path

import click

from facil_lt.core.errors import FacilError
from facil_lt.sweep.status import STATES, Status, statuses


def tally(runs: Collection[Status]) -> str:
    counts = Counter(run.state for run in runs)
    return ", ".join(f"{counts[state]} {state}" for state in STATES) + "."


def show(runs: Collection[Status]) -> None:
    for run in sorted(runs, key=lambda run: STATES.index(run.state)):
        label = "" if run.name.startswith(run.label) else f" ({run.label})"
        click.echo(f"{run.state:<10}{run.name}{label}" + (f": {run.detail}" if run.detail else ""))


@click.command("status")
@click.option(
    "--results",
    type=click.Path(file_okay=False, path_type=Path),
    default="results",
    show_default=True,
    help="Folder of the runs.",
)
@click.option("--all", "everything", is_flag=True, help="List the finished runs too, with their accuracy.")
@click.option("--json", "as_json", is_flag=True, help="Print every run as JSON.")
def command(results: Path, everything: bool, as_json: bool) -> None:
    """Show which runs are finished, running, queued, stopped or failed, and why each failed.

    A stopped run, or a failed one, is taken up again by the command that started it.
    """
    if not results.is_dir():
        raise FacilError(f"There is no folder {results}. Give the sweep's --results.")
    runs = statuses(results).values()
    if as_json:
        click.echo(json.dumps([dataclasses.asdict(run) for run in runs], indent=1))
        return
    show([run for run in runs if everything or run.state != "finished"])
    click.echo(tally(runs))
