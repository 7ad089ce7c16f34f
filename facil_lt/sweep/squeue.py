"""Slurm's own commands. `sacct` is never used, because a cluster may keep no accounts."""

import os
import shutil
import subprocess
from dataclasses import dataclass

from facil_lt.core.errors import FacilError

TIMEOUT_SECONDS = 120


@dataclass(frozen=True)
class QueuedTask:
    job_id: str
    state: str
    reason: str


def require_slurm() -> None:
    if missing := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
        raise FacilError(f"Slurm's {', '.join(missing)} cannot be found here. Run this on the cluster's login node.")


def ask(*command: str) -> str:
    # A user's SQUEUE_* defaults would filter the list, and a hidden job would be submitted twice.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", env=environment, timeout=TIMEOUT_SECONDS)
    except subprocess.TimeoutExpired as error:
        raise FacilError(f"Slurm's {command[0]} gave no answer in {TIMEOUT_SECONDS} s.") from error
    if done.returncode:
        raise FacilError(f"Slurm's {command[0]} failed: {done.stderr.strip()}")
    return done.stdout


def queued_tasks(job_names: list[str]) -> dict[tuple[str, int], QueuedTask]:
    """The array tasks that wait or run, by job name and index."""
    listing = ask("squeue", "--noheader", "--all", "--array", "--name", ",".join(job_names), "--format=%j|%K|%i|%T|%r")
    # With SLURM_CLUSTERS, a line may name the cluster.
    rows = (line.split("|", 4) for line in listing.splitlines() if "|" in line)
    return {(name, int(index) if index.isdecimal() else 0): QueuedTask(*rest) for name, index, *rest in rows}
