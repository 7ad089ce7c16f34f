"""Every run, a user's own method or dataset included, in the one leaderboard of its protocol."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from facil_lt.core.text import printable
from facil_lt.papers.published import EQUAL_TASKS
from facil_lt.report.exhibits import Picture, Table
from facil_lt.report.labels import place_name, protocol_of, typed
from facil_lt.report.metrics import BY_IMAGE, BY_TASK, heading, score
from facil_lt.report.pivot import Cell, Pivot
from facil_lt.report.plots import make_picture
from facil_lt.report.quoted import published_runs
from facil_lt.report.runs import MEMORY, SPLIT, Run, with_implied
from facil_lt.report.selection import PLAIN, Selection
from facil_lt.report.tables import make_table

MOST_LINES, MOST_HEADS = 7, 6
_DETAIL = ("avg_inc_acc_ncm", "wall_minutes", "parameters", "stored_bytes")


class Leaderboard:
    def __init__(self, runs: Sequence[Run], names: Counter[str]) -> None:
        first, protocol = runs[0], protocol_of(runs)
        others = {name: first.changes[name] for name in SPLIT if name in first.changes.keys() - with_implied(protocol)}
        others.pop("rho", None)
        self.title = place_name(protocol | others)
        usual = {
            "dataset",
            "lt",
            "rho",
            "tasks",
            "protocol",
            *({"exemplars"} if protocol.get("exemplars") == 20 else ()),
        }
        words = [f"{first.values['dataset'][:40]} {first.values['lt'][:20]}{typed(protocol.get('rho', ''))}"]
        words += [
            protocol.get("protocol") or f"{first.values['tasks']}steps",
            *(_word(n, v) for n, v in (protocol | others).items() if n not in usual),
        ]
        name = re.sub(r"[^a-z0-9.]+", "-", " ".join(["leaderboard", *words]).lower())[:150].strip("-.")
        names[name] += 1
        self.name = name if names[name] == 1 else f"{name}-{names[name]}"
        self.title += "" if names[name] == 1 else f" (data {names[name]})"

        # On an unbalanced test set, plain accuracy rewards ignoring the tail.
        unbalanced = len(set(first.record["test_images_per_class"])) > 1
        metrics = ["avg_balanced_accuracy", BY_IMAGE, "last_balanced_accuracy"] if unbalanced else [BY_IMAGE, BY_TASK]
        metrics += ["last_accuracy", "new_class_accuracy", "tail_accuracy", "forgetting"]
        metrics += ["cpu_minutes" if all(run.record["device"] == "cpu" for run in runs) else "wall_minutes"]
        known = tuple(name for name in metrics if score(first.record, name) is not None)
        self.pivot = Pivot(Selection(title=self.title, rows=("variant",), metric=known, against=PLAIN, sort=True), runs)

    def table(self) -> Table:
        table = make_table(self.pivot, self.name, detail=(BY_TASK, *_DETAIL))
        return dataclasses.replace(table, notes=[*table.notes, *self._published()])

    def _published(self) -> Iterator[str]:
        ours, by_source = self.pivot.runs[0].values, defaultdict(list)
        for run in published_runs(EQUAL_TASKS):
            if all(ours.get(name) == value for name, value in run.values.items() if name in (*SPLIT, "protocol")):
                kinds = {"average": score(run.record, BY_IMAGE), "last": score(run.record, "last_accuracy")}
                values = " and ".join(f"{value:g} {kind}" for kind, value in kinds.items() if value is not None)
                by_source[run.record["cited"]].append(f"{run.label} {values}")
        for source, claims in by_source.items():
            yield f"Published in {source}: {', '.join(claims)}."

    def finding(self) -> str:
        """The best row, and the best of another approach."""
        first, second = self.pivot.selection.metric[:2]
        leaders = {cell.first.values["approach"]: cell for cell in reversed(self.pivot.cells)}
        cells = [cell for cell in self.pivot.cells if cell in leaders.values()][:2]
        scores = [(cell.row[0].text, cell.summary(first), cell.summary(second)) for cell in cells]
        said = ", ahead of ".join(f"{name} with {a.mean:.2f} and {b.mean:.2f}" for name, a, b in scores if a and b)
        measures = f"{heading(first, False)} and {heading(second, False).removeprefix('average accuracy ')}"
        return f"{self.title}. In {measures}, the leader is {said}."

    def pictures(self, with_weights: bool) -> Iterator[Picture]:
        """Of each method's best row."""
        best: dict[object, Cell] = {}
        for cell in self.pivot.cells:
            best.setdefault(tuple(cell.first.values.get(n) for n in ("source", "method", "preset", "network")), cell)
        cells, metrics = list(best.values())[:MOST_LINES], self.pivot.selection.metric
        curves = (metrics[0], *(name for name in metrics if name in ("tail_accuracy", "forgetting")))
        heads = [cell for cell in cells if all(run.record.get("head_weight_norms") for run in cell.runs)][:MOST_HEADS]
        for kind, title, chosen, shown in (
            ("curves", "After each task", cells, curves),
            ("compute", "Accuracy against compute", cells if len(cells) > 1 else [], metrics[:1]),
            ("weights", "The last layer", heads if with_weights else [], (BY_IMAGE,)),
        ):
            if chosen:
                selection = Selection(kind, rows=("variant",), metric=shown, sort=True)  # type: ignore[arg-type]
                pivot = Pivot(selection, [run for cell in chosen for run in cell.runs], named_as_in=self.pivot)
                picture = make_picture(pivot, f"{self.name}-{kind}")
                fewer = (
                    ["Each of the best methods is shown by its best row."] if len(chosen) < len(self.pivot.rows) else []
                )
                yield dataclasses.replace(picture, title=f"{title}: {self.title}", notes=fewer + picture.notes)


def _word(name: str, value: object) -> str:
    """A file's value ends in a digest, which a name goes without."""
    return (
        name if value is True else "tuning" if name == "score_on" else f"{printable(name)}{typed(value).split('@')[0]}"
    )


def leaderboards(runs: Sequence[Run]) -> list[Leaderboard]:
    """Each dataset's fullest comes first. A method without exemplars is shown beside each size of memory."""
    splits: dict[object, dict[tuple[int, ...], list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        splits[run.data, *(run.values[name] for name in SPLIT)][tuple(run.values[name] for name in MEMORY)].append(run)
    groups = []
    for by_memory in splits.values():
        without = by_memory.pop((0, 0), [])
        groups += [group + without for group in by_memory.values()] or [without]
    names, turns = Counter[str](), Counter[str]()
    boards = [Leaderboard(group, names) for group in groups]
    boards.sort(key=lambda board: (-len(board.pivot.rows), board.name))

    def turn(board: Leaderboard) -> int:
        turns[dataset := board.pivot.runs[0].values["dataset"]] += 1
        return turns[dataset]

    return sorted(boards, key=turn)
