"""The `facil-lt` command. A command's module, and with it torch, is imported only once it is named."""

import importlib
import sys
from typing import Any

import click

from facil_lt.core.errors import FacilError, explaining_full_gpu

COMMANDS = {
    "train": "Train one run and write its record.",
    "sweep": "Train many runs, here or on Slurm.",
    "status": "Show which runs are running, queued, stopped or failed.",
    "report": "Write tables, figures and one HTML page from the run records.",
    "table": "Make one table, with any settings as rows and columns.",
    "plot": "Make one figure from the same kind of selection.",
    "data": "Show a dataset's classes, counts and tasks, and list its problems.",
    "predict": "Name the likeliest classes of images.",
    "learn": "Add to a finished run's model.",
    "evaluate": "Score a model on labelled images, class by class.",
    "export": "Write a model as ONNX.",
    "cache": "Show or clear the cached images and features.",
    "list": "Name the approaches, second stages, datasets and networks.",
}


class Commands(click.Group):
    """Each command is the `command` of the module with its name."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"facil_lt.cli.{cmd_name}").command if cmd_name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with explaining_full_gpu():
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (FacilError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="facil-lt")
def main() -> None:
    """Benchmarks for long-tailed class-incremental learning."""
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
