"""The papers' tables and figures, as pivots of the runs that are exactly their experiments."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from facil_lt.config.identity import Identity, experiment_of
from facil_lt.core.errors import FacilError
from facil_lt.core.text import plural
from facil_lt.papers import published
from facil_lt.papers.exhibits import FIGURES, MAIN_TABLES, OTHER_TABLES, Layout
from facil_lt.papers.grids import CIFAR, DEMO, SHORT, VARIANT_LABELS, VARIANTS, Given, Scale
from facil_lt.report.exhibits import Exhibit, Picture, Table
from facil_lt.report.labels import flags, value_name
from facil_lt.report.metrics import BY_IMAGE, BY_TASK
from facil_lt.report.paper_plots import DRAWINGS, against_published
from facil_lt.report.pivot import Cell, Pivot, mean_gap
from facil_lt.report.plots import make_picture
from facil_lt.report.runs import OWN, REFERENCE, Run, method_of
from facil_lt.report.selection import PLAIN, Selection
from facil_lt.report.tables import make_table


def _named(given: Given) -> tuple[str, str]:
    """The method's name and label, or those of the papers' ablation of it."""
    for name, variant in VARIANTS.items():
        if variant.items() <= given.items():
            return name, method_of(given | {"stage2": "none"}, {})[1] + VARIANT_LABELS[name]
    return method_of(given, {})


def _at_each_scale(layouts: Sequence[Layout]) -> list[tuple[Layout, Scale]]:
    return [(layout, scale) for layout in layouts for scale in layout.scales]


def _agreement(cells: Sequence[Cell], metrics: Sequence[str] = (BY_TASK, BY_IMAGE)) -> list[str]:
    compared = [cell for cell in cells if cell.gap(metrics[0]) is not None]
    by_task, by_image = (mean_gap(compared, metric) for metric in metrics)
    gap = f"{by_task:.2f} points by task ({by_image:.2f} by image), over {plural(len(compared), 'cell')}"
    return [f"The mean absolute gap to the published values is {gap}."] if compared else []


def _by_nearest_mean(run: Run) -> Run:
    record = run.record | {"accuracy": run.record["ncm_accuracy"], BY_IMAGE: run.record["avg_inc_acc_ncm"]}
    values = run.values | {"method": f"{run.values['method']}+ncm"}
    return replace(run, label=f"{run.label}, NCM", values=values, record=record)


class Papers:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.problems: list[str] = []
        self._by_experiment: dict[Identity, list[Run]] = defaultdict(list)
        for run in runs:
            self._by_experiment[run.experiment].append(run)
        self._uses = Counter((run.source, run.data) for run in runs)
        self._methods = {(run.values["dataset"], run.values["approach"]) for run in runs}

    def _all(self, given: Given) -> list[Run]:
        # The first test spares resolving the settings of hundreds of cells that have no runs.
        possible = (given["dataset"], given["approach"]) in self._methods
        return self._by_experiment.get(experiment_of(given), []) if possible else []

    def _runs(self, given: Given, cell: published.Cell | None = None) -> list[Run]:
        """From each source, those on the copy of the data that it uses most."""
        (method, label), runs, value = _named(given), self._all(given), cell.published if cell else None
        usual = {run.source: run.data for run in sorted(runs, key=lambda run: self._uses[run.source, run.data])}
        chosen = (run for run in runs if run.data == usual[run.source])
        return [replace(run, label=label, values=run.values | {"method": method}, published=value) for run in chosen]

    def _source(self, design: Sequence[Given]) -> str:
        """Whose runs a figure shows, and whose gaps a table: the user's, if there are any."""
        return OWN if any(run.source == OWN for given in design for run in self._all(given)) else REFERENCE

    def _heading(self, layout: Layout, scale: Scale) -> dict[str, Any]:
        design, dataset = layout.design(scale), value_name("dataset", scale.dataset)
        source = self._source(design)
        lacking = [given for given in design if not any(run.source == source for run in self._all(given))]
        return {
            "name": f"{layout.name}-{scale.dataset}",
            "title": f"{layout.title}, {dataset}" if len({given["dataset"] for given in design}) == 1 else layout.title,
            "sweep": f"facil-lt sweep --grid {'demo' if scale == DEMO else layout.grid or layout.name}",
            "missing": [f"facil-lt train {flags(given)}" for given in lacking],
        }

    def tables(self) -> Iterator[Exhibit]:
        """A lesser table is made only once it has a run that no earlier one shows."""
        shown: set[Identity] = set()
        for layout, scale in _at_each_scale(MAIN_TABLES + OTHER_TABLES):
            experiments = {run.experiment for given in layout.design(scale) for run in self._all(given)}
            if experiments - (set() if layout in MAIN_TABLES else shown):
                yield replace(self._table(layout, scale), **self._heading(layout, scale))
            elif scale != DEMO:
                yield Exhibit(**self._heading(layout, scale))
            shown |= experiments

    def _table(self, layout: Layout, scale: Scale) -> Table:
        design, runs, remarks = layout.design(scale), list[Run](), []
        source = self._source(design)
        for given in design:
            cell, (method, label) = published.cell(layout.source, given), _named(given)
            runs += (found := self._runs(given, cell))
            if not any(run.source == source for run in found):
                values = given | {"method": method, "source": source}
                runs.append(Run("", label, values, published=cell.published if cell else None))
            if cell and cell.is_doubtful:
                remarks.append(f"For {label}, {given['lt']}, {given['tasks']} steps, {cell.note}.")
            if len(found) < len(self._all(given)):
                remarks.append("Runs on other images or classes are not averaged in: they have their own leaderboard.")
        usual: dict[str, Any] = {"columns": ("lt", "tasks"), "metric": (BY_TASK, BY_IMAGE), "against": PLAIN}
        selection = Selection(methods=tuple(_named(given)[0] for given in design), **usual | layout.selection)
        table = make_table(pivot := Pivot(selection, runs), "", beside_published=True)
        measure = "average incremental accuracy" if selection.metric[0] == BY_TASK else "last accuracy"
        theirs = ", then the published value" if any(run.published for run in runs) else ""
        key = f"A cell has our {measure} by task{theirs}; ours by image is below."
        caption = "This is a demonstration, with no published values." if scale == DEMO else layout.caption
        notes = [key, *_agreement(pivot.cells, selection.metric), caption, *dict.fromkeys(remarks), *table.notes]
        return replace(table, notes=list(filter(None, notes)))

    def pivot(self, layout: Layout, scale: Scale) -> Pivot | None:
        """Of a figure. None until there are runs, at two values of the setting that it is about."""
        methods = (_named(given)[0] + read_out for given in layout.design(scale) for read_out in ("", "+ncm"))
        selection, runs = Selection(methods=tuple(methods), **layout.selection), list[Run]()
        source = self._source(layout.design(scale))
        for given in layout.design(scale):
            found = sorted((r for r in self._runs(given) if r.source == source), key=lambda run: run.values["seed"])
            runs += found[:1] if "order_seed" in selection.over else found
        runs += [_by_nearest_mean(run) for run in runs if run.values["method"] in layout.nearest_mean]
        varied = {selection.x, *selection.over} - {"", "seed"}
        enough = runs and all(len({run.values[name] for run in runs}) > 1 for name in varied)
        return Pivot(selection, runs) if enough else None

    def figures(self) -> Iterator[Exhibit]:
        for layout, scale in _at_each_scale(FIGURES):
            try:
                if picture := self._figure(layout, scale):
                    yield replace(picture, **self._heading(layout, scale))
                elif scale != DEMO:
                    yield Exhibit(**self._heading(layout, scale))
            except FacilError as error:
                self.problems.append(f"{layout.name}-{scale.dataset}: {error}")

    def _figure(self, layout: Layout, scale: Scale) -> Picture | None:
        """The short schedule stands in, and says so, while there is no run at the paper's."""
        pivot, notes = self.pivot(layout, scale), [layout.caption]
        if not pivot and scale == CIFAR and (pivot := self.pivot(layout, SHORT)):
            pivot.selection.title = f"At {SHORT.common['epochs']} epochs a task, not the paper's schedule"
        picture = pivot and make_picture(pivot, "", DRAWINGS.get(layout.drawing))
        if pivot and len(lengths := {run.values["epochs"] for run in pivot.runs}) > 1:
            notes.append(f"As in the paper, methods trained for {min(lengths)} to {max(lengths)} epochs a task.")
        return replace(picture, notes=notes + picture.notes) if picture else None

    def against_published(self) -> Iterator[Picture]:
        """Every measured cell of the papers' tables, once: against Liu's value where both papers print one."""
        cells = {repr(sorted(cell.given.items())): cell for cell in reversed(published.cells())}
        source = self._source([dict(cell.given) for cell in cells.values()])
        if runs := [r for cell in cells.values() for r in self._runs(dict(cell.given), cell) if r.source == source]:
            pivot = Pivot(Selection("curves", columns=("dataset", "lt", "tasks")), runs)
            picture = make_picture(pivot, "measured-against-published", against_published)
            yield replace(picture, title="Measured against published", notes=_agreement(pivot.cells) + picture.notes)
