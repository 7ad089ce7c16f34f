"""Where a run's files lie, and how it uses the machine."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import platformdirs

from facil_lt.core.errors import FacilError


def cache_dir() -> Path:
    """Where decoded images are kept. The data folder itself may be read-only."""
    return Path(os.environ.get("FACIL_LT_CACHE") or platformdirs.user_cache_path("facil-lt")).expanduser()


def default_data_dir() -> Path:
    return Path(os.environ.get("FACIL_LT_DATA") or cache_dir()).expanduser()


@dataclass(frozen=True)
class Workspace:
    """Where and how runs are carried out. None of this enters a record's settings."""

    results: Path = Path("results")
    data_dir: Path = field(default_factory=default_data_dir)
    device: str = "auto"
    threads: int | None = None
    cache_gb: float = 2.0
    cuda_graphs: bool = False
    tensorboard: bool = False

    def __post_init__(self) -> None:
        if Path(self.results).is_file():
            raise FacilError(f"--results {self.results} is a file, not a folder.")
        if (self.threads is not None and self.threads < 1) or not self.cache_gb >= 0:
            raise FacilError("--threads must be at least 1, and --cache-gb at least 0.")
