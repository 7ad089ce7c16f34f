"""Helpers for the tests of sweeps."""

import json

from support import QUICK, outcome

from facil_lt.core.workspace import Workspace
from facil_lt.runner.experiment import run_plan
from facil_lt.runner.plan import make_plan

QUICK_FLAGS = [text for name, value in QUICK.items() for text in (f"--{name}", str(value))] + ["--device", "cpu"]

# In the last task, a run acts on the files beside this one that are named after its seed.
OBEDIENT = '''
import multiprocessing
import os
import signal
import time
from pathlib import Path

import torch

from facil_lt.approaches.base import Approach
from facil_lt.core.devices import GpuUnusable


class Obedient(Approach):
    """Fine-tuning that a test can interrupt at a known point."""

    def supervised_loss(self, output, labels):
        order = Path(__file__).with_name(str(self.settings.seed)).with_suffix
        if len(self.classes_per_task) == 3:
            if order(".crawl").exists():
                order(".crawling").touch()
                time.sleep(0.5)
            if order(".terminate").exists():
                order(".terminate").unlink()
                os.kill(multiprocessing.parent_process().pid, signal.SIGTERM)
            if order(".kill-job").exists():
                order(".kill-job").unlink()
                os.kill(multiprocessing.parent_process().pid, signal.SIGKILL)
                os.kill(os.getpid(), signal.SIGKILL)
            if order(".die-once").exists() or order(".die").exists():
                order(".die-once").unlink(missing_ok=True)
                os.kill(os.getpid(), signal.SIGKILL)
            if order(".full").exists() or order(".full-once").exists():
                order(".full-once").unlink(missing_ok=True)
                raise torch.OutOfMemoryError("CUDA out of memory.")
            if order(".busy-once").exists():
                order(".busy-once").unlink()
                raise GpuUnusable("It may be in exclusive mode.")
            if order(".raise").exists():
                raise KeyError("a bug in the approach")
        return super().supervised_loss(output, labels)
'''


def obedient_approach(folder, *orders):
    (folder / "obedient.py").write_text(OBEDIENT)
    for order in orders:
        (folder / order).touch()
    return folder / "obedient.py"


def records(results):
    return {path.parent.name: json.loads(path.read_text()) for path in sorted(results.glob("runs/*/result.json"))}


def outcomes(results):
    return {name: outcome(record) for name, record in records(results).items()}


def unshared_outcomes(results, runs):
    """The runs trained one by one, with no cache."""
    for given in runs:
        run_plan(make_plan(QUICK | given, Workspace(results=results, device="cpu", cache_gb=0)))
    return outcomes(results)


def base_tasks_trained(results):
    return sum(not record["phases"][0]["cached"] for record in records(results).values())


def states(cli, *flags):
    return {run["name"]: run for run in json.loads(cli("status", "--json", *flags).stdout)}


def by_seed(cli, *flags):
    return {int(name.split("_seed")[1][0]): run for name, run in states(cli, *flags).items()}
