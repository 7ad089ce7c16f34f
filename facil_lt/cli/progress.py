"""Progress bars for one run, on stderr."""

import math
from typing import Any, Self

from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from facil_lt.cli.display import plain_console
from facil_lt.runner.plan import Plan
from facil_lt.training.observer import LineObserver, Titled


class RunProgress(LineObserver):
    """In a log file, where bars cannot be drawn, it writes a line a minute."""

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.console = plain_console(stderr=True)
        columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
        self.bars = Progress(
            *columns,
            TimeRemainingColumn(),
            console=self.console,
            transient=True,
            refresh_per_second=2,
            disable=not self.console.is_terminal,
        )
        settings = plan.settings
        # The whole run is measured in first-stage steps, which are nearly all of its time.
        self.steps_per_task = [
            epochs * math.ceil(images / settings.batch_size)
            for epochs, images in zip(plan.epochs_per_task, plan.training_images(), strict=True)
        ]
        self.run_bar = self.bars.add_task("Whole run", total=sum(self.steps_per_task), visible=any(self.steps_per_task))
        self.phase_bar = self.bars.add_task("")
        self.in_first_stage = False

    def __enter__(self) -> Self:
        self.bars.start()
        return self

    def __exit__(self, *error: object) -> None:
        self.bars.stop()

    def message(self, text: str) -> None:
        self.console.print(text)

    def phase_started(self, task: int, phase: Titled, steps: int, steps_done: int) -> None:
        self.bars.reset(self.phase_bar, total=steps, completed=steps_done, description=f"Task {task}, {phase.name}")
        self.in_first_stage = phase.main
        if self.in_first_stage:
            self.bars.reset(self.run_bar, completed=sum(self.steps_per_task[:task]) + steps_done)

    def step_done(self) -> None:
        self.bars.advance(self.phase_bar)
        if self.in_first_stage:
            self.bars.advance(self.run_bar)

    def images_encoded(self, done: int, total: int) -> None:
        if not done:
            self.bars.reset(self.phase_bar, total=total)
        self.bars.update(self.phase_bar, completed=done)
        super().images_encoded(done, total)

    def show_status(self, text: str) -> None:
        self.bars.update(self.phase_bar, description=text)
        if self.bars.disable:
            left = self.bars.tasks[0].time_remaining
            super().show_status(text + (f", about {math.ceil(left / 60)} min left" if left else ""))

    def task_done(self, task: int, scores: dict[str, Any]) -> None:
        self.message(f"Task {task} of {len(self.steps_per_task) - 1}: accuracy {scores['accuracy']:.2f}%")
