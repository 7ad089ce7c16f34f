"""A sweep's folder under results/sweeps: its list of runs, their logs, and what last happened to each.

Each file has one writer, so jobs on different nodes need no lock. Whether a run is finished is never kept here.
"""

import dataclasses
import json
import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from facil_lt.core.errors import FacilError
from facil_lt.core.files import write_atomically
from facil_lt.sweep.runs import Run

Engine = Literal["local", "slurm"]


@dataclass(frozen=True)
class Journal:
    folder: Path

    @classmethod
    def create(cls, results: Path, engine: Engine, batches: Sequence[Sequence[Run]]) -> "Journal":
        """A batch is the runs of one array task; a local sweep has one."""
        name = f"{datetime.now(UTC):%Y%m%d-%H%M%S-%f}-{uuid.uuid4().hex[:4]}-{engine}"
        journal = cls(results / "sweeps" / name)
        listed = [[dataclasses.asdict(run) for run in batch] for batch in batches]
        write_atomically(journal.folder / "runs.json", json.dumps(listed))
        return journal

    @classmethod
    def all(cls, results: Path) -> list["Journal"]:
        """Oldest first."""
        return [cls(path.parent) for path in sorted((results / "sweeps").glob("*/runs.json"))]

    @property
    def on_slurm(self) -> bool:
        return self.folder.name.endswith("-slurm")

    @property
    def job_name(self) -> str:
        return f"facil-lt-{self.folder.name.removesuffix('-slurm')}"

    @property
    def lock_file(self) -> Path:
        """Held while a local sweep lives."""
        return self.folder / "lock"

    def batches(self) -> list[list[Run]]:
        path = self.folder / "runs.json"
        try:
            return [[Run(**run) for run in batch] for batch in json.loads(path.read_bytes())]
        except (ValueError, TypeError) as error:
            raise FacilError(f"{path} is damaged. Delete its folder, which holds no results.") from error

    def log(self, run: Run) -> Path:
        return self.folder / f"{run.label or run.name}.log"

    def note(self, run: Run, state: Literal["queued", "running", "failed"], cause: str = "") -> None:
        write_atomically(self.folder / f"{run.name}.state", f"{state}\n{cause}")

    def noted(self, run: Run) -> tuple[str, str]:
        """The state, and the cause of a failure."""
        with suppress(FileNotFoundError):
            state, _, cause = (self.folder / f"{run.name}.state").read_text("utf-8", "replace").partition("\n")
            return state, cause
        return "queued", ""
