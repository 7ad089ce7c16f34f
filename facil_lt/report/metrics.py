"""What can be read off a record, by name."""

import difflib
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import msgspec

from facil_lt.core.errors import FacilError
from facil_lt.core.records import Number, Record, RecordFields
from facil_lt.runner.metrics import FEW_SHOT_BELOW

BY_IMAGE, BY_TASK = "avg_inc_acc", "avg_inc_acc_task_mean"
AVERAGED = {BY_IMAGE: "accuracy", BY_TASK: "task_mean_accuracy", "avg_inc_acc_ncm": "ncm_accuracy"}
_COSTS = ("forgetting", "seconds", "minutes", "parameters", "stored")
_HEADINGS = {
    BY_IMAGE: "average accuracy by image",
    BY_TASK: "average accuracy by task",
    "avg_inc_acc_ncm": "average accuracy by nearest mean",
    "task_mean_accuracy": "accuracy by task",
    "balanced_accuracy": "class-balanced accuracy",
    "new_class_accuracy": "new-class accuracy",
    "cpu_minutes": "CPU minutes",
    "lws_multipliers": "LWS multiplier",
}


def checked(value: object, shape: Any) -> Any:
    """None unless it has the shape: reading a record does not check the fields that methods add."""
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError:
        return None


def _accuracy_of(record: Record, chosen: Sequence[bool]) -> list[float | None]:
    rows = ([a for a, wanted in zip(row, chosen, strict=False) if wanted] for row in record["per_class_accuracy"])
    return [statistics.fmean(row) if row else None for row in rows]


def _tail_accuracy(record: Record) -> list[float | None]:
    """Of the few-shot classes, or if there are none of the rarest third."""
    counts = record["images_per_class"]
    third = min(sorted(counts)[(len(counts) - 1) // 3] + 1, max(counts))
    limit = FEW_SHOT_BELOW if min(counts) < FEW_SHOT_BELOW else third
    return _accuracy_of(record, [count < limit for count in counts])


def _cpu_minutes(record: Record) -> float | None:
    """Measured in the training phases, and estimated for the rest at the same use of the cores."""
    cpu, wall = (sum(phase[field] for phase in record["phases"]) for field in ("cpu_seconds", "seconds"))
    rest = max(0, record["seconds_unshared"] - wall) * (cpu / wall if wall else record["threads"])
    return (cpu + rest) / 60 if record["device"] == "cpu" else None


_DERIVED: dict[str, Callable[[Record], Any]] = {
    "new_class_accuracy": lambda r: _accuracy_of(
        r, [c >= r["classes_per_task"][0] for c in range(len(r["class_names"]))]
    ),
    "tail_accuracy": _tail_accuracy,
    "cpu_minutes": _cpu_minutes,
    "wall_minutes": lambda record: record["seconds_unshared"] / 60,
}


def _field(record: Record, name: str) -> Any:
    return _DERIVED[name](record) if name in _DERIVED and "phases" in record else record.get(name)


def stem(name: str) -> str:
    """The list over tasks that a metric sums up."""
    return AVERAGED.get(name) or name.removeprefix("last_").removeprefix("avg_")


def curve(record: Record, name: str) -> list[float | None] | None:
    values = checked(_field(record, stem(name)), list[Number | None])
    return values if values and len(values) == len(record["classes_per_task"]) else None


def score(record: Record, name: str) -> float | None:
    """A number as it stands. A list over tasks gives its last entry, or after `avg_` its mean."""
    if (value := checked(_field(record, name), Number)) is not None or not (values := curve(record, name)):
        return value
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known and name.startswith("avg_") else values[-1]


def check_metric(name: str, records: Sequence[Record]) -> None:
    if not any(score(record, name) is not None for record in records):
        known = [n for n in dict.fromkeys([*records[-1], *_DERIVED]) if score(records[-1], n) is not None]
        close = difflib.get_close_matches(name, known)
        raise FacilError(f"No selected run has a value of '{name}'. Try {', '.join(close or known)}.")


def is_metric(name: str) -> bool:
    return bool({name, stem(name)} & {*RecordFields.__annotations__, *_DERIVED})


def lower_is_better(name: str) -> bool:
    return any(word in name for word in _COSTS)


def heading(name: str, capital: bool = True) -> str:
    plain = name if name in _HEADINGS else stem(name)
    prefix = "" if plain == name else "average " if name.startswith("avg_") else "last "
    text = prefix + _HEADINGS.get(plain, plain.replace("_", " "))
    return text[:1].upper() + text[1:] if capital else text


@dataclass(frozen=True)
class Summary:
    mean: float
    deviation: float | None
    """The sample standard deviation, which one value does not have."""
    n: int

    @classmethod
    def of(cls, values: Iterable[float | None]) -> Self | None:
        """None if any is missing: a mean over the others would pass for one over all."""
        given = list(values)
        known = [value for value in given if value is not None]
        if not known or len(known) < len(given):
            return None
        return cls(statistics.fmean(known), statistics.stdev(known) if len(known) > 1 else None, len(known))

    def text(self, decimals: int = 2, sign: str = "") -> str:
        form = f",.{decimals if abs(self.mean) < 1000 else 0}f"
        return f"{self.mean:{sign}z{form}}" + ("" if self.deviation is None else f" ± {self.deviation:{form}}")
