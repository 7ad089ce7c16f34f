"""From a pivot to a table."""

from collections.abc import Iterator, Sequence
from typing import Any

from facil_lt.core.text import printable
from facil_lt.report.exhibits import Span, Table
from facil_lt.report.labels import HEADINGS, typed
from facil_lt.report.metrics import Summary, heading, lower_is_better
from facil_lt.report.notes import MIXED_CODE, key_name, marks, notes
from facil_lt.report.pivot import Cell, Pivot
from facil_lt.report.runs import PROTOCOL
from facil_lt.report.selection import PLAIN

NOTHING, NOT_RUN = Span("–", "blank"), Span("not run", "blank")


class Scores:
    """Each cell's summaries, places and paired difference."""

    def __init__(self, pivot: Pivot) -> None:
        self.pivot, self.selection, metrics = pivot, pivot.selection, pivot.selection.metric
        self.summaries = {cell: {name: cell.summary(name) for name in metrics} for cell in pivot.cells}
        self.styles: dict[tuple[Cell, str], Any] = {}
        self.differences: dict[Cell, tuple[Summary, Cell]] = {}
        for rivals in pivot.rivals:
            for name in metrics:
                shown = {c: round(s.mean, self.selection.decimals) for c in rivals if (s := self.summaries[c][name])}
                ranked = sorted(set(shown.values()), reverse=not lower_is_better(name))
                styles = dict(zip(ranked, ("best", "second") if len(ranked) > 1 else (), strict=False))
                self.styles |= {(cell, name): styles.get(value, "") for cell, value in shown.items()}
            for cell in rivals if self.selection.against else ():
                if (baseline := pivot.baseline(cell, rivals)) and (paired := cell.difference(baseline, metrics[0])):
                    self.differences[cell] = paired, baseline

    def value(self, cell: Cell, metric: str) -> Span:
        summary = self.summaries[cell][metric]
        return Span(summary.text(self.selection.decimals), self.styles[cell, metric]) if summary else NOTHING

    def difference(self, cell: Cell) -> str:
        return self.differences[cell][0].text(self.selection.decimals, "+") if cell in self.differences else ""

    def together(self, cell: Cell) -> list[Span]:
        first, *others = (self.value(cell, name) for name in self.selection.metric)
        paired = [Span(f" ({self.difference(cell)})")] if cell in self.differences else []
        return [first, *paired, *(span for other in others for span in (Span(" / "), other))]

    def beside_published(self, cell: Cell) -> list[Span]:
        """The first metric, then the published value, with the second metric below them."""
        by_task, by_image = (self.summaries[cell][name] for name in self.selection.metric)
        theirs = [] if cell.first.published is None else [Span(f" / {cell.first.published:.2f}")]
        if not (by_task and by_image):
            return [NOT_RUN, *theirs]
        return [Span(by_task.text(), "best"), *theirs, Span(f"{by_image.mean:.2f} by image", "below")]

    def key(self) -> Iterator[str]:
        selection, names = self.selection, [heading(name, False) for name in self.selection.metric]
        if selection.columns and (selection.title or len(names) > 1):
            yield f"A cell has the {' / '.join(names)}."
        if any(self.styles.values()):
            yield "The best is in bold and the second is underlined."
        against = (
            "the same method without its second stage" if selection.against == PLAIN else printable(selection.against)
        )
        if self.differences:
            where = "In parentheses" if selection.columns else "Difference"
            yield f"{where}: {names[0]} less that of {against}, paired run by run."
        elif selection.against not in ("", PLAIN):
            yield f"No run shares its seed and images with one of {against}, so there is no paired difference."

    def fields(self, cell: Cell, detail: Sequence[str]) -> dict[str, Any]:
        selection, run = self.selection, cell.first
        places = zip(selection.axes, cell.row + cell.column, strict=True)
        fields: dict[str, Any] = {a: place.text if a in ("method", "variant") else place.value for a, place in places}
        measured = cell.runs if run.setup else []
        fields |= {"source": run.source if run.record else NOT_RUN.text, "n": len(measured)}
        fields |= {f"{name}s": " ".join(typed(r.values.get(name)) for r in measured) for name in selection.over}
        summaries = self.summaries[cell] | {name: cell.summary(name) for name in detail}
        paired, baseline = self.differences.get(cell, (None, None))
        for name, summary in (summaries | ({"paired_difference": paired} if selection.against else {})).items():
            fields |= {name: summary and summary.mean, f"{name}_std": summary and summary.deviation}
        if selection.against:
            fields |= {"pairs": paired.n if paired else 0, "against": baseline and baseline.first.label}
        if run.published is not None:
            fields |= {"published": run.published, "gap": cell.gap(selection.metric[0])}
        for name in ("data_digest", "source_digest", "hardware"):
            fields[name] = "; ".join(sorted({printable(r.record.get(name, "")) for r in measured}))
        return fields


def make_table(pivot: Pivot, name: str, beside_published: bool = False, detail: Sequence[str] = ()) -> Table:
    """With no columns, each metric gets one. The metrics of `detail` go to the CSV file alone."""
    selection, scores, marked = pivot.selection, Scores(pivot), marks(pivot)
    cells, mixed = {(c.row, c.column): c for c in pivot.cells}, {c.row for c in pivot.cells if c.mixes_code}
    spread = not (selection.columns or beside_published)
    columns: list[tuple[str, ...]] = [
        tuple(key_name((place,), marked) or NOTHING.text for place in key) for key in pivot.columns
    ]
    if spread:
        columns = [(heading(name),) for name in (*selection.metric, *(["difference"] if scores.differences else []))]
    rows = []
    for row in pivot.rows:
        labels = [place.text + marked.get(place.source, "") for place in row]
        labels[-1] += MIXED_CODE if row in mixed else ""
        if spread:
            cell = cells[row, ()]
            paired = Span(scores.difference(cell)) if cell in scores.differences else NOTHING
            values = [[span] for span in (*(scores.value(cell, m) for m in selection.metric), paired)][: len(columns)]
        else:
            spans = scores.beside_published if beside_published else scores.together
            values = [spans(cells[row, key]) if (row, key) in cells else [NOT_RUN] for key in pivot.columns]
        rows.append([[Span(label)] for label in labels] + values)

    blocks = [[p for axis, p in zip(selection.rows, row, strict=True) if axis in PROTOCOL] for row in pivot.rows]
    return Table(
        name=name,
        title=printable(selection.title) or heading(selection.metric[0]),
        notes=notes(pivot, settings=False) if beside_published else [*scores.key(), *notes(pivot)],
        labels=[HEADINGS.get(axis) or printable(axis).replace("_", " ").capitalize() for axis in selection.rows],
        columns=[column or ("Result",) for column in columns],
        rows=rows,
        rules={i for i in range(1, len(rows)) if len(selection.rows) > 1 and blocks[i] != blocks[i - 1]},
        data=[scores.fields(cell, detail) for cell in pivot.cells],
    )
