from pathlib import Path
from typing import Any

import click

from facil_lt.model.extension import learn, read_summary
from facil_lt.training.observer import LineObserver


class _Lines(LineObserver):
    def message(self, text: str) -> None:
        click.echo(text, err=True)


@click.command("learn")
@click.argument("run", type=click.Path(exists=True, path_type=Path))
@click.argument("new_folder", type=click.Path(exists=True, path_type=Path))
@click.option(
    "--results",
    type=click.Path(file_okay=False),
    default="results",
    show_default=True,
    help="The new model goes into its learned/ folder.",
)
@click.option("--device", default="auto", help="cpu, cuda, cuda:N or mps.  [default: cuda if present, or cpu]")
@click.option("--approach", metavar="FILE", help="The plug-in that trained the run, if one did.")
@click.option("--stage2", metavar="FILE", help="The same for a second stage.")
@click.option("--skip-problems", is_flag=True, help="Go on without unreadable images and empty classes.")
def command(run: Path, new_folder: Path, **options: Any) -> None:
    """Add new classes to a finished run's model, without its dataset.

    NEW_FOLDER holds one subfolder for each new class, or any other layout that `train` reads. The result is a new
    model, for `predict` or another `learn`. RUN is left as it is.
    """
    folder = learn(run, new_folder, observer=_Lines(seconds_apart=5), **options)
    summary = read_summary(folder)
    added = zip(summary["new_classes"], summary["images_per_new_class"], strict=True)
    old, new = summary["old_exemplar_accuracy"], summary["new_test_accuracy"]
    click.echo(f"Added      {', '.join(f'{name} ({count:,})' for name, count in added)}")
    click.echo(f"Classes    {len(summary['old_classes'])} old and {len(summary['new_classes'])} new")
    if old is not None:
        click.echo(f"Old        {old:.2f}% of the stored exemplars are recognised (these are training images)")
    click.echo(
        f"New        {'not scored: there is no test split' if new is None else f'{new:.2f}% of the test images'}"
    )
    click.echo(f"Model      {folder}")
