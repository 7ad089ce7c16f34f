"""A model's answers on labelled images, and what may honestly be said of them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from facil_lt.core.text import plural
from facil_lt.data.listing import Entry
from facil_lt.runner.saved_model import SavedModel

NAMES_SHOWN = 8


class Answer(NamedTuple):
    label: str
    predicted: str
    trained_on: bool
    unfamiliar: bool | None


def scored_split(entries: Sequence[Entry]) -> str:
    """The test rows, or else the validation rows, or else all. Those with labels come first."""
    splits = {entry.split for entry in entries if entry.label} or {entry.split for entry in entries}
    return next((split for split in ("test", "val") if split in splits), "train")


def counted(counts: Counter[str]) -> str:
    names = [f"{name} ({count:,})" for name, count in counts.most_common(NAMES_SHOWN)]
    return ", ".join(names + (["…"] if len(counts) > NAMES_SHOWN else []))


def accuracy_lines(answers: Sequence[Answer], model: SavedModel) -> list[str]:
    """Nothing if no label is one of the model's classes: the folders' names are then no labels."""
    classes, unknown = set(model.class_names), []
    hits: dict[str, list[bool]] = defaultdict(list)
    trained: list[bool] = []
    for answer in answers:
        if answer.label not in classes:
            unknown.append(answer)
        else:
            (trained if answer.trained_on else hits[answer.label]).append(answer.predicted == answer.label)
    if not (hits or trained):
        return []
    lines = ["No accuracy: none of the labelled images is new to the model."]
    if everything := [hit for of_class in hits.values() for hit in of_class]:
        balanced = fmean(map(fmean, hits.values()))
        lines = [f"Accuracy {fmean(everything):.2%}, class-balanced {balanced:.2%} (images: {len(everything):,})."]
    if trained:
        lines.append(f"Counted apart: {plural(len(trained), 'image')} that it trained on, {fmean(trained):.2%} right.")
    if not model.lists_all_seen:
        lines.append("This model does not list all of its training images, so the accuracy may include some.")
    if unknown:
        marked = sum(bool(answer.unfamiliar) for answer in unknown)
        lines.append(
            f"Not scored: {plural(len(unknown), 'image')} of no class that it knows"
            + ("" if model.threshold is None else f", {marked:,} of them marked unfamiliar")
            + f": {counted(Counter(answer.label or 'no label' for answer in unknown))}."
        )
    return lines
