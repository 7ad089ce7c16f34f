"""A sweep's runs as plain data, which workers, Slurm jobs and `status` can all hold."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from facil_lt.core.records import RECORD_NAME


@dataclass(frozen=True)
class Run:
    given: dict[str, Any]
    names: list[str]
    """Its folder here, then the one that it has on hardware where `--precision auto` picks the other format."""
    base: str
    """Equal for runs that share their base task."""

    @property
    def name(self) -> str:
        return self.names[0]

    @property
    def key(self) -> str:
        """The same on every machine."""
        return " ".join(sorted(self.names))

    def folders(self, results: Path) -> list[Path]:
        return [results / "runs" / name for name in self.names]

    def is_finished(self, results: Path) -> bool:
        return any((folder / RECORD_NAME).exists() for folder in self.folders(results))

    def is_training(self, results: Path) -> bool:
        return any(is_held(folder / "lock") for folder in self.folders(results))


def by_base(runs: Iterable[Run]) -> list[list[Run]]:
    groups: dict[str, list[Run]] = {}
    for run in runs:
        groups.setdefault(run.base, []).append(run)
    return list(groups.values())


def is_held(lock_file: Path) -> bool:
    if not lock_file.exists():
        return False
    try:
        with FileLock(lock_file, timeout=0):
            return False
    except Timeout:
        return True
