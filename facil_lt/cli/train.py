from typing import Any

import click

from facil_lt.cli.display import plain_console, show_plan, show_summary
from facil_lt.cli.flags import SettingsCommand, workspace_options
from facil_lt.cli.progress import RunProgress
from facil_lt.core.records import to_json
from facil_lt.core.workspace import Workspace
from facil_lt.runner.experiment import run_plan
from facil_lt.runner.plan import make_plan


@click.command("train", cls=SettingsCommand)
@workspace_options
@click.option("--dry-run", is_flag=True, help="Show the plan without training.")
@click.option("--json", "as_json", is_flag=True, help="Print the record, or the plan, as JSON on stdout.")
@click.option("--force", is_flag=True, help="Train again from the start, and replace a finished run.")
def command(given: dict[str, Any], workspace: Workspace, dry_run: bool, as_json: bool, force: bool) -> None:
    """Train one run and write its record.

    The same command again continues an interrupted run, and shows a finished one.
    """
    plan = make_plan(given, workspace)
    console = plain_console(stderr=as_json)
    show_plan(console, plan)
    if dry_run:
        if not plan.settings.pretrained:
            # An approach refuses a network or a setting that it cannot use when it is built.
            plan.settings.approach_part.cls(plan.settings)
        result = plan.describe()
    else:
        with RunProgress(plan) as progress:
            result = run_plan(plan, progress, force)
        show_summary(console, result, plan.folder)
    if as_json:
        click.echo(to_json(result), nl=False)
