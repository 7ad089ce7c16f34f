"""What the commands that open a saved model share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from facil_lt.core.text import printable
from facil_lt.model.lineage import model_file
from facil_lt.training.observer import LineObserver

EXISTING = click.Path(exists=True, path_type=Path)
device_option = click.option(
    "--device", default="auto", help="cpu, cuda, cuda:N or mps.  [default: cuda if present, or cpu]"
)


def plug_in_options(command: Callable[..., Any]) -> Callable[..., Any]:
    command = click.option("--stage2", metavar="FILE", help="The same for a second stage.")(command)
    return click.option("--approach", metavar="FILE", help="The plug-in that trained the run, if one did.")(command)


def announced(run: Path) -> Path:
    """The model's file. When it had to be chosen, the user is told which."""
    if run not in (file := model_file(run), file.parent):
        click.echo(f"Using {printable(file.parent)}", err=True)
    return file


class Notes(LineObserver):
    def __init__(self) -> None:
        super().__init__(seconds_apart=5)

    def message(self, text: str) -> None:
        click.echo(text, err=True)
