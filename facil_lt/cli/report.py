from pathlib import Path

import click

from facil_lt.cli.flags import FOLDER
from facil_lt.core.records import RECORD_NAME
from facil_lt.core.text import plural, printable
from facil_lt.report.build import PAGE, Report
from facil_lt.report.output import write_files
from facil_lt.report.runs import Library


@click.command("report")
@click.option("--results", type=FOLDER, default="results", show_default=True, help="Folder of runs, and of the report.")
@click.option("--reference", is_flag=True, help="Add facil-lt's reference runs.  [default: only if you have no run]")
@click.option(
    "--comparison-figures",
    type=click.IntRange(0),
    default=4,
    show_default=True,
    help="Leaderboards that get figures as well as a table.",
)
def command(results: Path, reference: bool, comparison_figures: int) -> None:
    """Write tables, figures and one HTML page from the run records and the saved selections.

    Tables come as Markdown, CSV and LaTeX, and figures as PNG and PDF. Nothing is trained.
    """
    report = Report(Library(results), reference, comparison_figures)
    for message in report.problems:
        click.echo(f"Left out: {message}", err=True)
    for folder in sorted((results / "runs").glob("*_seed*/")):
        if not (folder / RECORD_NAME).exists():
            click.echo(f"No record yet: {printable(folder.name)}", err=True)

    files = report.files()
    for name in write_files(results, files):
        click.echo(f"Not updated: {results / name} is yours, or you edited it. Move it to get a new one.", err=True)
        del files[name]
    tables, figures = (sum(name.endswith(end) for name in files) for end in (".csv", ".png"))
    click.echo(f"Read {plural(len(report.own), 'run')} of yours and {plural(len(report.reference), 'reference run')}.")
    click.echo(
        f"Wrote {plural(tables, 'table')} and {plural(figures, 'figure')} under {results}. Open {results / PAGE}"
    )
    if report.failed:
        raise SystemExit(1)
