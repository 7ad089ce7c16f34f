"""From records to a report's files."""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import jinja2

from facil_lt.core.errors import FacilError
from facil_lt.core.text import plural, printable
from facil_lt.report.exhibits import Exhibit, Picture, Table
from facil_lt.report.formats import FORMATS, header_rows, markdown_text, to_markdown
from facil_lt.report.labels import listed, value_name
from facil_lt.report.leaderboards import leaderboards
from facil_lt.report.paper_plots import distributions
from facil_lt.report.papers import Papers
from facil_lt.report.pivot import pivot_of
from facil_lt.report.plots import make_picture
from facil_lt.report.runs import Library
from facil_lt.report.selection import FOLDER, NAME, read_selection
from facil_lt.report.tables import make_table

PAGE, README = "report.html", "README.md"
MOST_FINDINGS = 3


@dataclass(frozen=True)
class Section:
    title: str
    exhibits: list[Exhibit]
    is_main: bool = True
    """The README shows it in full, and the page unfolded."""


class Report:
    """Of the user's runs. The shipped reference runs come in if asked for, or if the user has none."""

    def __init__(self, library: Library, with_reference: bool, most_drawn: int) -> None:
        self.own = library.own
        self.reference = library.reference if with_reference or not self.own else library.added_reference
        self.problems: list[str] = []
        self.failed = False
        runs = self.own + self.reference
        papers, boards = Papers(runs), leaderboards(runs)
        tables, figures = list(papers.tables()), list(papers.figures())
        measured = [table for table in tables if isinstance(table, Table)]
        fit = list(papers.against_published())
        drawn = [*(distributions() if fit else ()), *(figure for figure in figures if isinstance(figure, Picture))]
        first: list[Exhibit] = []
        for index, board in enumerate(boards[:most_drawn]):
            first.append(board.table())
            try:
                first.extend(board.pictures(with_weights=not index))
            except FacilError as error:
                self.problems.append(f"figures of {board.name}: {error}")
        compared, ranked = Section("The papers' tables", [*fit, *measured]), Section("Leaderboards", first)
        sections = [
            *((ranked, compared) if self.own else (compared, ranked)),
            Section("The papers' figures", list(drawn), is_main=False),
            Section(
                "Further leaderboards" if first else "Leaderboards", [b.table() for b in boards[most_drawn:]], not first
            ),
        ]
        self._taken = {exhibit.name for section in sections for exhibit in section.exhibits}
        self.sections = [s for s in (Section("Saved selections", list(self._saved(library))), *sections) if s.exhibits]
        self.not_run = [exhibit for exhibit in tables + figures if type(exhibit) is Exhibit] if fit else []
        self.problems = library.left_out + papers.problems + self.problems
        self.findings = [board.finding() for board in boards[:MOST_FINDINGS]] + [picture.notes[0] for picture in fit]
        counts = [f"{plural(len(self.own), 'run')} of yours"] if self.own else []
        counts += [plural(len(self.reference), "reference run")] if self.reference else []
        datasets = listed((value_name("dataset", run.values["dataset"]) for run in runs), ", ")
        methods, protocols = (
            plural(len({run.values["method"] for run in runs}), "method"),
            plural(len(boards), "protocol"),
        )
        self.measured = f"{' and '.join(counts)} measured {methods} on {datasets}, in {protocols}."

    def _saved(self, library: Library) -> Iterator[Exhibit]:
        for path in sorted(p for p in (library.results / FOLDER).glob("*") if p.suffix.lower() == ".toml"):
            try:
                if not re.fullmatch(NAME, path.stem) or path.stem.lower() in self._taken:
                    raise FacilError("give the file a name of its own, of letters, digits, - and _.")
                self._taken.add(path.stem.lower())
                pivot = pivot_of(read_selection(path), library)
                yield (make_table if pivot.selection.kind == "table" else make_picture)(pivot, path.stem)
            except (FacilError, OSError) as error:
                self.problems.append(printable(f"{Path(FOLDER, path.name)}: {error}"))
                self.failed = True

    def files(self) -> dict[str, bytes]:
        """Every file's content, by its path in the results folder."""
        files = {PAGE: self._filled("page.html.j2"), README: self._filled("readme.md.j2")}
        for exhibit in (exhibit for section in self.sections for exhibit in section.exhibits):
            if isinstance(exhibit, Table):
                files |= {f"tables/{exhibit.name}.{end}": write(exhibit).encode() for end, write in FORMATS.items()}
            elif isinstance(exhibit, Picture):
                files |= {f"figures/{exhibit.name}.{end}": content for end, content in exhibit.files.items()}
        return files

    def _filled(self, template: str) -> bytes:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("facil_lt.report", ""),
            autoescape=".html" in template,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            keep_trailing_newline=True,
        )
        environment.filters |= {"text": markdown_text, "markdown": to_markdown, "header_rows": header_rows}
        environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
        environment.tests["table"] = lambda exhibit: isinstance(exhibit, Table)
        return environment.get_template(template).render(report=self).encode()
