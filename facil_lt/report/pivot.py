"""The one arrangement of runs into rows and columns, behind every table and figure."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from facil_lt.config.identity import REPEATS
from facil_lt.config.parts import APPROACHES, STAGES
from facil_lt.core.errors import FacilError
from facil_lt.core.settings import CORE_OPTIONS
from facil_lt.core.text import printable
from facil_lt.report.labels import flags, listed, typed, value_name
from facil_lt.report.metrics import Summary, check_metric, lower_is_better, score
from facil_lt.report.runs import FACTS, MEMORY, PROTOCOL, SOURCES, SPLIT, Library, Run, with_implied
from facil_lt.report.selection import PLAIN, Selection, has_value, select

METHOD_AXES = ("method", "variant", "approach", "stage2")
_CODE = ("approach_source", "stage2_source")


class Coordinate(NamedTuple):
    """A place on one axis. They sort in the order shown."""

    rank: tuple[float, ...]
    value: str
    text: str
    source: str = ""
    """Set on one axis, so that runs from different sources never share a cell."""


Key = tuple[Coordinate, ...]


@dataclass(eq=False)
class Cell:
    row: Key
    column: Key
    repeats: dict[tuple[Any, ...], Run] = field(default_factory=dict)
    """By their values of the settings that are averaged over."""

    @property
    def runs(self) -> list[Run]:
        return list(self.repeats.values())

    @property
    def first(self) -> Run:
        return next(iter(self.repeats.values()))

    @property
    def mixes_code(self) -> bool:
        return len({run.values.get("source_digest") for run in self.runs}) > 1

    def summary(self, metric: str) -> Summary | None:
        return Summary.of(score(run.record, metric) for run in self.runs)

    def gap(self, metric: str) -> float | None:
        """Measured less published."""
        summary, published = self.summary(metric), self.first.published
        return summary.mean - published if summary and published is not None else None

    def difference(self, other: "Cell", metric: str) -> Summary | None:
        """Repeat by repeat, over those that both have on the same images."""
        both = ((run, other.repeats[key]) for key, run in self.repeats.items() if key in other.repeats)
        pairs = ((score(a.record, metric), score(b.record, metric)) for a, b in both if a.setup and a.data == b.data)
        return Summary.of(None if a is None or b is None else a - b for a, b in pairs)


def mean_gap(cells: Iterable[Cell], metric: str) -> float:
    return statistics.fmean([abs(gap) for cell in cells if (gap := cell.gap(metric)) is not None] or [0])


def _differing(runs: Sequence[Run], names: Iterable[str]) -> list[str]:
    return [name for name in names if len({run.values.get(name) for run in runs}) > 1]


def _backbone(run: Run) -> dict[str, Any]:
    """Methods default to different pretrained networks, so a default must be named too."""
    pretrained = run.values.get("pretrained")
    return {name: run.values[name] for name in ("network", "raw_pixels") if pretrained and run.values.get(name)}


def _refusal(runs: Sequence[Run], names: Sequence[str], problem: str) -> FacilError:
    values = {name: listed(sorted({typed(run.values.get(name)) for run in runs}), ", ") for name in names}
    what = listed(f"{name} ({values[name]})" for name in names)
    code = " The plug-in's code was changed between them." if set(names) & set(_CODE) else ""
    return FacilError(
        f"{problem} differ in {printable(what)}.{code} Name the setting in --rows, --columns or --over, or choose "
        f"one value, as in --only {printable(names[0])}={typed(runs[0].values.get(names[0]))}."
    )


class Pivot:
    """Runs share a cell only if they differ in nothing but the settings of `over`."""

    def __init__(self, selection: Selection, runs: Sequence[Run], named_as_in: "Pivot | None" = None) -> None:
        self.selection, self.runs = selection, runs
        if named_as_in:
            self.telling = named_as_in.telling
        self.remarks: list[str] = []
        self._renamed, self._orders = selection.renamed, {name: texts for _, name, texts in selection.filters}
        self._marked = next((name for name in METHOD_AXES if name in selection.axes), selection.axes[0])
        grouped: dict[Key, list[Run]] = defaultdict(list)
        for run in runs:
            grouped[tuple(self._coordinate(run, axis) for axis in selection.axes)].append(run)
        self.cells = [self._cell(key, grouped[key]) for key in sorted(grouped)]
        for rivals in self.sharing(SPLIT):
            # A published number states only some settings.
            stating = {name: [cell.first for cell in rivals if name in cell.first.values] for name in SPLIT}
            if names := [n for n in SPLIT if n not in with_implied(selection.over) and _differing(stating[n], [n])]:
                raise _refusal(stating[names[0]], names, "Runs that would be set side by side")
        if selection.sort:
            self.cells = sorted(self.cells, key=self._best_first)

    @functools.cached_property
    def rows(self) -> list[Key]:
        return list(dict.fromkeys(cell.row for cell in self.cells))

    @functools.cached_property
    def columns(self) -> list[Key]:
        return sorted({cell.column for cell in self.cells})

    def sharing(self, axes: Iterable[str]) -> list[list[Cell]]:
        """The cells, in groups that agree on those of the axes that are in use."""
        groups, wanted = defaultdict(list), set(axes)
        wanted |= {"protocol"} if "tasks" in wanted else set()
        for cell in self.cells:
            places = zip(self.selection.axes, cell.row + cell.column, strict=True)
            groups[tuple(place.value for axis, place in places if axis in wanted)].append(cell)
        return list(groups.values())

    @functools.cached_property
    def rivals(self) -> list[list[Cell]]:
        """The groups of cells that are ranked together: a column of methods, within one protocol."""
        selection = self.selection
        across = selection.rows if self._marked in selection.columns else selection.columns
        return self.sharing([*PROTOCOL, *(across if self._marked in METHOD_AXES else ())])

    def baseline(self, cell: Cell, rivals: Sequence[Cell]) -> Cell | None:
        against, run = self.selection.against, cell.first
        found = [
            c for c in rivals if (_is_plain_form(c.first, run) if against == PLAIN else c.first.is_called(against))
        ]
        found = [c for c in found if c.first.source == run.source] or [c for c in found if c.first.setup]
        if len(found) > 1 and against != PLAIN:
            raise FacilError(f"--against {against} fits {len(found)} rows: keep one of them with --only.")
        nearest = min(found, key=lambda c: c.first.values.get("epochs") != run.values.get("epochs"), default=None)
        return None if nearest is cell else nearest

    def _best_first(self, cell: Cell) -> tuple[bool, float]:
        metric = self.selection.metric[0]
        value = summary.mean if (summary := cell.summary(metric)) else None
        sign = 1 if lower_is_better(metric) else -1
        return (cell.column != self.columns[0] or value is None), sign * (value or 0)

    def _cell(self, key: Key, runs: list[Run]) -> Cell:
        over, split = self.selection.over, len(self.selection.rows)
        problem = f"The runs of '{', '.join(place.text for place in key if place.text)}'"
        settings = dict.fromkeys(name for run in runs for name in run.values)
        if names := _differing(
            runs, [name for name in settings if name not in (*with_implied(over), *FACTS, "precision")]
        ):
            # What was typed explains the settings that follow from it.
            given = {"seed", *SPLIT, *_CODE, *(name for run in runs for name in run.changes)}
            explained = _differing(runs, ["method"]) or _differing(runs, ["preset"]) or [n for n in names if n in given]
            raise _refusal(runs, explained or names, problem)
        cell, images = Cell(key[:split], key[split:]), dict[object, object]()
        for run in sorted(runs, key=lambda run: [typed(run.values.get(name)).zfill(20) for name in over]):
            same = (*REPEATS, "order_seed") if run.setup and run.setup.tail_rule == "by-size" else REPEATS
            if images.setdefault(tuple(run.values.get(n) for n in over if n not in same), run.data) != run.data:
                raise _refusal(runs, ["data_digest"], f"{problem} used other images or classes: they")
            kept = cell.repeats.setdefault(tuple(run.values.get(name) for name in over), run)
            agrees = all(score(kept.record, name) == score(run.record, name) for name in self.selection.metric)
            if kept is not run and (run.setup or not agrees):
                self.remarks.append(f"{run.name} repeats {kept.name}, which alone is counted.")
        return cell

    def _coordinate(self, run: Run, axis: str) -> Coordinate:
        source = run.source if axis == self._marked else ""
        if axis in ("method", "variant"):
            position, name = next(((i, n) for i, n in enumerate(self._renamed) if run.is_called(n)), (0, ""))
            value, text = run.values["method"], self._renamed.get(name) or run.label
            if axis == "variant" and (details := self._details(run)):
                value, text = f"{value} ({details})", f"{text} ({details})"
            return Coordinate((position, SOURCES.index(run.source), run.is_plug_in), value, text, source)
        if axis not in run.values:
            if axis in CORE_OPTIONS and not run.setup:
                raise FacilError(f"{run.name} gives no {axis}, which the table is arranged by.")
            return Coordinate((-1,), "", "", source)
        value = run.values[axis]
        order = self._orders.get(axis) or (CORE_OPTIONS[axis].choices if axis in CORE_OPTIONS else ())
        position = next((index for index, text in enumerate(order) if has_value(value, text)), len(order))
        text = value_name(axis, value)
        if axis in METHOD_AXES:
            text = printable((APPROACHES if axis == "approach" else STAGES).recorded(value).label)
        text = text.capitalize() if axis == "lt" else text
        return Coordinate((position, value if isinstance(value, int | float) else 0), typed(value), text, source)

    @functools.cached_property
    def telling(self) -> dict[str, set[str]]:
        """For each method, the settings that its `variant` labels name."""
        if "variant" not in self.selection.axes:
            return defaultdict(set)
        measured, by_method = [run for run in self.runs if run.setup], defaultdict(list)
        for run in measured:
            by_method[run.values["method"]].append(run)
        names = {*_CODE, *(name for run in measured for name in run.changes | _backbone(run))}
        names -= {*SPLIT, *self.selection.axes, *self.selection.over}
        keeping = [run for run in measured if run.setup and run.setup.keeps_exemplars]
        general = _differing(measured, names & CORE_OPTIONS.keys() - {*MEMORY}) + _differing(keeping, names & {*MEMORY})
        return defaultdict(set, {method: {*general, *_differing(runs, names)} for method, runs in by_method.items()})

    def _details(self, run: Run) -> str:
        named = {name: run.values[name] for name in ("preset", *_CODE) if name in run.values}
        named |= _backbone(run) | run.changes
        telling = {"preset", *self.telling[run.values["method"]]} - {*self.selection.axes}
        shown = {name: value for name, value in named.items() if name in telling}
        if run.changes.get("exemplars") == 0 and not run.values["memory"]:
            shown["exemplars"] = 0
        short = ("preset", "epochs", "network", *MEMORY, *_CODE)
        return ", ".join(value_name(n, value) if n in short else flags({n: value}) for n, value in shown.items())


def pivot_of(selection: Selection, library: Library) -> Pivot:
    runs = select(selection, library)
    for metric in selection.metric:
        check_metric(metric, [run.record for run in runs])
    if selection.x and not any(selection.x in run.values for run in runs):
        raise FacilError(f"--x {selection.x}: no selected run has that setting.")
    return Pivot(selection, runs)


def _is_plain_form(plain: Run, run: Run) -> bool:
    """The same without its second stage. It trained as long, or both for their usual time: less would flatter."""
    if not (plain.setup and run.setup) or plain.setup.has_stage or not run.setup.has_stage:
        return False
    shared = plain.values.keys() - {"epochs", "milestones"}
    given = [{name: value for name, value in each.changes.items() if name in shared} for each in (plain, run)]
    as_long = plain.setup.epochs == run.setup.epochs or "epochs" not in plain.changes | run.changes
    return not _differing([plain, run], ["approach", "approach_source"]) and given[0] == given[1] and as_long
