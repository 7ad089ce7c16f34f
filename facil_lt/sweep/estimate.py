"""How long a sweep's unfinished runs will take."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facil_lt.approaches.base import Approach
from facil_lt.config.setup import Setup, restore
from facil_lt.core.errors import FacilError
from facil_lt.core.records import Record, find_records, main_phases, read_record
from facil_lt.sweep.survey import Entry
from facil_lt.sweep.work import Work, work_per_task

# Measured on an AMD EPYC: ResNet-32, 128 images of 32 pixels, bf16, one core; and the gain from a second thread.
CPU_STEP_SECONDS, FORWARD_SHARE, TWO_THREAD_GAIN = 0.20, 0.225, 1.7
# Assumed.
FLOAT32_FACTOR, GPU_STEP_SECONDS, STEP_OVERHEAD_SECONDS = 1.65, 0.01, 0.003
# Multiplications relative to ResNet-32 at the same image size. Any other network counts as ResNet-32.
NETWORK_COST = {"resnet8": 0.18, "resnet18": 0.54}


@dataclass(frozen=True)
class Estimate:
    seconds: dict[str, float]
    """Each run's time on one core or one GPU slot, without a base task that an earlier run trains."""
    from_records: int
    """How many of them were scaled by finished records."""


def estimate(entries: Sequence[Entry], results: Path, hardware: str, on_cpu: bool) -> Estimate:
    ratios = _measured_ratios(results, hardware, on_cpu)
    seconds, bases, from_records = {}, set(), 0
    for entry in entries:
        ratio = next((ratios[kind] for kind in _kinds(entry.settings.values) if kind in ratios), None)
        tasks = _nominal(entry.settings, entry.work, on_cpu)
        seconds[entry.run.name] = (ratio or 1) * sum(tasks[1:] if entry.run.base in bases else tasks)
        from_records += ratio is not None
        bases.add(entry.run.base)
    return Estimate(seconds, from_records)


def gain_from(threads: int) -> float:
    """Amdahl's law, through the gain measured for two threads."""
    serial = 2 / TWO_THREAD_GAIN - 1
    return 1 / (serial + (1 - serial) / threads)


def _nominal(settings: Setup, tasks: Sequence[Work], on_cpu: bool) -> list[float]:
    """Each task's seconds at the stated rates."""
    approach, stage = settings.approach_part.cls, settings.stage_part.cls
    size = NETWORK_COST.get(settings.network, 1) * (settings.image_size / 32) ** 2
    teacher = 0 if approach.distillation_loss is Approach.distillation_loss else FORWARD_SHARE
    seconds = []
    for task, work in enumerate(tasks):
        cost = approach.step_cost(settings) * stage.step_cost(settings) * (1 + teacher if task else 1)
        arithmetic = size * (work.epochs * work.images * cost + work.encoded * FORWARD_SHARE) / 128
        steps = work.epochs * math.ceil(work.images / settings.batch_size)
        if on_cpu:
            arithmetic *= 1 if settings.precision == "bf16" else FLOAT32_FACTOR
            seconds.append(arithmetic * CPU_STEP_SECONDS + steps * STEP_OVERHEAD_SECONDS)
        else:
            seconds.append(GPU_STEP_SECONDS * max(steps, arithmetic / 10))
    return seconds


def nominal_seconds(record: Record) -> float:
    """What the stated rates give for a finished run. A step's epochs need not be the base task's."""
    trained = {phase["task"]: (phase["epochs"], phase["images"]) for phase in main_phases(record)}
    first_stages = [trained.get(task, (0, 0)) for task in range(len(record["classes_per_task"]))]
    work = work_per_task(first_stages, record)
    return sum(_nominal(restore(record["settings"]), work, record["device"] == "cpu"))


def _kinds(values: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """The groups of records that say something about a run, the most alike first."""
    alike = tuple(values[name] for name in ("network", "image_size", "precision", "approach", "stage2", "epochs"))
    return [alike, alike[:5], alike[:3]]


def _measured_ratios(results: Path, hardware: str, on_cpu: bool) -> dict[tuple[Any, ...], float]:
    """Real over nominal time, for each kind of run that has finished on this hardware."""
    real: dict[tuple[Any, ...], float] = defaultdict(float)
    nominal: dict[tuple[Any, ...], float] = defaultdict(float)
    for path in find_records(results):
        with suppress(FacilError, KeyError, TypeError):
            record = read_record(path)
            if record["hardware"] != hardware or (record["device"] == "cpu") != on_cpu:
                continue
            expected = nominal_seconds(record)
            for kind in _kinds(record["settings"]):
                real[kind] += record["seconds_unshared"] * (gain_from(record["threads"]) if on_cpu else 1)
                nominal[kind] += expected
    return {kind: real[kind] / nominal[kind] for kind in real}
