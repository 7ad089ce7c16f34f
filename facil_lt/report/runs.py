"""Reads a folder of records, and groups those that are repeats of one experiment."""

import functools
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from facil_lt.config.identity import REPEATS, Identity, effective, experiment_of, identity
from facil_lt.config.setup import Setup, restore
from facil_lt.core.errors import FacilError
from facil_lt.core.records import Record, find_records, read_record

Metric = Callable[[Record], float]
SPLIT_FIELDS = ("class_names", "classes_per_task", "images_per_class", "test_images_per_class")


def average_accuracy(record: Record) -> float:
    return record["avg_inc_acc"]


def task_mean_accuracy(record: Record) -> float:
    return record["avg_inc_acc_task_mean"]


def last_accuracy(record: Record) -> float:
    return record["accuracy"][-1]


@dataclass(frozen=True)
class Summary:
    mean: float
    deviation: float | None
    """The sample standard deviation, which one value does not have."""
    n: int

    @classmethod
    def of(cls, values: Sequence[float]) -> "Summary":
        return cls(statistics.fmean(values), float(np.std(values, ddof=1)) if len(values) > 1 else None, len(values))

    def text(self, sign: str = "") -> str:
        return f"{self.mean:{sign}z.2f}" + ("" if self.deviation is None else f" ± {self.deviation:.2f}")


@dataclass
class Repeats:
    """One experiment: the same settings on the same images and classes, with one record a seed."""

    by_seed: dict[int, Record] = field(default_factory=dict)

    @property
    def records(self) -> list[Record]:
        return [self.by_seed[seed] for seed in sorted(self.by_seed)]

    @property
    def first(self) -> Record:
        return self.by_seed[min(self.by_seed)]

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        return {name: value for name, value in effective(self.setup).items() if name not in REPEATS}

    @functools.cached_property
    def setup(self) -> Setup:
        return restore(self.first["settings"])

    @functools.cached_property
    def data(self) -> tuple[str, tuple[str, ...]]:
        """The images and the classes, whatever their order."""
        return self.first["data_digest"], tuple(sorted(self.first["class_names"]))

    def summary(self, metric: Metric = average_accuracy) -> Summary:
        return Summary.of([metric(record) for record in self.records])

    def stacked(self, values: Callable[[Record], Any]) -> np.ndarray:
        """One row a seed."""
        return np.array([values(record) for record in self.records], dtype=float)

    def gain_over(self, other: "Repeats", metric: Metric = average_accuracy) -> Summary | None:
        """The difference seed by seed, if the two have the same data and a seed in common."""
        seeds = sorted(self.by_seed.keys() & other.by_seed.keys())
        if not seeds or self.data != other.data:
            return None
        return Summary.of([metric(self.by_seed[seed]) - metric(other.by_seed[seed]) for seed in seeds])


def expected_seeds(experiments: Iterable[Repeats]) -> set[int]:
    """The seeds that any of them has, and the gaps in a short run of seeds such as 0, 2."""
    seeds = {seed for repeats in experiments for seed in repeats.by_seed}
    return set(range(min(seeds), max(seeds) + 1)) if seeds and max(seeds) - min(seeds) < 2 * len(seeds) else seeds


class Runs:
    """The user's runs, or the project's reference runs. The two are never mixed."""

    def __init__(self, results: Path, reference: bool = False) -> None:
        self.reference = reference
        self.left_out: list[str] = []
        self._by_identity: dict[Identity, list[Repeats]] = defaultdict(list)
        self.experiments = self._load(results)
        self._runs_on = Counter(repeats.data for repeats in self.experiments for _ in repeats.by_seed)

    def __len__(self) -> int:
        return self._runs_on.total()

    def _load(self, results: Path) -> list[Repeats]:
        groups: dict[object, Repeats] = {}
        counted: dict[object, str] = {}
        for path in find_records(results, self.reference):
            # Relative, so that the page is the same wherever the folder lies.
            shown = path.relative_to(results).as_posix()
            try:
                record = read_record(path)
            except FacilError as error:
                self.left_out.append(str(error).replace(str(path), shown))
                continue
            settings, seed = identity(restore(record["settings"]), REPEATS), record["settings"]["seed"]
            key = (settings, record["data_digest"], *(tuple(record[name]) for name in SPLIT_FIELDS))
            if (earlier := counted.setdefault((key, seed), shown)) != shown:
                self.left_out.append(f"{shown} repeats seed {seed} of {earlier}, which alone is counted.")
                continue
            if key not in groups:
                groups[key] = Repeats()
                self._by_identity[settings].append(groups[key])
            groups[key].by_seed[seed] = record
        return list(groups.values())

    def matching(self, given: Mapping[str, Any]) -> list[Repeats]:
        """The experiments with these settings, one for each copy of the data, the most used copy first."""
        found = self._by_identity.get(experiment_of(given), []) if self._may_have(given) else []
        return sorted(found, key=lambda repeats: (-self._runs_on[repeats.data], repeats.data))

    def find(self, given: Mapping[str, Any]) -> Repeats | None:
        return next(iter(self.matching(given)), None)

    @functools.cached_property
    def _methods(self) -> set[tuple[str, str]]:
        return {(repeats.settings["dataset"], repeats.settings["approach"]) for repeats in self.experiments}

    def _may_have(self, given: Mapping[str, Any]) -> bool:
        """Spares resolving the settings of hundreds of cells that have no runs."""
        return (given["dataset"], given["approach"]) in self._methods
