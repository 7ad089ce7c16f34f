"""How long a sweep's unfinished runs will take."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facil_lt.config.setup import restore
from facil_lt.core.errors import FacilError
from facil_lt.core.records import RECORD_NAME, main_phases, read_record
from facil_lt.sweep.survey import Entry

# Measured on one AMD EPYC core: ResNet-32, 128 images of 32 pixels, bf16.
CPU_STEP_SECONDS, TEACHER_FACTOR = 0.20, 1.225
# Assumed.
FLOAT32_FACTOR, FORWARD_SHARE, GPU_STEP_SECONDS, STEP_OVERHEAD_SECONDS = 1.65, 1 / 3, 0.01, 0.003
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
        values = entry.settings.values
        ratio = next((ratios[kind] for kind in _kinds(values) if kind in ratios), None)
        tasks = range(entry.run.base in bases, len(entry.images))
        training = sum(_nominal(values, task, entry.images[task], on_cpu) for task in tasks)
        encoding = FORWARD_SHARE * _nominal({**values, "epochs": 1}, 0, entry.encoded_only, on_cpu)
        seconds[entry.run.name] = (ratio or 1) * (training + encoding)
        from_records += ratio is not None
        bases.add(entry.run.base)
    return Estimate(seconds, from_records)


def _nominal(values: Mapping[str, Any], task: int, images: int, on_cpu: bool) -> float:
    """Seconds for a task's first stage at the stated rates."""
    size = NETWORK_COST.get(values["network"], 1) * (values["image_size"] / 32) ** 2
    work = images / 128 * size * (TEACHER_FACTOR if task else 1) * _method_cost(values)
    steps = math.ceil(images / values["batch_size"])
    if not on_cpu:
        return values["epochs"] * GPU_STEP_SECONDS * max(steps, work / 10)
    work *= 1 if values["precision"] == "bf16" else FLOAT32_FACTOR
    return values["epochs"] * (work * CPU_STEP_SECONDS + steps * STEP_OVERHEAD_SECONDS)


def _method_cost(values: Mapping[str, Any]) -> float:
    setup = restore(values)
    return setup.approach_part.cls.step_cost(setup) * setup.stage_part.cls.step_cost(setup)


def _kinds(values: Mapping[str, Any]) -> list[tuple[Any, ...]]:
    """The groups of records that say something about a run, the most alike first."""
    alike = tuple(values[name] for name in ("network", "image_size", "precision", "approach", "stage2", "epochs"))
    return [alike, alike[:5], alike[:3]]


def _measured_ratios(results: Path, hardware: str, on_cpu: bool) -> dict[tuple[Any, ...], float]:
    """Real over nominal time, for each kind of run that has finished on this hardware."""
    real: dict[tuple[Any, ...], float] = defaultdict(float)
    nominal: dict[tuple[Any, ...], float] = defaultdict(float)
    for path in (results / "runs").glob(f"*/{RECORD_NAME}"):
        with suppress(FacilError, KeyError, TypeError):
            record = read_record(path)
            if record["hardware"] != hardware:
                continue
            values, first_stages = record["settings"], main_phases(record)
            expected = sum(_nominal(values, phase["task"], phase["images"], on_cpu) for phase in first_stages)
            spent = record["seconds_unshared"] * (record["threads"] if on_cpu else 1)
            for kind in _kinds(values) if expected else ():
                real[kind] += spent
                nominal[kind] += expected
    return {kind: real[kind] / nominal[kind] for kind in real}
