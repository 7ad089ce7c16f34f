from pathlib import Path
from typing import Any

import click

from facil_lt.cli.table import FILE, arranged, list_option, save_selection, selection_options
from facil_lt.core.errors import FacilError
from facil_lt.report.output import write_new
from facil_lt.report.plots import KINDS, make_picture

ENDINGS = ("pdf", "png", "svg")


@click.command("plot")
@click.argument("kind", type=click.Choice(list(KINDS), case_sensitive=False), default="curves", metavar="[KIND]")
@selection_options
@click.option("--x", metavar="SETTING", help="The setting along the axis of `plot setting`.")
@list_option("--highlight", "METHOD", "What stands out.  [default: plug-ins, or else your runs]")
@click.option("--width", type=float, help="In inches.  [default: 3.5 for one panel, 7 for more]")
@click.option("--output", "-o", type=FILE, help="A .pdf, .png or .svg file.  [default: KIND.pdf]")
def command(results: Path, output: Path | None, save: str | None, force: bool, **given: Any) -> None:
    """Make one figure. Its --rows are the lines or bars, and its --columns the panels.

    \b
    curves     a metric after each task (the default)
    setting    a metric against the setting that --x names
    bars       a metric for each row
    classes    each class's last accuracy, commonest first
    confusion  the last task's confusion matrix
    compute    a metric against training time
    weights    the last layer's norm and bias for each class
    """
    output = output or Path(f"{given['kind']}.pdf")
    if (ending := output.suffix.lower()[1:]) not in ENDINGS:
        raise FacilError(f"--output {output}: end it in .pdf, .png or .svg.")
    pivot = arranged(results, given)
    picture = make_picture(pivot, output.stem, formats=[ending])
    write_new(output, picture.files[ending], force)
    save_selection(pivot.selection, results, save, force)
    click.echo(f"Wrote {output}. {' '.join(picture.notes)}")
