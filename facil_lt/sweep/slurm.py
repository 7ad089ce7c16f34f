"""A sweep as a Slurm job array. Each task trains a batch of runs with the same pool as a local sweep."""

import dataclasses
import io
import math
import os
import shutil
import signal
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from typing import Any

from filelock import FileLock

from facil_lt.core.errors import FacilError
from facil_lt.core.workspace import Workspace
from facil_lt.sweep.journal import Journal
from facil_lt.sweep.pool import Pool
from facil_lt.sweep.request import Request
from facil_lt.sweep.runs import Run, by_base
from facil_lt.sweep.slots import Slots
from facil_lt.sweep.squeue import ask, queued_tasks, require_slurm
from facil_lt.sweep.status import SETTLED, statuses

CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
"""They say which cluster to ask. Other SLURM_ variables may describe a job that the sweep is submitted from."""
MAX_REQUEUES = 100
MAX_ARRAY_TASKS = 1000
"""Slurm's default MaxArraySize allows no more."""


def check_cluster(workspace: Workspace) -> None:
    """Refuses, before any data is prepared, what could not be submitted."""
    require_slurm()
    _submitit()
    if set(str(workspace.results.absolute())) & set("%\\\n\r'"):
        raise FacilError("Slurm cannot write logs under a --results path that has %, \\, ' or a line break in it.")


def _submitit() -> Any:
    try:
        import submitit
    except ImportError as error:
        raise FacilError("--engine slurm needs submitit: run `pip install submitit`.") from error
    return submitit


def batches(runs: Sequence[Run], jobs: int) -> list[list[Run]]:
    """A base task and all its runs stay in one batch, so no two nodes train it or wait on each other's lock.

    A batch has as many base tasks as it has workers, so that all of them are busy from the start.
    """
    groups, position = by_base(runs), {run.name: index for index, run in enumerate(runs)}
    size = max(jobs, math.ceil(len(groups) / MAX_ARRAY_TASKS))
    joined = ([run for group in groups[start : start + size] for run in group] for start in range(0, len(groups), size))
    return [sorted(batch, key=lambda run: position[run.name]) for batch in joined]


def not_in_hand(runs: Sequence[Run], workspace: Workspace) -> list[Run]:
    """The runs that are neither finished, queued nor running."""
    known = statuses(workspace.results)
    taken = {name for key, status in known.items() if status.state in SETTLED for name in key.split()}
    return [run for run in runs if taken.isdisjoint(run.names)]


def submit(runs: Sequence[Run], workspace: Workspace, request: Request) -> list[tuple[str, list[Run]]]:
    """Submit what is left, and return each array task's id with its runs."""
    submitit = _submitit()
    workspace = dataclasses.replace(
        workspace, results=workspace.results.absolute(), data_dir=workspace.data_dir.absolute()
    )
    (workspace.results / "sweeps").mkdir(parents=True, exist_ok=True)
    with FileLock(workspace.results / "sweeps" / "submit.lock"):
        if not (work := batches(not_in_hand(runs, workspace), request.jobs)):
            return []
        # Written first and tied to the job by name, so that a job is known even if this process dies now.
        journal = Journal.create(workspace.results, "slurm", work)
        executor = submitit.SlurmExecutor(journal.folder)
        executor.update_parameters(job_name=journal.job_name, **request.parameters())
        kept = {name: os.environ[name] for name in CLUSTER_VARIABLES if name in os.environ} | request.variables
        try:
            # submitit prints sbatch's refusal as well as raising it.
            with submitit.helpers.clean_env(), redirect_stderr(io.StringIO()):
                os.environ.update(kept)
                tasks = executor.map_array(ArrayTask(journal, workspace, request.slots), range(len(work)))
        except (submitit.core.utils.FailedJobError, submitit.core.utils.FailedSubmissionError) as error:
            shutil.rmtree(journal.folder)
            raise FacilError(f"Slurm refused the job, and nothing was started. {str(error).strip()}") from error
    return [(task.job_id, batch) for task, batch in zip(tasks, work, strict=True)]


@dataclass(frozen=True)
class ArrayTask:
    """What a compute node runs. The pool's signal handlers take the place of submitit's."""

    journal: Journal
    workspace: Workspace
    slots: Slots

    def __call__(self, index: int) -> None:
        os.environ["HF_HUB_OFFLINE"] = "1"
        batch, results = self.journal.batches()[index], self.workspace.results
        runs = [run for run in batch if not run.is_finished(results) and self.journal.noted(run)[0] != "failed"]
        for run in runs:
            self.journal.note(run, "queued")
        pool = Pool(self.workspace, self.slots, self.journal, lambda text: print(text, flush=True))
        pool.train(runs)
        if len(pool.finished) + len(pool.failed) < len(runs):
            self._requeue(index)
        if pool.failed:
            raise FacilError(f"{len(pool.failed)} of this job's runs failed: see `facil-lt status`.")

    def _requeue(self, index: int) -> None:
        """A job that Slurm still shows as running was only warned. One that it is ending is left to it."""
        signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        task = queued_tasks([self.journal.job_name]).get((self.journal.job_name, index))
        if task is None or task.state != "RUNNING":
            return
        if int(os.environ.get("SLURM_RESTART_COUNT", 0)) >= MAX_REQUEUES:
            raise FacilError(f"The job was requeued {MAX_REQUEUES} times. Submit it again with a longer --time.")
        print("Saved; requeueing.", flush=True)
        ask("scontrol", "requeue", task.job_id)
