from pathlib import Path
from typing import Any

import click

from facil_lt.cli.flags import label_options
from facil_lt.cli.model_flags import EXISTING, Notes, announced, device_option, plug_in_options
from facil_lt.core.text import printable
from facil_lt.model.extension import learn
from facil_lt.model.lineage import read_summary


@click.command("learn")
@click.argument("run", type=EXISTING)
@click.argument("new_folder", type=EXISTING)
@click.option(
    "--results",
    type=click.Path(file_okay=False),
    help="The new model goes into its learned/ folder.  [default: the folder that holds RUN's model]",
)
@device_option
@plug_in_options
@click.option("--skip-problems", is_flag=True, help="Go on without unreadable images and empty classes.")
@label_options
def command(run: Path, new_folder: Path, **options: Any) -> None:
    """Add new classes, or more images of known ones, to a model, without its dataset.

    NEW_FOLDER holds one subfolder for each class, or any other layout that `train` reads. The result is a new
    model, for `predict` or another `learn`. RUN is left as it is.
    """
    folder = learn(source := announced(run), new_folder, observer=Notes(), **options)
    if folder == source.parent:
        click.echo("Added      nothing: no image is new to the model")
    else:
        summary = read_summary(folder)
        counts = dict(zip(summary["new_classes"], summary["images_per_new_class"], strict=True))
        counts |= zip(summary["old_classes"], summary.get("images_added_per_old_class", ()), strict=False)
        accuracy = summary["new_test_accuracy"]
        click.echo(f"Added      {', '.join(f'{name} ({count:,})' for name, count in counts.items() if count)}")
        click.echo(f"Classes    {len(summary['old_classes'])} old and {len(summary['new_classes'])} new")
        unscored = "not scored: there are no test images. `facil-lt evaluate` scores a folder"
        click.echo(f"Accuracy   {unscored if accuracy is None else f'{accuracy:.2f}% of the test images'}")
    click.echo(f"Model      {printable(folder)}")
