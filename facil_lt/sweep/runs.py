"""A sweep's runs as plain data, which workers, Slurm jobs and `status` can all hold."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from facil_lt.core.records import RECORD_NAME

LONGEST_LABEL = 200


@dataclass(frozen=True)
class Run:
    given: dict[str, Any]
    names: list[str]
    """Its folder here, then the one that it has on hardware where `--precision auto` picks the other format."""
    base: str
    """Equal for runs that share their base task."""
    label: str = ""
    """The values that tell it from the sweep's other runs."""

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


def labelled(runs: Sequence[Run]) -> list[Run]:
    """A label is also the name of a log file, so it is short, plain and unique on any file system."""
    names = {name for run in runs for name in run.given}
    varying = {name for name in names if len({repr(run.given.get(name)) for run in runs}) > 1}
    result, seen = [], Counter[str]()
    for run in runs:
        pairs = (f"{name}={_brief(value)}" for name, value in run.given.items() if name in varying)
        label = re.sub(r"[^\w.,=+-]", "-", ",".join(pairs), flags=re.ASCII)[:LONGEST_LABEL]
        label = label or run.name.rpartition("_")[0]
        seen[label.lower()] += 1
        count = seen[label.lower()]
        result.append(replace(run, label=label if count == 1 else f"{label}~{count}"))
    return result


def _brief(value: Any) -> str:
    if isinstance(value, list):
        return "-".join(map(str, value))
    return Path(value).name if isinstance(value, str) and Path(value).is_absolute() else str(value)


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
