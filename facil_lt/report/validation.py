"""Checks every field that the report reads, so that one damaged record cannot spoil or stop it."""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from facil_lt.options import options_of
from facil_lt.records import Record
from facil_lt.settings import Settings

_HUGE = 1e12
_SETTING_TYPES = {
    name: int | float if isinstance(option.default, float) else type(option.default)
    for name, option in options_of(Settings).items()
}


def _numbers(values: Any, shape: tuple[int, ...] = (), low: float = 0, high: float = 100) -> bool:
    array = np.array(values)
    return array.dtype.kind in "if" and array.shape == shape and bool(low <= array.min() and array.max() <= high)


def _settings(values: Any) -> bool:
    return (
        all(name in values for name in ("dataset", "approach", "stage2", "seed"))
        and all(isinstance(values[name], kind) for name, kind in _SETTING_TYPES.items() if name in values)
        and all(_numbers(values.get(name, low), (), low, _HUGE) for name, low in (("epochs", 1), ("rho", 0)))
    )


def _phases(phases: Any) -> bool:
    times = [[0, 0], *([phase["seconds"], phase["cpu_seconds"]] for phase in phases)]
    return _numbers(times, (len(times), 2), high=_HUGE)


def _projection(plane: Any) -> bool:
    classifiers = (len(plane["classes"]), 2)
    return (
        set(plane["labels"]) <= set(plane["classes"])
        and _numbers(plane["features"], (len(plane["labels"]), 2), low=-100)
        and all(_numbers(plane[f"classifiers_{when}"], classifiers, low=-100) for when in ("before", "after"))
    )


def first_faulty_field(record: Record) -> str | None:
    sizes = record["classes_per_task"]
    if not sizes or not all(isinstance(size, int) and size > 0 for size in sizes):
        return "classes_per_task"
    tasks, classes, stage = len(sizes), sum(sizes), record["settings"].get("stage2")

    def by_class(rows: Any, low: float = 0, high: float = 100) -> bool:
        return all(_numbers(row, (n,), low, high) for row, n in zip(rows, itertools.accumulate(sizes), strict=True))

    checks: dict[str, Callable[[Any], bool]] = {
        "settings": _settings,
        **dict.fromkeys(("device", "hardware"), lambda text: isinstance(text, str)),
        "class_names": lambda names: len(names) == classes and all(isinstance(name, str) for name in names),
        **dict.fromkeys(("images_per_class", "test_images_per_class"), lambda n: _numbers(n, (classes,), 1, _HUGE)),
        **dict.fromkeys(("accuracy", "balanced_accuracy", "ncm_accuracy"), lambda curve: _numbers(curve, (tasks,))),
        "avg_inc_acc": lambda average: abs(average - np.mean(record["accuracy"])) < 0.01,
        **dict.fromkeys(("avg_inc_acc_ncm", "avg_inc_acc_task_mean"), _numbers),
        "forgetting": lambda curve: _numbers(curve, (tasks,), low=-100),
        "per_class_accuracy": by_class,
        **dict.fromkeys(("seconds_unshared", "threads"), lambda amount: _numbers(amount, high=_HUGE)),
        "phases": _phases,
    }
    if stage == "lws":
        checks["lws_multipliers"] = lambda rows: by_class(rows, -_HUGE, _HUGE)
    if stage == "gvalign" and tasks > 1:
        checks |= {"per_class_accuracy_before_stage2": by_class, "projection": _projection}
    for name in ("head_weight_norms", "head_biases"):
        if record.get(name) is not None:
            checks[name] = lambda values: _numbers(values, (classes,), -_HUGE, _HUGE)
    for name, check in checks.items():
        try:
            if not check(record[name]):
                return name
        except (KeyError, TypeError, ValueError, OverflowError):
            return name
    return None
