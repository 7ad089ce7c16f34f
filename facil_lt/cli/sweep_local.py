"""`facil-lt sweep` on this machine."""

import dataclasses
import math
import time

import click
import torch
from filelock import FileLock

from facil_lt.cli.durations import spoken
from facil_lt.cli.sweep_display import fail_on, show_estimate, show_overview, show_runs
from facil_lt.core.devices import find_device
from facil_lt.core.provenance import hardware_name
from facil_lt.core.text import plural
from facil_lt.core.workspace import Workspace
from facil_lt.papers.grids import Given
from facil_lt.sweep.estimate import estimate
from facil_lt.sweep.journal import Journal
from facil_lt.sweep.pool import Pool
from facil_lt.sweep.slots import Slots, default_jobs, usable_cores
from facil_lt.sweep.survey import Survey, survey

EXIT_SECONDS = 2


def sweep_here(
    runs: list[Given],
    workspace: Workspace,
    jobs: int | None,
    dry_run: bool,
    skip_absent: bool,
    started: float,
    budget: float | None,
) -> None:
    device = find_device(workspace.device)
    found = survey(runs, dataclasses.replace(workspace, device=str(device)), not dry_run, skip_absent)
    slots, on_cpu = _slots(found, workspace, device, jobs), device.type == "cpu"
    if dry_run:
        show_runs(found)
    show_overview(found)
    threads = max((slots.threads_for(workspace, entry.settings.dataset_spec) for entry in found.entries), default=1)
    where = f"{slots.jobs} at once on {', '.join(slots.devices)} with {plural(threads, 'thread')} each"
    times = estimate(found.pending, workspace.results, hardware_name(device), on_cpu)
    show_estimate(times, slots.jobs, threads, on_cpu, where)
    if dry_run or not found.pending:
        fail_on(found.failed)
        return

    pending = [entry.run for entry in found.pending]
    journal = Journal.create(workspace.results, "local", [pending])
    pool = Pool(workspace, slots, journal, click.echo)
    kill_at = started + budget - EXIT_SECONDS if budget else math.inf
    with FileLock(journal.lock_file):
        pool.train(pending, kill_at - min(15, (budget or 0) / 20), kill_at)

    failed, left = found.failed | pool.failed, len(pending) - len(pool.finished) - len(pool.failed)
    click.echo(
        f"{len(pool.finished):,} trained in {spoken(time.monotonic() - started)}, "
        f"{len(found.entries) - len(pending):,} already finished, {len(failed):,} failed, {left:,} left."
        + (" The same command continues." if left else "")
    )
    fail_on(failed)
    if left and pool.signal:
        raise SystemExit(128 + pool.signal)


def _slots(found: Survey, workspace: Workspace, device: torch.device, jobs: int | None) -> Slots:
    every_gpu = device.type == "cuda" and ":" not in workspace.device
    devices = [f"cuda:{index}" for index in range(torch.cuda.device_count())] if every_gpu else [str(device)]
    cores, side = usable_cores(), max((entry.settings.image_size for entry in found.entries), default=0)
    # Finished runs count too: threads change the rounding, so a resumed sweep must get as many as before.
    jobs = jobs or max(1, min(default_jobs(devices, cores, workspace.threads, side), len(found.entries)))
    return Slots(jobs, cores, devices)
