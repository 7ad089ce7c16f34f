"""A sweep's plan and summary, for people."""

import textwrap
from collections import Counter
from collections.abc import Collection, Mapping

import click

from facil_lt.cli.durations import spoken
from facil_lt.core.text import plural
from facil_lt.sweep.estimate import CPU_STEP_SECONDS, GPU_STEP_SECONDS, Estimate, gain_from
from facil_lt.sweep.runs import by_base
from facil_lt.sweep.survey import Entry, Survey


def show_runs(found: Survey, queued: Collection[str] = ()) -> None:
    for entry in found.entries:
        label = f"  {entry.run.label}" if len(found.entries) > 1 else ""
        click.echo(f"{_state(entry, queued):<10}{entry.run.name}{label}")
    click.echo()


def _state(entry: Entry, queued: Collection[str]) -> str:
    if entry.finished:
        return "finished"
    return "queued" if entry.run.name in queued else "resumes" if entry.started else "to do"


def show_overview(found: Survey) -> None:
    pending = found.pending
    bases = f", with {plural(len(by_base(entry.run for entry in pending)), 'base task')} among them" if pending else ""
    done = len(found.entries) - len(pending)
    click.echo(f"{plural(len(found.entries), 'run')}: {done:,} finished, {len(pending):,} to do{bases}.")
    if stale := sum(entry.other_code for entry in found.entries):
        click.echo(
            f"{plural(stale, 'finished run')} came from other training code than today's. Reports mark a row that "
            "mixes the two; `train --force` repeats a run."
        )
    for dataset, count in found.absent.items():
        click.echo(f"Skipping {plural(count, 'run')} on {dataset}, which is absent: see `facil-lt data`.")
    for dataset in sorted(found.to_download):
        click.echo(f"{dataset} is not here yet, and will be downloaded first.")
    for dataset in dict.fromkeys(entry.settings.dataset for entry in found.entries):
        lengths = Counter(entry.settings.epochs for entry in found.entries if entry.settings.dataset == dataset)
        if len(lengths) > 1:
            mix = ", ".join(f"{epochs} epochs ({plural(count, 'run')})" for epochs, count in sorted(lengths.items()))
            click.echo(f"This sweep mixes schedule lengths on {dataset}: {mix}. Give --epochs to compare equals.")


def show_estimate(estimate: Estimate, at_once: int, threads: int, on_cpu: bool, where: str) -> None:
    if not (seconds := estimate.seconds.values()):
        return
    wall = max(sum(seconds) / at_once, max(seconds)) / (gain_from(threads) if on_cpu else 1)
    stated = (
        f"{CPU_STEP_SECONDS} s a ResNet-32 step on one core" if on_cpu else f"an assumed {GPU_STEP_SECONDS} s a step"
    )
    sources = {"finished runs on this hardware": estimate.from_records, stated: len(seconds) - estimate.from_records}
    method = "; ".join(f"{plural(count, 'run')} from {source}" for source, count in sources.items() if count)
    click.echo(f"Estimated time: {spoken(wall)}, {where} ({method}).")


def fail_on(failures: Mapping[str, str]) -> None:
    if failures:
        by_cause: dict[str, list[str]] = {}
        for name, cause in failures.items():
            by_cause.setdefault(cause, []).append(f"  {name}")
        lines = ("\n".join([*names, textwrap.indent(cause, "    ")]) for cause, names in by_cause.items())
        raise click.ClickException("\n".join([f"{plural(len(failures), 'run')} failed:", *lines]))
