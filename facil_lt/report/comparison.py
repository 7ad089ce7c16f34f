"""The general comparison: every run, a user's own method or dataset included, in its protocol's table."""

import functools
import operator
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np

from facil_lt.core.records import Record
from facil_lt.core.text import printable
from facil_lt.report.canvas import Palette, render
from facil_lt.report.comparison_plots import (
    MOST_BANDS,
    MOST_LINES,
    compute_plot,
    cpu_seconds,
    curves_plot,
    last_layer_plot,
)
from facil_lt.report.exhibits import (
    NOTHING,
    Exhibit,
    Picture,
    Table,
    attributed,
    missing_seed_notes,
    seed_fields,
    summary_fields,
)
from facil_lt.report.labels import duration, flags, pretraining_data
from facil_lt.report.protocols import Protocol, Row, protocols, trained_epochs
from facil_lt.report.runs import Metric, Runs, average_accuracy, last_accuracy

MOST_HEADS = 6
_EXTRA_FIELDS = ("avg_inc_acc_ncm", "avg_inc_acc_task_mean")


def _new_class_accuracy(record: Record) -> float:
    return float(np.mean(record["per_class_accuracy"][-1][record["classes_per_task"][0] :]))


def _metrics(protocol: Protocol) -> list[tuple[str, str, str, Metric]]:
    """The columns that apply: CSV name, group, heading and value."""
    has_steps, balanced = len(protocol.record["classes_per_task"]) > 1, protocol.unbalanced_test
    average, last = "Average incremental", "After the last task"
    columns: list[tuple[bool, str, str, str, Metric]] = [
        (balanced, "avg_inc_balanced_acc", average, "Class-balanced", protocol.score),
        (True, "avg_inc_acc", average, "Accuracy", average_accuracy),
        (balanced, "last_balanced_accuracy", last, "Class-balanced", lambda record: record["balanced_accuracy"][-1]),
        (True, "last_accuracy", last, "Accuracy", last_accuracy),
        (has_steps, "new_class_accuracy", last, "New classes", _new_class_accuracy),
        (bool(protocol.tail[1].any()), "tail_accuracy", last, "Tail", lambda record: protocol.tail_curve(record)[-1]),
        (has_steps, "forgetting", last, "Forgetting", lambda record: record["forgetting"][-1]),
    ]
    return [column[1:] for column in columns if column[0]]


def _hardware(row: Row) -> list[str]:
    return sorted({printable(record["hardware"]) for record in row.repeats.records})


def _caption(protocol: Protocol, runs: Runs) -> str:
    hardware = sorted({name for row in protocol.rows for name in _hardware(row)})
    networks = {printable(row.repeats.settings["network"]) for row in protocol.rows}
    pretraining = {
        (printable(s["network"]), pretraining_data(s)) for s in (row.repeats.settings for row in protocol.rows)
    }
    shared = {name: value for name, value in protocol.shared.items() if name != "network"}
    sentences = [
        "Task-agnostic accuracy over all classes seen, in percent, as mean ± sample standard deviation over n seeds.",
        protocol.unbalanced_test
        and "The test set is unbalanced, so order and differences follow the class-balanced accuracy.",
        "New classes are those after the base task.",
        bool(protocol.tail[1].any()) and f"Tail: the {protocol.tail[0]} ({protocol.tail[1].sum()}).",
        "Forgetting is the old tasks' mean drop from their best.",
        "Differences are in the average, paired by seed.",
        f"Times are a run's own, shared work included, on {' and '.join(hardware)}.",
        "CPU time outside the training phases is estimated.",
        runs.reference and "The reference runs shared their machine, so their wall times overstate.",
        len(networks) == 1 and f"Network: {min(networks)}.",
        *(f"The pretraining data of {network} includes {data}." for network, data in sorted(pretraining) if data),
        protocol.schedule,
        bool(shared) and f"Settings: {flags(shared)}.",
        f"Data digest {printable(protocol.record['data_digest'])}.",
    ]
    return " ".join(sentence for sentence in sentences if sentence)


def comparison_table(protocol: Protocol, runs: Runs) -> Table:
    metrics, rows, data = _metrics(protocol), [], []
    for row in protocol.rows:
        repeats, baseline = row.repeats, protocol.baseline_of(row)
        scores = {name: repeats.summary(metric) for name, _, _, metric in metrics}
        gain = repeats.gain_over(baseline.repeats, protocol.score) if baseline else None
        on_cpu = all(record["device"] == "cpu" for record in repeats.records)
        wall = repeats.summary(lambda record: record["seconds_unshared"]).mean
        cpu = repeats.summary(cpu_seconds).mean if on_cpu else None
        rows.append(
            [row.label, str(len(repeats.by_seed)), *(score.text() for score in scores.values())]
            + [duration(wall), NOTHING if cpu is None else duration(cpu)]
            + ([gain.text("+"), str(gain.n), baseline.label] if gain and baseline else [NOTHING] * 3)
        )
        fields: dict[str, Any] = {"method": row.label, "epochs": trained_epochs(repeats), **seed_fields(repeats)}
        scores |= {name: repeats.summary(operator.itemgetter(name)) for name in _EXTRA_FIELDS}
        for name, score in (scores | {"paired_difference": gain}).items():
            fields |= summary_fields(name, score)
        fields |= {"pairs": gain.n if gain else 0, "against": baseline.label if gain and baseline else None}
        data.append(fields | {"wall_seconds": wall, "cpu_seconds": cpu, "hardware": "; ".join(_hardware(row))})

    groups: dict[str, list[str]] = {"": ["n"]}
    for _, group, heading, _ in metrics:
        groups.setdefault(group, []).append(heading)
    groups["Time"] = ["Wall", "CPU"]
    if any(fields["pairs"] for fields in data):
        groups["Paired difference"] = ["Points", "n", "Against"]
    return Table(
        **attributed(runs, protocol.name, protocol.title),
        caption=_caption(protocol, runs),
        notes=missing_seed_notes({row.label: row.repeats for row in protocol.rows}),
        labels=["Method"],
        groups=list(groups.items()),
        rows=[row[: 1 + sum(map(len, groups.values()))] for row in rows],
        data=data,
        curves=[row.repeats.stacked(lambda r: r[protocol.curve_field]).mean(0).tolist() for row in protocol.rows],
    )


def _pictures(protocol: Protocol, runs: Runs, palette: Palette) -> Iterator[Picture]:
    notes = [f"The best {MOST_LINES} of {len(protocol.rows)} rows."] * (len(protocol.rows) > MOST_LINES)
    yield Picture(
        **attributed(runs, f"{protocol.name}-curves", f"Curves: {protocol.title}"),
        **render(functools.partial(curves_plot, protocol, palette)),
        caption=f"After each task, as a mean over seeds; with up to {MOST_BANDS} methods, a band is one standard "
        "deviation. The legend runs from best to worst, and gives the average over all evaluations.",
        notes=notes,
    )
    if len(protocol.rows) > 1:
        yield Picture(
            **attributed(runs, f"{protocol.name}-compute", f"Accuracy against compute: {protocol.title}"),
            **render(functools.partial(compute_plot, protocol, palette)),
            caption="Up and to the left is better; the grey line joins the methods that no cheaper one beats, and an "
            "error bar is one standard deviation. On a CPU, compute is processor time over all threads: measured "
            "in the training phases, and estimated from the wall time for the rest. On a GPU it is the wall time. "
            "Each kind of hardware has its own panel.",
        )


def _last_layer(protocol: Protocol, runs: Runs) -> Iterator[Picture]:
    if rows := [row for row in protocol.rows if row.repeats.first.get("head_weight_norms")][:MOST_HEADS]:
        yield Picture(
            **attributed(runs, f"{protocol.name}-last-layer", f"Last layer: {protocol.title}"),
            **render(functools.partial(last_layer_plot, rows)),
            caption="The norm of each class's weights after the last task, coloured by task, and its bias if it has "
            f"one. From the lowest seed of up to {MOST_HEADS} of the best methods. A cosine head ignores the norms.",
        )


def comparisons(runs: Runs, palette: Palette, most_drawn: int) -> Iterator[Exhibit]:
    """Figures go to each dataset's fullest protocol first, so that a big sweep does not crowd out a user's photos."""
    found, seen, turn = protocols(runs.experiments), Counter[str](), {}
    for protocol in found:
        turn[protocol] = seen[protocol.settings["dataset"]]
        seen[protocol.settings["dataset"]] += 1
    for position, protocol in enumerate(sorted(found, key=turn.__getitem__)):
        yield comparison_table(protocol, runs)
        if position < most_drawn:
            yield from _pictures(protocol, runs, palette)
            if not turn[protocol]:
                yield from _last_layer(protocol, runs)
