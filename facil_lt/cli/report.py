from pathlib import Path

import click

from facil_lt.cli.flags import FOLDER
from facil_lt.core.records import RECORD_NAME
from facil_lt.core.text import plural, printable
from facil_lt.report.build import PAGE, report_files
from facil_lt.report.output import write_files
from facil_lt.report.runs import Runs


@click.command("report")
@click.option("--results", type=FOLDER, default="results", show_default=True, help="Folder of runs, and of the report.")
@click.option(
    "--comparison-figures",
    type=click.IntRange(0),
    default=4,
    show_default=True,
    help="Protocols of the general comparison that get figures as well as a table.",
)
def command(results: Path, comparison_figures: int) -> None:
    """Write tables, figures and one HTML page from the run records.

    Tables come as Markdown, CSV and LaTeX, and figures as PNG and PDF. Nothing is trained.
    """
    own, reference = Runs(results), Runs(results, reference=True)
    for message in own.left_out + reference.left_out:
        click.echo(f"Left out: {printable(message)}", err=True)
    for folder in sorted((results / "runs").glob("*_seed*/")):
        if not (folder / RECORD_NAME).exists():
            click.echo(f"No record yet: {printable(folder.name)}", err=True)

    files = report_files(own, reference, comparison_figures)
    write_files(results, files)
    tables, figures = (sum(name.endswith(end) for name in files) for end in (".csv", ".png"))
    click.echo(f"Read {plural(len(own), 'run')} of yours and {plural(len(reference), 'reference run')} in {results}.")
    click.echo(f"Wrote {tables} tables to {results / 'tables'} and {figures} figures to {results / 'figures'}.")
    click.echo(f"Open {results / PAGE}")
