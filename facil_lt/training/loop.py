"""The training loop.

A phase's progress is saved under a key made of all its inputs. That one file serves to resume a killed run and, kept in
the shared cache, to spare another run the same work.
"""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from facil_lt.core.errors import Diverged, Stopped
from facil_lt.core.options import LARGEST
from facil_lt.core.provenance import numerics
from facil_lt.core.seeds import derive_seed
from facil_lt.training.cache import Cache
from facil_lt.training.observer import Observer
from facil_lt.training.phase import Phase
from facil_lt.training.phase_state import PhaseState, seed_generators
from facil_lt.training.step import Step, make_step

CHECKPOINT_SECONDS = 60.0
UNSAVABLE = (
    "Task {task}, {phase}: its state cannot be saved, so if it is interrupted it starts again. "
    "To resume within it, keep that state in tensors that exist beforehand and change in place."
)


@contextmanager
def holding(lock_file: Path, observer: Observer, waiting_message: str) -> Iterator[None]:
    """Hold a lock, and stay stoppable while waiting for it."""
    lock_file.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(lock_file)
    with suppress(Timeout):
        lock.acquire(timeout=0)
    if not lock.is_locked:
        observer.message(waiting_message)
    while not lock.is_locked:
        if observer.should_stop():
            raise Stopped
        with suppress(Timeout):
            lock.acquire(timeout=1)
    try:
        yield
    finally:
        lock.release()


@dataclass
class Trainer:
    device: torch.device
    seed: int
    run: str
    own: Cache
    """The run's alone, so that no other run can push an unfinished step out of it."""
    shared: Cache | None
    observer: Observer
    cuda_graphs: bool = False
    seconds_waited: float = 0.0

    def train(self, task: int, phase: Phase) -> dict[str, Any]:
        """Train a phase, or as much of it as is not saved already, and return its entry for the record."""
        with phase.active():
            seed = derive_seed(self.seed, task, phase.name)
            step = make_step(phase, self.device, self.cuda_graphs)
            state = PhaseState(step, (Trainer, seed, numerics(self.device)), self.device)
            key, asked = state.key if task else f"base-{state.key}", time.perf_counter()
            waiting = f"Waiting for another run that is training the same {'phase' if task else 'base task'}."
            with holding(self.shared.lock(key), self.observer, waiting) if self.shared else nullcontext():
                self.seconds_waited += time.perf_counter() - asked
                entry = self._train(task, step, seed, state, key)
        if self.shared:
            self.shared.trim()
        return entry

    def _train(self, task: int, step: Step, seed: int, state: PhaseState, key: str) -> dict[str, Any]:
        phase = step.phase
        seed_generators(seed)
        if saved := (self.shared and self.shared.load(key)) or self.own.load(key):
            state.restore(saved.pop("state"))
        saved = saved or {"steps": 0, "seconds": 0.0, "cpu_seconds": 0.0, "run": self.run}
        total, started, cpu_started = phase.epochs * phase.feed.steps, time.perf_counter(), time.process_time()

        def times() -> dict[str, float]:
            return {
                "seconds": saved["seconds"] + time.perf_counter() - started,
                "cpu_seconds": saved["cpu_seconds"] + time.process_time() - cpu_started,
            }

        self.observer.phase_started(task, phase, total, saved["steps"])
        saved_at, savable = started, True
        for done in self._steps(task, step, seed, saved["steps"]):
            stop = self.observer.should_stop()
            if savable and (stop or done == total or time.perf_counter() - saved_at >= CHECKPOINT_SECONDS):
                if savable := state.is_whole():
                    cache = self.shared if self.shared and (done == total or not task) else self.own
                    cache.save(key, {"steps": done, "run": self.run, **times(), "state": state.saved()})
                else:
                    self.observer.message(UNSAVABLE.format(phase=phase.name, task=task))
                saved_at = time.perf_counter()
            if stop:
                raise Stopped
        return {
            "task": task,
            "name": phase.name,
            "main": phase.main,
            "epochs": int(phase.plateau.epochs) if phase.plateau else phase.epochs,
            "images": phase.feed.size,
            **{name: round(seconds, 3) for name, seconds in times().items()},
            "restored_seconds": round(saved["seconds"], 3),
            "cached": saved["run"] != self.run,
        }

    def _steps(self, task: int, step: Step, seed: int, done: int) -> Iterator[int]:
        """Take the steps that follow `done`, yielding the count after each."""
        phase, steps = step.phase, step.phase.feed.steps
        # A step of its own, and so graphs of its own: the two phases may draw batches of the same shapes.
        interlude = phase.interlude and make_step(phase.interlude, self.device, self.cuda_graphs)
        for epoch in range(done // steps, phase.epochs):
            for drawn in phase.feed.draw(seed, epoch, done % steps):
                _set_rates(phase, done / steps, phase.rate_share)
                step(drawn)
                done += 1
                self.observer.step_done()
                if done % steps == 0:
                    if interlude:
                        _run_whole_epoch(interlude, derive_seed(seed, interlude.phase.name), epoch, phase.rate_share)
                        phase.activate()
                    self._end_epoch(task, step, epoch)
                    if phase.plateau and phase.plateau.is_over:
                        yield phase.epochs * steps
                        return
                yield done

    def _end_epoch(self, task: int, step: Step, epoch: int) -> None:
        loss = step.loss_sum.item() / step.phase.feed.steps
        if not math.isfinite(loss):
            raise Diverged(
                f"The loss became {loss} in task {task}, epoch {epoch + 1} of {step.phase.name}. "
                "Try a lower --lr or a lower loss weight."
            )
        step.loss_sum.zero_()
        if step.phase.plateau:
            step.phase.plateau.end_epoch(step.phase.network, step.phase.objective, loss)
        self.observer.epoch_done(task, step.phase.name, epoch + 1, loss)


def _set_rates(phase: Phase, epochs_done: float, share: float) -> None:
    for optimiser in phase.optimisers:
        optimiser.rate.fill_(min(share * optimiser.schedule(epochs_done), LARGEST[float]))


def _run_whole_epoch(step: Step, seed: int, epoch: int, rate_share: float) -> None:
    """No checkpoint falls inside it."""
    phase = step.phase
    phase.activate()
    for position, drawn in enumerate(phase.feed.draw(seed, epoch)):
        _set_rates(phase, epoch + position / phase.feed.steps, rate_share)
        step(drawn)
