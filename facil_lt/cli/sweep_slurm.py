"""`facil-lt sweep --engine slurm`."""

import dataclasses
import functools
import os
import time
from typing import Any

import click

from facil_lt.cli.status import tally
from facil_lt.cli.sweep_display import fail_on, show_estimate, show_overview, show_runs
from facil_lt.config.setup import resolve
from facil_lt.core.text import plural
from facil_lt.core.workspace import Workspace
from facil_lt.papers.grids import Given
from facil_lt.sweep import slurm
from facil_lt.sweep.estimate import estimate
from facil_lt.sweep.request import make_request
from facil_lt.sweep.runs import Run
from facil_lt.sweep.status import ACTIVE, statuses
from facil_lt.sweep.survey import survey

LONGEST_POLL_SECONDS = 60


def sweep_on_slurm(
    runs: list[Given], workspace: Workspace, jobs: int | None, dry_run: bool, skip_absent: bool, asked: dict[str, Any]
) -> None:
    if not dry_run:
        slurm.check_cluster(workspace)
    # Checked before the data is prepared, and made again for the runs that turn out to have data.
    request_for = functools.partial(make_request, asked | {"jobs": jobs}, workspace, os.environ)
    request_for(max(resolve(run).image_size for run in runs), 0)
    # The login node need not have a GPU.
    found = survey(runs, dataclasses.replace(workspace, device="cpu"), not dry_run, skip_absent)
    image_size = max((entry.settings.image_size for entry in found.entries), default=0)
    request = request_for(image_size, max((entry.image_bytes for entry in found.entries), default=0))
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


def _wait(runs: list[Run], workspace: Workspace) -> dict[str, str]:
    """Returns the failures. Interrupting it leaves the jobs running."""
    names, started, shown = {name for run in runs for name in run.names}, time.monotonic(), ""
    while True:
        ours = [status for key, status in statuses(workspace.results).items() if names.intersection(key.split())]
        if shown != (shown := tally(ours)):
            click.echo(shown)
        if not any(status.state in ACTIVE for status in ours):
            return {status.label or status.name: status.detail for status in ours if status.state == "failed"}
        time.sleep(min(LONGEST_POLL_SECONDS, 1 + (time.monotonic() - started) / 20))
