"""How a machine is divided among the runs that train at once."""

import dataclasses
import math
import os
from collections.abc import Sequence

from facil_lt.core.workspace import Workspace
from facil_lt.data.catalog import DatasetSpec
from facil_lt.training.images import READERS

SMALL_IMAGE_SIDE = 64
SMALL_RUNS_PER_GPU = 4


def usable_cores() -> int:
    """Within the affinity mask and any container's quota."""
    import joblib

    return joblib.cpu_count()


def jobs_for_gpus(gpus: int, image_size: int) -> int:
    """One run on small images leaves a GPU waiting for kernel launches."""
    return gpus * (SMALL_RUNS_PER_GPU if image_size <= SMALL_IMAGE_SIDE else 1)


def cores_per_gpu_run(image_size: int) -> int:
    """Small images stay on the GPU. Large ones are streamed, by the readers and one more thread that copies."""
    return 1 if image_size <= SMALL_IMAGE_SIDE else READERS + 2


def gigabytes_per_run(image_size: int) -> int:
    return 3 if image_size <= SMALL_IMAGE_SIDE else 8


def default_jobs(devices: Sequence[str], cores: int, threads: int | None, image_size: int) -> int:
    """On CPU, one-thread runs side by side beat runs with several threads."""
    jobs = cores // (threads or 1)
    if devices[0] != "cpu":
        jobs = min(jobs, jobs_for_gpus(len(devices), image_size))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    return max(1, int(min(jobs, memory / 1e9 / gigabytes_per_run(image_size))))


@dataclasses.dataclass(frozen=True)
class Slots:
    jobs: int
    cores: int
    devices: Sequence[str]

    @property
    def threads(self) -> int:
        return max(1, self.cores // self.jobs)

    def threads_for(self, workspace: Workspace, dataset: DatasetSpec) -> int:
        return workspace.threads or dataset.threads or self.threads

    def device(self, slot: int) -> str:
        return self.devices[slot % len(self.devices)]

    def workspace(self, shared: Workspace, slot: int) -> Workspace:
        return dataclasses.replace(shared, device=self.device(slot))
