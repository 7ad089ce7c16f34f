from pathlib import Path
from typing import Any

import click

from facil_lt.cli import data_overview as overview
from facil_lt.cli.display import describe_split, origins, plain_console, show_remarks
from facil_lt.cli.flags import FOLDER, SettingFlag
from facil_lt.core.errors import FacilError
from facil_lt.core.options import options_of
from facil_lt.core.settings import Settings
from facil_lt.core.workspace import Workspace
from facil_lt.data.choices import CHOICE_NAMES
from facil_lt.runner.plan import make_plan

FILE = click.Path(dir_okay=False, path_type=Path)
SETTINGS = (
    *("lt", "rho", "base_classes", "tasks", "holdout", "class_order", "order_seed", "subsample_seed"),
    *("test_share", "split_seed", "skip_problems", "image_size", "network", "pretrained"),
    *CHOICE_NAMES,
)


@click.command("data")
@click.argument("dataset")
@click.option("--plot", type=FILE, help="Where to draw the distribution.  [default: results/data/NAME.png]")
@click.option("--export", type=FILE, help="Write each image's path, class and split to a new CSV file.")
@click.option("--data-dir", type=FOLDER, help="Folder of datasets.  [default: $FACIL_LT_DATA, or your cache]")
def command(dataset: str, plot: Path | None, export: Path | None, data_dir: Path | None, **flags: Any) -> None:
    """Show a dataset's classes, counts and tasks, and list its problems.

    DATASET is a path or a built-in name. Every image is read, as `train` would read it. The exit status is 1 if there
    are problems. The defaults shown are cifar100's: own data keeps its counts, and its tasks follow its class count.
    """
    if export and export.exists():
        raise FacilError(f"--export {export} exists already. Give a new name, or delete it first.")
    given = {name: value for name, value in flags.items() if value is not None}
    workspace = Workspace(device="cpu", data_dir=data_dir or Workspace().data_dir)
    plan = make_plan(given | {"dataset": dataset, "skip_problems": True}, workspace)
    console, rows = plain_console(), overview.class_rows(plan)
    console.print(overview.table(rows))

    counts, test = plan.scenario.images_per_class, sum(row.test for row in rows)
    console.print(f"{'Classes':<11}{len(rows):,}, with {max(counts):,} to {min(counts):,} training images")
    console.print(f"{'Images':<11}{sum(counts):,} for training, {test:,} for testing")
    for title, text in origins(plan).items():
        console.print(f"{title:<11}{text}")
    console.print(f"{'Tasks':<11}{describe_split(plan.scenario.classes_per_task)}")
    plot = plot or workspace.results / "data" / f"{plan.settings.dataset or 'data'}.png"
    overview.draw(rows, plan.settings.dataset, plot)
    console.print(f"{'Plot':<11}{plot}")
    if export:
        overview.export_split(plan.dataset, export)
        console.print(f"{'Split':<11}{export}")
    show_remarks(console, plan.dataset, "Problem")
    if not plan.dataset.skipped:
        console.print(f"{'Problems':<11}none")
    elif not given.get("skip_problems"):
        raise FacilError("`train` stops on these problems. Fix them, or give it --skip-problems to use the rest.")


command.params += [SettingFlag(options_of(Settings)[name], "Options") for name in SETTINGS]
