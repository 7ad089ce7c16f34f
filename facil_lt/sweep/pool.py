"""Keeps a machine's workers busy with a sweep's runs."""

import math
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import wait
from typing import Any

from facil_lt.core.workspace import Workspace
from facil_lt.sweep.journal import Journal
from facil_lt.sweep.runs import Run
from facil_lt.sweep.slots import Slots
from facil_lt.sweep.worker import STOP, serve, stop_signals

POLL_SECONDS = 0.2


@contextmanager
def _handling_stop_signals(handler: Any) -> Iterator[None]:
    previous = {number: signal.signal(number, handler) for number in stop_signals()}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def _context() -> Any:
    """On Linux one server imports torch, and every worker is forked from it at no further cost."""
    if sys.platform != "linux":
        return multiprocessing.get_context("spawn")
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(
        ["facil_lt.runner.experiment", *(m for m in sys.modules if m.startswith("facil_lt."))]
    )
    # The server inherits this, and so outlives a signal to the whole job.
    with _handling_stop_signals(signal.SIG_IGN):
        forkserver.ensure_running()
    return multiprocessing.get_context("forkserver")


class _Worker:
    def __init__(self, context: Any, workspace: Workspace, slots: Slots) -> None:
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=serve, args=(theirs, workspace, slots, dict(os.environ)))
        self.process.start()
        theirs.close()
        self.run: Run | None = None
        self.in_base_task = False
        self.had_company = False
        """Whether another worker has held its device since its run began."""

    def send(self, order: object) -> None:
        # A dead worker is noticed when its pipe is read.
        with suppress(OSError):
            self.pipe.send(order)

    def close(self) -> None:
        self.pipe.close()
        self.process.join(0 if self.run else 10)
        self.process.kill()
        self.process.join()


class Pool:
    """Runs start in the order given, except that none starts only to wait for another's base task."""

    def __init__(self, workspace: Workspace, slots: Slots, journal: Journal, say: Callable[[str], None]) -> None:
        self.workspace, self.slots, self.journal, self.say = workspace, slots, journal, say
        self.finished: list[Run] = []
        self.failed: dict[str, str] = {}
        self.signal: int | None = None
        """The signal that stopped the pool, if one did."""
        self._waiting: list[Run] = []
        self._workers: dict[int, _Worker] = {}
        self._open_slots = list(range(slots.jobs))
        self._killed_once: set[str] = set()
        self._total = 0
        self._kill_at = math.inf

    def train(self, runs: Sequence[Run], stop_at: float = math.inf, kill_at: float = math.inf) -> None:
        """At `stop_at` on the monotonic clock, runs are asked to save and stop. At `kill_at` they are ended."""
        self._waiting, self._total, self._kill_at = list(runs), len(runs), kill_at
        if not runs or time.monotonic() >= stop_at:
            return
        context = _context()
        with _handling_stop_signals(self._on_signal):
            try:
                while (self._waiting or self._busy()) and self.signal is None and time.monotonic() < stop_at:
                    self._assign(context)
                    self._listen()
                if self._busy():
                    self.say("Saving the runs in progress.")
                for worker in self._busy():
                    worker.send(STOP)
                while self._busy() and time.monotonic() < self._kill_at:
                    self._listen()
            finally:
                for worker in self._workers.values():
                    worker.pipe.close()
                for worker in self._workers.values():
                    worker.close()

    def _on_signal(self, number: int, frame: object) -> None:
        if self.signal == number == signal.SIGINT:
            self._kill_at = 0
        self.signal = number

    def _busy(self) -> list[_Worker]:
        return [worker for worker in self._workers.values() if worker.run]

    def _beside(self, slot: int) -> list[int]:
        device = self.slots.device(slot)
        return [other for other in self._open_slots if other != slot and self.slots.device(other) == device]

    def _next_run(self) -> Run | None:
        blocked = {worker.run.base for worker in self._busy() if worker.run and worker.in_base_task}
        ready = (run for run in self._waiting if run.base not in blocked)
        # A run that another process holds stays in the list, in case that process gives it up.
        return next((run for run in ready if not run.is_training(self.workspace.results)), None)

    def _assign(self, context: Any) -> None:
        for slot in self._open_slots:
            if slot in self._workers and self._workers[slot].run:
                continue
            if (run := self._next_run()) is None:
                return
            if slot not in self._workers:
                self._workers[slot] = _Worker(context, self.slots.workspace(self.workspace, slot), self.slots)
            worker = self._workers[slot]
            self._waiting.remove(run)
            worker.run, worker.in_base_task = run, True
            neighbours = [self._workers[other] for other in self._beside(slot) if other in self._workers]
            for each in (worker, *neighbours):
                each.had_company = bool(neighbours)
            self.journal.note(run, "running")
            self.say(f"Started   {run.label or run.name}")
            worker.send((run, self.journal.log(run)))

    def _listen(self) -> None:
        ready = wait([worker.pipe for worker in self._workers.values()], POLL_SECONDS)
        for slot, worker in list(self._workers.items()):
            if worker.pipe not in ready:
                continue
            try:
                event, detail = worker.pipe.recv()
            except (EOFError, OSError):
                event, detail = "died", None
            if event == "task":
                worker.in_base_task = False
                continue
            run, worker.run = worker.run, None
            if event in ("died", "crashed", "full", "unusable"):
                # After an unknown error, such as one from CUDA, the process may be unfit for another run.
                self._workers.pop(slot).close()
            if run and event in ("full", "unusable") and self._make_room(slot, event, worker.had_company):
                reason = "had no memory left" if event == "full" else "could not be used"
                self._retry(run, f"{self.slots.device(slot)} {reason}; going on with {len(self._open_slots)} at once.")
            elif run and event == "unusable":
                hopeless, self._waiting = [run, *self._waiting], []
                for each in hopeless:
                    self._settle(each, event, detail)
            elif run:
                self._settle(run, event, _death(worker.process.exitcode) if event == "died" else detail)

    def _make_room(self, slot: int, event: str, had_company: bool) -> bool:
        """Gives up the slot if that can help, and says whether its run deserves another try.

        A GPU that is merely full keeps its last slot: a run that does not fit there alone is itself at fault.
        """
        spare = len(self._open_slots) > 1 if event == "unusable" else had_company and bool(self._beside(slot))
        if spare:
            self._open_slots.remove(slot)
        return spare or had_company

    def _retry(self, run: Run, why: str) -> None:
        self._waiting.insert(0, run)
        self.journal.note(run, "queued")
        self.say(f"Retrying  {run.label or run.name}: {why}")

    def _settle(self, run: Run, event: str, detail: Any) -> None:
        if event == "finished":
            self.finished.append(run)
            self.say(f"Finished  {run.label or run.name}: {detail:.2f}  ({len(self.finished)} of {self._total})")
        elif event == "stopped":
            self.journal.note(run, "queued")
        elif event == "died" and run.name not in self._killed_once:
            self._killed_once.add(run.name)
            self._retry(run, detail)
        else:
            self.failed[run.label or run.name] = detail
            self.journal.note(run, "failed", detail)
            self.say(f"Failed    {run.label or run.name}: {detail}")


def _death(exit_code: int) -> str:
    if exit_code >= 0:
        return f"Its process exited with status {exit_code}."
    advice = " If memory ran out, lower --jobs." if -exit_code == signal.SIGKILL else ""
    return f"Its process was ended by signal {-exit_code} ({signal.strsignal(-exit_code)}).{advice}"
