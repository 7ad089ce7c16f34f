import re
import time
from typing import Any

import click

from facil_lt.cli.durations import Duration
from facil_lt.cli.flags import SettingsCommand, workspace_options
from facil_lt.cli.sweep_local import sweep_here
from facil_lt.cli.sweep_slurm import sweep_on_slurm
from facil_lt.core.errors import FacilError
from facil_lt.core.options import flag
from facil_lt.core.workspace import Workspace
from facil_lt.papers.grids import GRIDS
from facil_lt.sweep.expand import expand


class SlurmOption(click.Option):
    section = "With --engine slurm (for each array task)"


def slurm_option(*names: str, **keywords: Any) -> Any:
    return click.option(*names, cls=SlurmOption, **keywords)


class Matching(click.ParamType):
    """Text that goes into a job script."""

    def __init__(self, name: str, pattern: str, example: str) -> None:
        self.name, self.pattern, self.example = name, pattern, example

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not re.fullmatch(self.pattern, value):
            self.fail(f"{value!r} is not like {self.example}.", param, ctx)
        return value


NAME = Matching("name", r"[\w.,@:+-]+", "gpu-long")
SIZE = Matching("size", r"(?i)\d+[KMGT]B?|none", "16G, 800M or none")
SBATCH = Matching("key=value", r"(--)?[a-z][a-z-]*(=[^\n\r']+)?", "qos=high or exclusive")
COUNT = click.IntRange(1, 4096)


@click.command("sweep", cls=SettingsCommand)
@click.option("--grid", "grids", multiple=True, metavar="NAME|FILE", help="paper, demo, one table's, or a TOML file.")
@click.option(
    "--only", multiple=True, metavar="SETTING=A,B", help="Keep the grid's runs that have one of these values."
)
@click.option("--dry-run", is_flag=True, help="List the runs and estimate their time, without training.")
@click.option("--jobs", type=COUNT, metavar="N", help="Runs at once.  [default: one a core, or four a GPU]")
@click.option("--time-budget", type=Duration(), help="Save and stop within this time, such as 9m or 2h.")
@click.option(
    "--engine", type=click.Choice(["local", "slurm"], case_sensitive=False), default="local", help="Where to train."
)
@workspace_options
@slurm_option("--partition", type=NAME, help="[default: the cluster's]")
@slurm_option("--account", type=NAME, help="[default: yours]")
@slurm_option("--time", type=Duration(), help="Limit after which a task saves and requeues.  [default: 4h]")
@slurm_option("--gpus", type=click.IntRange(0, 64), metavar="N", help="[default: 1, or 0 with --device cpu]")
@slurm_option("--cpus", type=COUNT, metavar="N", help="[default: 1 a job, or 4 on a GPU with large images]")
@slurm_option("--mem", type=SIZE, help="Or none.  [default: the images, and 3G a job; 8G with large images]")
@slurm_option("--max-parallel", type=COUNT, metavar="N", help="Array tasks at once.  [default: 16]")
@slurm_option("--sbatch", type=SBATCH, multiple=True, help="Any other sbatch option, such as gres=gpu:a100:1.")
@slurm_option("--wait", is_flag=True, default=None, help="Stay until the jobs have ended.")
def command(
    given: dict[str, Any],
    workspace: Workspace,
    grids: tuple[str, ...],
    only: tuple[str, ...],
    dry_run: bool,
    jobs: int | None,
    time_budget: float | None,
    engine: str,
    **cluster: Any,
) -> None:
    """Train many runs, here or on Slurm.

    Settings take comma lists, and every combination runs: --approach lucir,podnet --seed 0,1,2. With --grid they
    apply on top of each of its runs. The same command again skips finished runs and resumes interrupted ones.
    """
    started = time.monotonic()
    cluster = {name: value for name, value in cluster.items() if value not in (None, ())}
    if engine == "local" and cluster:
        raise FacilError(f"{', '.join(map(flag, cluster))}: give --engine slurm too, or the runs would train here.")
    if engine == "slurm" and time_budget:
        raise FacilError("--time-budget is for local sweeps. On Slurm, --time sets each job's limit.")
    runs = expand(given, grids, only)
    # The papers' grids name datasets that few people have. One that the user asked for must be there.
    skip_absent = "dataset" not in given and any(grid.lower() in GRIDS for grid in grids)

    if engine == "slurm":
        sweep_on_slurm(runs, workspace, jobs, dry_run, skip_absent, cluster)
    else:
        sweep_here(runs, workspace, jobs, dry_run, skip_absent, started, time_budget)
