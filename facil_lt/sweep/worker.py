"""A process that trains the runs it is sent, one after another."""

import dataclasses
import os
import signal
import sys
import time
import traceback
from contextlib import redirect_stderr, redirect_stdout, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, Literal

from facil_lt.core.devices import GpuUnusable
from facil_lt.core.errors import FacilError, GpuFull, Stopped, explaining_full_gpu
from facil_lt.core.workspace import Workspace
from facil_lt.sweep.runs import Run
from facil_lt.sweep.slots import Slots
from facil_lt.training.observer import LineObserver, Titled

Event = Literal["task", "finished", "stopped", "failed", "crashed", "full", "unusable"]
STOP = "stop"


class _Reporter(LineObserver):
    """Writes the run's log. It stops when the sweep says so, and when the sweep has died."""

    def __init__(self, sweep: Connection) -> None:
        super().__init__()
        self.sweep = sweep

    def message(self, text: str) -> None:
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, flush=True)

    def phase_started(self, task: int, phase: Titled, steps: int, steps_done: int) -> None:
        if task:
            self._send(task)

    def task_done(self, task: int, scores: dict[str, Any]) -> None:
        self.message(f"Task {task}: accuracy {scores['accuracy']:.2f}%")
        self._send(task + 1)

    def _send(self, tasks_done: int) -> None:
        with suppress(OSError):
            self.sweep.send(("task", tasks_done))

    def should_stop(self) -> bool:
        return self.sweep.poll()


def serve(sweep: Connection, workspace: Workspace, slots: Slots, environment: dict[str, str]) -> None:
    for number in stop_signals():
        signal.signal(number, signal.SIG_IGN)
    os.environ.update(environment)
    with suppress(EOFError, OSError):
        while True:
            if (order := sweep.recv()) == STOP:
                continue
            run, log = order
            with log.open("a", encoding="utf-8") as file, redirect_stdout(file), redirect_stderr(file):
                outcome = _train(run, workspace, slots, _Reporter(sweep), log)
            sweep.send(outcome)


def stop_signals() -> list[signal.Signals]:
    """Terminals and Slurm send these to every process of a sweep. Only the first process acts on them."""
    return [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR2") if hasattr(signal, name)]


def _train(run: Run, workspace: Workspace, slots: Slots, reporter: _Reporter, log: Path) -> tuple[Event, Any]:
    # Late, so that torch starts under the worker's environment.
    from facil_lt.runner.experiment import run_plan
    from facil_lt.runner.plan import make_plan

    try:
        plan = make_plan(run.given, workspace)
        if plan.name not in run.names:
            raise FacilError("Its approach file or its images have changed since the sweep began. Start it again.")
        threads = slots.threads_for(workspace, plan.settings.dataset_spec)
        plan = dataclasses.replace(plan, workspace=dataclasses.replace(workspace, threads=threads))
        reporter.message(f"Process {os.getpid()} on {plan.device}, {threads} thread(s), for {plan.folder}.")
        with explaining_full_gpu():
            return "finished", run_plan(plan, reporter)["avg_inc_acc"]
    except Stopped:
        reporter.message("Saved and stopped.")
        return "stopped", None
    except (GpuFull, GpuUnusable) as error:
        reporter.message(str(error))
        return "full" if isinstance(error, GpuFull) else "unusable", str(error)
    except (FacilError, OSError) as error:
        reporter.message(str(error))
        return "failed", str(error)
    except Exception as error:
        traceback.print_exc(file=sys.stderr)
        first_line = str(error).partition("\n")[0]
        return "crashed", f"{type(error).__name__}: {first_line} (traceback in {log})"
