import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
import msgspec

from facil_lt.cli.flags import FOLDER as FOLDER_TYPE
from facil_lt.core.errors import FacilError
from facil_lt.papers.published import PAPERS
from facil_lt.report.formats import FORMATS
from facil_lt.report.notes import notes
from facil_lt.report.output import write_new
from facil_lt.report.pivot import Pivot, pivot_of
from facil_lt.report.runs import Library
from facil_lt.report.selection import FOLDER, NAME, Selection, to_toml
from facil_lt.report.tables import make_table

ENDINGS = {"markdown": "md", "latex": "tex", "csv": "csv"}
FILE = click.Path(dir_okay=False, path_type=Path)


def _names(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> list[str]:
    return [name.strip() for text in given for name in text.split(",") if name.strip()]


def list_option[F: Callable[..., Any]](name: str, metavar: str, text: str) -> Callable[[F], F]:
    return click.option(name, multiple=True, callback=_names, metavar=f"{metavar},…", help=text)


def selection_options[F: Callable[..., Any]](command: F) -> F:
    """Those that `table` and `plot` share."""
    options = [
        click.option("--results", type=FOLDER_TYPE, default="results", show_default=True, help="Folder of runs."),
        list_option("--rows", "SETTING", "Any settings, `method` or `variant`.  [default: method]"),
        list_option("--columns", "SETTING", "The same, across."),
        list_option("--over", "SETTING", "What the mean and deviation are taken over.  [default: seed]"),
        list_option("--metric", "NAME", "Any number in the records, such as last_accuracy.  [default: avg_inc_acc]"),
        click.option("--only", multiple=True, metavar="[METHOD:]SETTING=A,B", help="Keep these values. Repeatable."),
        list_option("--methods", "METHOD[=LABEL]", "The methods to show, in this order, such as lucir+lws,mine=Ours."),
        click.option("--reference", is_flag=True, help="Add the reference runs that come with facil-lt."),
        list_option("--published", "PAPER|FILE.csv", f"Add published numbers: {', '.join(PAPERS)} or your own."),
        click.option("--sort", is_flag=True, help="Put the best row first."),
        click.option("--decimals", type=int, help="Digits after the point.  [default: 2]"),
        click.option("--title", help="A title or caption."),
        click.option("--save", metavar="NAME", help=f"Keep the selection as {FOLDER}/NAME.toml, for `report`."),
        click.option("--force", is_flag=True, help="Replace the file of --output or --save."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


def arranged(results: Path, given: dict[str, Any]) -> Pivot:
    try:
        selection = msgspec.convert({n: v for n, v in given.items() if v not in (None, [], ())}, Selection)
    except msgspec.ValidationError as error:
        raise FacilError(str(error).replace("`$.", "`--")) from error
    library = Library(results)
    try:
        return pivot_of(selection, library)
    finally:
        for message in library.left_out:
            click.echo(f"Left out: {message}", err=True)


def save_selection(selection: Selection, results: Path, name: str | None, force: bool) -> None:
    if name is None:
        return
    if not re.fullmatch(NAME, name):
        raise FacilError(f"--save {name}: give a name of letters, digits, - and _.")
    path = results / FOLDER / f"{name}.toml"
    write_new(path, to_toml(selection, path.parent).encode(errors="replace"), force)
    click.echo(f"Saved {path}, which `facil-lt report` rebuilds.", err=True)


@click.command("table")
@selection_options
@click.option("--against", metavar="METHOD|plain", help="Add the paired difference from a method, or from no stage 2.")
@click.option("--format", "form", type=click.Choice(list(ENDINGS), case_sensitive=False), help="[default: markdown]")
@click.option("--output", "-o", type=FILE, help="A .md, .tex or .csv file, in place of the terminal.")
def command(results: Path, form: str | None, output: Path | None, save: str | None, force: bool, **given: Any) -> None:
    """Make one table, with any settings as rows and columns.

    Runs that differ in a setting that is not named are never averaged.

    \b
    facil-lt table --rows method --columns lt,tasks --over seed,order_seed --format latex
    """
    ending = ENDINGS[form] if form else output.suffix.lower()[1:] if output else "md"
    if ending not in FORMATS:
        raise FacilError(f"--output {output}: end it in .md, .tex or .csv, or give --format.")
    pivot = arranged(results, given)
    table = make_table(pivot, save or re.sub(r"[^A-Za-z0-9_-]+", "-", output.stem if output else "results"))
    save_selection(pivot.selection, results, save, force)
    if output:
        write_new(output, FORMATS[ending](table).encode(), force)
    else:
        click.echo(FORMATS[ending](table), nl=False)
    if ending == "csv":
        click.echo(" ".join(notes(pivot)), err=True)
