import logging
import warnings
from pathlib import Path

import click
import torch

from facil_lt.cli.model_flags import EXISTING, announced, plug_in_options
from facil_lt.core.text import plural, printable
from facil_lt.model.export import export, resizing
from facil_lt.runner.saved_model import read_model


@click.command("export")
@click.argument("run", type=EXISTING)
@click.argument("file", type=click.Path(dir_okay=False, path_type=Path))
@plug_in_options
def command(run: Path, file: Path, **plug_ins: str | None) -> None:
    """Write a model as one ONNX file, with its normalisation, backbone, second stage and class names."""
    model = read_model(announced(run), torch.device("cpu"), **plug_ins)
    # The exporter remarks on its own internals, which a user can do nothing about.
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        export(model, file)
    click.echo(f"Wrote {printable(file)}, with {plural(len(model.class_names), 'class name')}.\n{resizing(model)}")
