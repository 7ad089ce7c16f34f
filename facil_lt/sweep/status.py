"""Where each run of the sweeps in a results folder stands."""

import json
import re
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.core.records import RECORD_NAME, read_record
from facil_lt.sweep.journal import Journal
from facil_lt.sweep.runs import Run, is_held
from facil_lt.sweep.squeue import QueuedTask, queued_tasks

STATES = ("finished", "running", "queued", "stopped", "failed")
ACTIVE = ("running", "queued")
SETTLED = ("finished", *ACTIVE)
"""A run in one of these states needs no new sweep."""


@dataclass(frozen=True)
class Status:
    name: str
    state: str
    detail: str = ""
    job: str = ""
    """The Slurm job that holds the run, while one does."""
    label: str = ""
    """The values that tell it from its sweep's other runs."""


def statuses(results: Path) -> dict[str, Status]:
    """By `Run.key`. The latest sweep to name a run speaks for it, unless an earlier one still has it in hand."""
    journals = Journal.all(results)
    # The queue is read first: a job that ends meanwhile has written its records before they are looked for.
    names = [journal.job_name for journal in journals if journal.on_slurm]
    queue = queued_tasks(names) if names and shutil.which("squeue") else {}
    found: dict[str, Status] = {}
    # A run's folder is named anew when its plug-in is edited, and was named otherwise by earlier releases.
    by_folder: dict[str, str] = {}
    by_flags: dict[str, str] = {}
    for journal in journals:
        alive = is_held(journal.lock_file)
        for index, batch in enumerate(journal.batches()):
            for run in batch:
                same, flags = {by_folder.get(name, "") for name in run.names}, json.dumps(run.given, sort_keys=True)
                if any(found[key].state in SETTLED for key in same & found.keys()):
                    continue
                for key in (same | {by_flags.get(flags, "")}) & found.keys():
                    if found[key].state not in SETTLED:
                        del found[key]
                task = queue.get((journal.job_name, index))
                status = _finished(run.folders(results)) or _unfinished(run, journal, index, task, alive)
                found[run.key], by_flags[flags] = replace(status, label=run.label), run.key
                by_folder |= dict.fromkeys(run.names, run.key)
    listed = {name for journal in journals for batch in journal.batches() for run in batch for name in run.names}
    for folder in sorted((results / "runs").glob("*/")):
        if folder.name not in listed:
            state = "running" if is_held(folder / "lock") else "stopped"
            found[folder.name] = _finished([folder]) or Status(folder.name, state, "not part of a sweep")
    return found


def _finished(folders: list[Path]) -> Status | None:
    for folder in folders:
        if (folder / RECORD_NAME).exists():
            try:
                return Status(folder.name, "finished", f"{read_record(folder / RECORD_NAME)['avg_inc_acc']:.2f}")
            except FacilError as error:
                return Status(folder.name, "failed", str(error))
    return None


def _unfinished(run: Run, journal: Journal, index: int, task: QueuedTask | None, alive: bool) -> Status:
    state, cause = journal.noted(run)
    if task and state != "failed":
        waiting = f"{task.state.lower()} ({task.reason})" if task.reason != "None" else task.state.lower()
        state = state if task.state == "RUNNING" else "queued"
        return Status(run.name, state, f"job {task.job_id}, {waiting}", task.job_id)
    if alive and state != "failed":
        return Status(run.name, state, _last_line(journal.log(run)) if state == "running" else "")
    if run.is_training(journal.folder.parents[1]):
        return Status(run.name, "running", "in another process")
    if state == "failed":
        return Status(run.name, state, cause)
    if not journal.on_slurm:
        return Status(run.name, "stopped")
    if not shutil.which("squeue"):
        return Status(run.name, "stopped", "sent to Slurm, which cannot be asked from this machine")
    return Status(run.name, "failed", _job_failure(journal, index))


def _job_failure(journal: Journal, index: int) -> str:
    """Slurm writes why it ended a job into the job's log."""
    # submitit names a log <job>_<index>_0_log.out, and leaves the index out when there is one task.
    single = len(journal.batches()) == 1
    for log in journal.folder.glob("*_0_log.out" if single else f"*_{index}_0_log.out"):
        latest_attempt = log.read_text("utf-8", "replace").rpartition("Starting with JobEnvironment")[2]
        errors = re.findall(r"^(?:\w+Error: .+|.*(?:slurmstepd|srun).*: error: .+)$", latest_attempt, re.MULTILINE)
        return f"Its job ended early: {errors[0] if errors else _last_line(log)} (see {log})"
    return "Its job left the queue with no log: it was cancelled while waiting, or its node cannot write here."


def _last_line(log: Path) -> str:
    return log.read_text("utf-8", "replace").rstrip().rpartition("\n")[2] if log.exists() else ""
