"""`facil-lt sweep --engine slurm`."""

import dataclasses
import time
from typing import Any

import click

from facil_lt.cli.status import tally
from facil_lt.cli.sweep_display import fail_on, show_estimate, show_overview, show_runs
from facil_lt.config.setup import resolve
from facil_lt.core.errors import FacilError
from facil_lt.core.text import plural
from facil_lt.core.workspace import Workspace
from facil_lt.papers.grids import Given
from facil_lt.sweep import slurm
from facil_lt.sweep.estimate import estimate
from facil_lt.sweep.runs import Run
from facil_lt.sweep.slots import gigabytes_per_run, jobs_for_gpus
from facil_lt.sweep.status import ACTIVE, statuses
from facil_lt.sweep.survey import survey

CPU_JOBS = 4
SET_BY_SWEEP = {"array", "job-name", "output", "error", "open-mode", "signal", "nodes", "ntasks", "ntasks-per-node"}
LONGEST_POLL_SECONDS = 60


def sweep_on_slurm(
    runs: list[Given], workspace: Workspace, jobs: int | None, dry_run: bool, skip_absent: bool, asked: dict[str, Any]
) -> None:
    if not dry_run:
        slurm.check_cluster(workspace)
    # Checked before the data is prepared, and made again for the runs that turn out to have data.
    _request(workspace, jobs, max(resolve(run).image_size for run in runs), asked)
    # The login node need not have a GPU.
    found = survey(runs, dataclasses.replace(workspace, device="cpu"), not dry_run, skip_absent)
    request = _request(workspace, jobs, max((entry.settings.image_size for entry in found.entries), default=0), asked)
    pending = [entry.run for entry in found.pending]

    if dry_run:
        left = {run.name: run for run in slurm.not_in_hand(pending, workspace)}
        show_runs(found, {run.name for run in pending} - left.keys())
        show_overview(found)
        tasks, on_cpu = len(slurm.batches(list(left.values()), request.jobs)), not request.gpus
        times = estimate([entry for entry in found.pending if entry.run.name in left], workspace.results, "", on_cpu)
        where = f"in {plural(tasks, 'array task')} of {request.jobs} runs at once, without the time in the queue"
        show_estimate(times, request.jobs * min(tasks, request.max_parallel), request.slots.threads, on_cpu, where)
        fail_on(found.failed)
        return

    show_overview(found)
    submitted = slurm.submit(pending, workspace, request)
    for job_id, batch in submitted:
        click.echo(f"Submitted job {job_id} with {plural(len(batch), 'run')}.")
    if pending:
        sent = sum(len(batch) for _, batch in submitted)
        click.echo(f"{sent:,} submitted, {len(pending) - sent:,} already queued. `facil-lt status` follows them.")
    fail_on(found.failed | (_wait(pending, workspace) if asked.get("wait") else {}))


def _request(workspace: Workspace, jobs: int | None, image_size: int, asked: dict[str, Any]) -> slurm.Request:
    device = workspace.device.lower()
    gpus = asked.get("gpus", int(device != "cpu"))
    if device not in ("auto", "cuda" if gpus else "cpu"):
        raise FacilError(f"--device {workspace.device} does not fit --gpus {gpus}. On Slurm, give --gpus alone.")
    if (seconds := asked.get("time", 4 * 3600)) < slurm.SHORTEST_SECONDS:
        raise FacilError("--time must be at least 5m: a job spends up to its last three minutes saving and requeueing.")
    pairs = (text.removeprefix("--").partition("=") for text in asked.get("sbatch", ()))
    extra: dict[str, str | bool] = {name: value or True for name, _, value in pairs}
    if taken := sorted(SET_BY_SWEEP & extra.keys()):
        raise FacilError(f"--sbatch {taken[0]}: the sweep sets this itself, to follow and requeue its jobs.")
    if own := sorted({"partition", "account", "time", "gpus", "mem"} & extra.keys()):
        raise FacilError(f"--sbatch {own[0]}: give --{own[0]} instead.")
    threads = workspace.threads or 1
    if not jobs:
        fitting = max(1, asked["cpus"] // threads) if "cpus" in asked else None
        usual = jobs_for_gpus(gpus, image_size)
        jobs = min(usual, fitting or usual) if gpus else fitting or CPU_JOBS
    return slurm.Request(
        seconds=seconds,
        gpus=gpus,
        cpus=asked.get("cpus", jobs * threads),
        jobs=jobs,
        mem=asked.get("mem", f"{jobs * gigabytes_per_run(image_size)}G").upper().removesuffix("B"),
        max_parallel=asked.get("max_parallel", 16),
        partition=asked.get("partition"),
        account=asked.get("account"),
        sbatch=extra,
    )


def _wait(runs: list[Run], workspace: Workspace) -> dict[str, str]:
    """Returns the failures. Interrupting it leaves the jobs running."""
    names, started, shown = {name for run in runs for name in run.names}, time.monotonic(), ""
    while True:
        ours = [status for key, status in statuses(workspace.results).items() if names.intersection(key.split())]
        if shown != (shown := tally(ours)):
            click.echo(shown)
        if not any(status.state in ACTIVE for status in ours):
            return {status.name: status.detail for status in ours if status.state == "failed"}
        time.sleep(min(LONGEST_POLL_SECONDS, 1 + (time.monotonic() - started) / 20))
