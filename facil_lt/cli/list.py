import click

from facil_lt.config import parts
from facil_lt.data.catalog import DATASETS
from facil_lt.networks.catalog import LIBRARIES, NETWORKS


@click.command("list")
@click.pass_context
def command(ctx: click.Context) -> None:
    """Name the approaches, second stages, datasets and networks."""
    sections = {
        "Approaches (--approach)": {name: part.summary for name, part in parts.APPROACHES.built_in.items()},
        "Second stages (--stage2)": {name: part.summary for name, part in parts.STAGES.built_in.items()},
        "Datasets (--dataset)": {name: spec.summary for name, spec in DATASETS.items()}
        | {"PATH": "Your own images: class folders, list files, a CSV or Parquet."},
        "Networks (--network)": NETWORKS | {f"{name}/NAME": summary for name, summary in LIBRARIES.items()},
    }
    formatter = ctx.make_formatter()
    for title, entries in sections.items():
        with formatter.section(title):
            formatter.write_dl(list(entries.items()))
    click.echo(formatter.getvalue(), nl=False)
