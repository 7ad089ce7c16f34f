import hashlib
from pathlib import Path

import click

from facil_lt.cli.flags import label_options
from facil_lt.cli.model_flags import EXISTING, Notes, announced, device_option, plug_in_options
from facil_lt.core.devices import choose_device, tune_process
from facil_lt.core.text import printable
from facil_lt.data.choices import LabelChoices
from facil_lt.model.evaluation import evaluate
from facil_lt.model.evaluation_files import PAGE_NAME, render, write_files
from facil_lt.model.lineage import results_of
from facil_lt.runner.saved_model import read_model

CLASSES_SHOWN, ROWS_SHOWN = 100, 10


@click.command("evaluate")
@click.argument("run", type=EXISTING)
@click.argument("folder", type=EXISTING)
@click.option(
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help="Folder for the CSV files and the page.  [default: a new one in evaluations/, beside the model's runs/]",
)
@device_option
@plug_in_options
@click.option("--skip-problems", is_flag=True, help="Go on without unreadable images.")
@label_options
def command(
    run: Path,
    folder: Path,
    output: Path | None,
    device: str,
    skip_problems: bool,
    choices: LabelChoices,
    **plug_ins: str | None,
) -> None:
    """Score a model on labelled images, class by class, and list labels that are probably wrong.

    FOLDER has any layout that `train` reads. Images that the model trained on are counted apart.
    """
    model = read_model(file := announced(run), choose_device(device), **plug_ins)
    tune_process(model.learner.device, None)
    evaluation = evaluate(model, folder, choices, skip_problems, Notes())
    click.echo("\n".join(map(printable, evaluation.lines)))
    doubtful = evaluation.doubtful[["image", "label", "predicted", "probability"]]
    for title, table, most in (
        (
            "Classes, the lowest recall first",
            evaluation.classes.dropna(how="all", subset=["precision", "recall"]),
            CLASSES_SHOWN,
        ),
        ("Commonest confusions", evaluation.confusions, ROWS_SHOWN),
        ("Labels that are probably wrong", doubtful, ROWS_SHOWN),
    ):
        if len(table):
            text = table.head(most).to_string(index=False, na_rep="-", float_format="{:.2f}".format)
            click.echo(f"\n{title}{f' ({most} of {len(table):,})' if len(table) > most else ''}\n{text}")

    files = render(evaluation, printable(f"{file.resolve().parent.name} on {folder.resolve().name}"))
    key = hashlib.sha256(ascii(files).encode()).hexdigest()[:8]
    output = output or results_of(file) / "evaluations" / f"{folder.resolve().stem[:40]}_{key}"
    write_files(output, files)
    click.echo(f"\nWrote {printable(output / PAGE_NAME)}, with the CSV files beside it.")
