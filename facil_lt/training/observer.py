"""How a run tells its caller what it is doing."""

import time
from typing import Any, Protocol

LOG_LINE_SECONDS = 60


class Titled(Protocol):
    """What an observer sees of a phase."""

    @property
    def name(self) -> str: ...

    @property
    def main(self) -> bool: ...


class Observer:
    """Does nothing. Progress bars, logs and time limits override what they need."""

    def message(self, text: str) -> None:
        pass

    def phase_started(self, task: int, phase: Titled, steps: int, steps_done: int) -> None:
        pass

    def step_done(self) -> None:
        pass

    def epoch_done(self, task: int, phase: str, epoch: int, loss: float) -> None:
        pass

    def images_encoded(self, done: int, total: int) -> None:
        """Told as a pass that computes features begins, and after each of its batches."""

    def task_done(self, task: int, scores: dict[str, Any]) -> None:
        pass

    def should_stop(self) -> bool:
        """Asked after every step and batch of features. True makes the run save its progress and raise `Stopped`."""
        return False


class LineObserver(Observer):
    """Where bars cannot be drawn: a message now and then says how far the run has come."""

    def __init__(self, seconds_apart: float = LOG_LINE_SECONDS) -> None:
        self.seconds_apart, self.shown_at = seconds_apart, time.monotonic()

    def show_status(self, text: str) -> None:
        if time.monotonic() - self.shown_at >= self.seconds_apart:
            self.shown_at = time.monotonic()
            self.message(text)

    def epoch_done(self, task: int, phase: str, epoch: int, loss: float) -> None:
        self.show_status(f"Task {task}, {phase}, epoch {epoch}, loss {loss:.3f}")

    def images_encoded(self, done: int, total: int) -> None:
        self.show_status(f"Features of {done:,} of {total:,} images")
