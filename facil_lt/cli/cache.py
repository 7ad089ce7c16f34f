from pathlib import Path

import click
from rich.filesize import decimal

from facil_lt.core.text import plural, printable
from facil_lt.core.workspace import cache_dir
from facil_lt.data.cache_folder import KINDS, cached_files, limit_bytes
from facil_lt.training.cache import our_files


@click.command("cache")
@click.option(
    "--results",
    type=click.Path(file_okay=False, path_type=Path),
    default="results",
    show_default=True,
    help="The folder whose shared training phases are included.",
)
@click.option("--clear", is_flag=True, help="Delete all of it. Datasets, runs and models stay.")
def command(results: Path, clear: bool) -> None:
    """Show or clear the cached images, features and training phases. They are made again when needed."""
    files = list(cached_files())
    groups = {kind: [file.path for file in files if file.kind == kind] for kind in KINDS}
    groups[f"Phases in {printable(results / 'cache')}"] = list(our_files(results / "cache"))
    click.echo(f"{printable(cache_dir())}, limited to {decimal(round(limit_bytes()))} (FACIL_LT_CACHE_GB)")
    for kind, paths in groups.items():
        size = decimal(sum(path.stat().st_size for path in paths))
        click.echo(f"{kind:<{max(map(len, groups))}}  {size:>9} in {plural(len(paths), 'file')}")
    if clear:
        for path in (path for paths in groups.values() for path in paths):
            path.unlink(missing_ok=True)
        click.echo("Cleared.")
