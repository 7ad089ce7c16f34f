"""TensorBoard logs of a run."""

from pathlib import Path
from typing import Any

from facil_lt.core.errors import FacilError
from facil_lt.training.observer import Observer, Titled


class TensorBoardLog(Observer):
    """Logs losses by epoch and scores by task, and passes every event on."""

    def __init__(self, folder: Path, inner: Observer) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError as error:
            raise FacilError("--tensorboard needs the tensorboard package: pip install tensorboard") from error
        self.writer, self.inner = SummaryWriter(str(folder)), inner

    def message(self, text: str) -> None:
        self.inner.message(text)

    def phase_started(self, task: int, phase: Titled, steps: int, steps_done: int) -> None:
        self.inner.phase_started(task, phase, steps, steps_done)

    def step_done(self) -> None:
        self.inner.step_done()

    def epoch_done(self, task: int, phase: str, epoch: int, loss: float) -> None:
        self.writer.add_scalar(f"loss/task {task}/{phase}", loss, epoch)
        self.inner.epoch_done(task, phase, epoch, loss)

    def images_encoded(self, done: int, total: int) -> None:
        self.inner.images_encoded(done, total)

    def task_done(self, task: int, scores: dict[str, Any]) -> None:
        for name, value in scores.items():
            if isinstance(value, float):
                self.writer.add_scalar(f"scores/{name}", value, task)
        self.inner.task_done(task, scores)

    def should_stop(self) -> bool:
        return self.inner.should_stop()

    def close(self) -> None:
        self.writer.close()
