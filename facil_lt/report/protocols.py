"""Sorts experiments into protocols, within which methods can fairly be compared, and names each one."""

import functools
import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from facil_lt.config.identity import REPEATS, departures, nearest_preset
from facil_lt.core.records import Record
from facil_lt.core.text import plural, printable, task_sizes
from facil_lt.report.labels import dataset_name, flags, method_name
from facil_lt.report.runs import SPLIT_FIELDS, Repeats
from facil_lt.runner.metrics import FEW_SHOT_BELOW, mean

_IN_TITLE = ("dataset", "lt", "rho", "base_classes", "tasks", "pretrained", "score_on")
_SPLIT = (*_IN_TITLE, "task_sizes", "stop_after_task", "holdout", "subsample_seed", "order_seed")
_NAMED_APART = (*_IN_TITLE, "approach", "stage2", "epochs", "exemplars", "memory", "approach_source")


def _memory(repeats: Repeats) -> tuple[int, int]:
    return repeats.settings["exemplars"], repeats.settings["memory"]


def trained_epochs(repeats: Repeats) -> int:
    """A frozen pretrained network has the setting, and never uses it."""
    return repeats.setup.approach_part.cls.first_stage_epochs(repeats.setup, 0, 1, 1)


def _length(epochs: int) -> str:
    return plural(epochs, "epoch") if epochs else "no training"


def _departures(repeats: Repeats, preset: str | None = None) -> dict[str, Any]:
    changed = sorted(departures(repeats.setup, preset).items())
    return {name: value for name, value in changed if name not in (*_NAMED_APART, *REPEATS)}


def _preset_and_changes(repeats: Repeats) -> tuple[str, dict[str, Any]]:
    """The nearest preset and what differs from it; or, without presets, no name and the departures."""
    preset, changes = nearest_preset(repeats.setup)
    return preset, _departures(repeats, preset) | changes


class Row:
    def __init__(self, label: str, repeats: Repeats) -> None:
        self.label, self.repeats, settings = label, repeats, repeats.settings
        self.approach, self.epochs = settings["approach"], settings["epochs"]
        self.is_plain = settings["stage2"] == "none"
        self.usual_length = "epochs" not in departures(repeats.setup)
        self.choices = {*map(str, _departures(repeats).items()), self.epochs, _memory(repeats)}
        """What sets it apart from its method's defaults, and from the other rows."""


class Protocol:
    """The same images, classes, tasks, memory and starting weights."""

    def __init__(self, key: object, experiments: Sequence[Repeats]) -> None:
        self._key, self._experiments = key, experiments
        self.record, self.settings = experiments[0].first, experiments[0].settings
        self.memory = max(map(_memory, experiments))
        self.unbalanced_test = len(set(self.record["test_images_per_class"])) > 1
        # On an unbalanced test set, plain accuracy rewards ignoring the tail.
        self.curve_field = "balanced_accuracy" if self.unbalanced_test else "accuracy"

    def score(self, record: Record) -> float:
        return mean(record[self.curve_field])

    @property
    def name(self) -> str:
        s = self.settings
        tail = s["lt"] if s["rho"] == 1 else f"{s['lt']}{s['rho']:g}"
        readable = re.sub(r"[^a-z0-9.]+", "-", f"compare {s['dataset'][:40]} {tail[:30]} {s['tasks']}steps".lower())
        return f"{readable}-{hashlib.sha256(ascii(self._key).encode()).hexdigest()[:8]}"

    @property
    def title(self) -> str:
        s, (exemplars, memory) = self.settings, self.memory
        parts = [
            dataset_name(s["dataset"]),
            printable(s["lt"]),
            s["rho"] != 1 and f"ρ = {s['rho']:g}",
            f"{task_sizes(self.record['classes_per_task'])} classes",
            f"{memory:,} exemplars in all" if memory else f"{plural(exemplars, 'exemplar')} a class",
            "order_seed" in departures(self._experiments[0].setup) and f"class order {s['order_seed']}",
            s["pretrained"] and "pretrained",
            s["score_on"] == "tuning" and "scored on tuning images",
        ]
        return ", ".join(part for part in parts if part)

    @functools.cached_property
    def epochs(self) -> str:
        """The length of training, if every row has the same."""
        lengths = set(map(trained_epochs, self._experiments))
        return _length(lengths.pop()) if len(lengths) == 1 else ""

    @property
    def schedule(self) -> str:
        """The same as a sentence."""
        if not self.epochs:
            return ""
        if not trained_epochs(self._experiments[0]):
            return "The pretrained backbone is not trained further."
        own = {
            r.settings["approach"]
            for r in self._experiments
            if r.setup.approach_part.cls.first_stage_epochs(r.setup, 1, 1, 2) != r.settings["epochs"]
        }
        return (
            "; ".join([f"{self.epochs} a task", *(f"{name} sets its steps' lengths itself" for name in sorted(own))])
            + "."
        )

    @functools.cached_property
    def shared(self) -> dict[str, Any]:
        """Departures from the defaults that tell no rows apart."""
        changed = {name: value for repeats in self._experiments for name, value in _departures(repeats).items()}
        return {
            name: value
            for name, value in sorted(changed.items())
            if all(r.settings.get(name) == value for r in self._experiments)
        }

    @functools.cached_property
    def rows(self) -> list[Row]:
        """Best first."""
        versions = {(r.settings["approach"], str(r.settings.get("approach_source"))) for r in self._experiments}
        versions_of = Counter(approach for approach, _ in versions)

        def label(repeats: Repeats) -> str:
            s = repeats.settings
            preset, changes = _preset_and_changes(repeats)
            details = [
                preset or (not self.epochs and _length(trained_epochs(repeats))),
                _memory(repeats) != self.memory and s["approach"] != "joint" and "no exemplars",
                versions_of[s["approach"]] > 1 and f"code {printable(s.get('approach_source', 'built in'))[:8]}",
                flags({name: value for name, value in changes.items() if self.shared.get(name) != value}),
            ]
            shown = ", ".join(detail for detail in details if detail)
            return method_name(s) + f" ({shown})" * bool(shown)

        rows = [Row(label(repeats), repeats) for repeats in self._experiments]
        return sorted(rows, key=lambda row: (-row.repeats.summary(self.score).mean, row.label))

    @functools.cached_property
    def tail(self) -> tuple[str, np.ndarray]:
        """What the tail is called, and which classes are in it: none, if the data is balanced."""
        counts = np.array(self.record["images_per_class"])
        few = counts < FEW_SHOT_BELOW
        if few.any():
            return f"classes of under {FEW_SHOT_BELOW} training images", few
        return "rarest third of the classes", (counts <= np.quantile(counts, 1 / 3)) & (counts < counts.max())

    def tail_curve(self, record: Record) -> list[float]:
        """Not a number until the first tail class has arrived."""
        seen = (np.array(row)[self.tail[1][: len(row)]] for row in record["per_class_accuracy"])
        return [float(row.mean()) if len(row) else np.nan for row in seen]

    def baseline_of(self, row: Row) -> Row | None:
        """The same approach without its second stage, or else plain LUCIR, or else the first plain method by name.

        It trained as long as the row, or for its usual time: a cut-short baseline would flatter. Among several, the
        one with the most settings in common is taken. Scores play no part in the choice.
        """
        fair = [other for other in self.rows if other.usual_length or other.epochs == row.epochs]
        plain = [other for other in fair if other.is_plain] or fair
        approaches = {other.approach for other in plain}
        wanted = [row.approach] * (not row.is_plain) + ["lucir", min(approaches)]
        approach = next(name for name in wanted if name in approaches)
        candidates = (other for other in plain if other.approach == approach)
        # Variants of the baseline itself are set against its plainest form.
        near = set() if row.is_plain and row.approach == approach else row.choices
        baseline = min(
            candidates, key=lambda other: (other.epochs != row.epochs, len(near ^ other.choices), other.label)
        )
        return None if baseline is row else baseline


def protocols(experiments: Sequence[Repeats]) -> list[Protocol]:
    """Those that compare the most come first. A method without exemplars is shown beside each size of memory."""
    splits: dict[object, dict[tuple[int, int], list[Repeats]]] = defaultdict(lambda: defaultdict(list))
    for repeats in experiments:
        settings, record = repeats.settings, repeats.first
        split = tuple(str(settings[name]) for name in _SPLIT)
        key: object = (split, record["data_digest"], *(tuple(record[name]) for name in SPLIT_FIELDS))
        splits[key][_memory(repeats)].append(repeats)

    found = []
    for key, by_memory in splits.items():
        without = by_memory.pop((0, 0), [])
        groups = {memory: group + without for memory, group in by_memory.items()} or {(0, 0): without}
        found += [Protocol((key, memory), group) for memory, group in groups.items()]
    return sorted(found, key=lambda protocol: (-len(protocol.rows), protocol.title, protocol.name))
