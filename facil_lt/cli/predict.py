import csv
import dataclasses
import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from facil_lt.cli.flags import label_options
from facil_lt.cli.model_flags import EXISTING, announced, device_option, plug_in_options
from facil_lt.core.errors import FacilError
from facil_lt.core.garbage import collector_paused
from facil_lt.core.text import plural, printable, spreadsheet_text
from facil_lt.data.choices import NO_CHOICES, LabelChoices
from facil_lt.data.layouts import LABEL_SUFFIXES, read_listing
from facil_lt.data.layouts.discovery import discover
from facil_lt.data.layouts.index import ImageIndex
from facil_lt.data.layouts.label_files import LabelFile
from facil_lt.data.listing import class_name, files_under, is_image
from facil_lt.model.predictor import Prediction, Predictor
from facil_lt.model.tally import Answer, accuracy_lines, counted, scored_split

Labelled = list[tuple[str, str | None]]
"""Each image with its class, or with None if it is not to be scored."""


def _listed(path: Path, choices: LabelChoices, images: list[str], classes: set[str]) -> tuple[Labelled, str]:
    """A listing's held-out rows, among all the `images` of its folder, and a note on where the labels came from."""
    listing = read_listing(path, choices)
    if listing.problems:
        raise FacilError("\n".join(listing.problems))
    if any(entry.row is not None for entry in listing.entries):
        raise FacilError(f"{path} holds its images in Parquet rows. `facil-lt evaluate` reads those.")
    split = scored_split(listing.entries)
    rows: Labelled = [(entry.path, entry.label) for entry in listing.entries if entry.split == split]
    labels, listed = Counter(label for _, label in rows if label), {os.path.abspath(file) for file, _ in rows}
    rest: Labelled = [(file, None) for file in images if os.path.abspath(file) not in listed]
    note = f"Labels come from {listing.labels_from}." if labels else ""
    if labels and classes.isdisjoint(labels):
        note += f" None is a class of the model: {counted(labels)}."
    if labels and rest:
        note += f" Not scored, being unlisted or in another split: {plural(len(rest), 'image')}."
    return rows + rest, note


def _is_our_output(file: Path) -> bool:
    if file.suffix.lower() not in (".csv", ".json") or not file.is_file():
        return False
    with file.open("rb") as opened:
        return opened.read(32).startswith((b"image,class_1,probability_1", b'[\n{"image": '))


def _holds_labels(folder: Path, files: list[str]) -> bool:
    """Earlier predictions that were saved beside the images are none."""
    passed_over = [LabelFile([file], "") for file in map(Path, files) if _is_our_output(file)]
    return bool(discover(ImageIndex(os.path.abspath(folder), True), NO_CHOICES, passed_over))


def _folder_label(file: Path, given: Path, classes: set[str]) -> str:
    """Its folder's name, or that of a class's folder further up, as far as the path that was given."""
    names = [class_name(folder.name) for folder in file.absolute().parents[: len(file.relative_to(given).parts) or 1]]
    return next((name for name in names if name in classes), names[0])


def _labelled_files(paths: Iterable[Path], choices: LabelChoices, classes: set[str]) -> tuple[Labelled, list[str]]:
    """The images, with notes. A folder's label files come before its subfolders' names, as in training."""
    files: Labelled = []
    notes, others = [], Counter[str]()
    for path in paths:
        inside = list(files_under(path)) if path.is_dir() else []
        images = list(filter(is_image, inside))
        kinds = Counter(Path(file).suffix.lower() or "no extension" for file in inside if not is_image(file))
        if (
            (path.is_file() and path.suffix.lower() in LABEL_SUFFIXES)
            or choices != LabelChoices(bit_depth=choices.bit_depth)
            or (kinds and _holds_labels(path, inside))
        ):
            rows, note = _listed(path, choices, images, classes)
            files += rows
            notes += [note] if note else []
            others.update({kind: count for kind, count in kinds.items() if kind not in LABEL_SUFFIXES})
        elif path.is_dir() and not images:
            raise FacilError(f"{path} has no images{f', only {counted(kinds)}' if kinds else ''}.")
        else:
            files += [(file, _folder_label(Path(file), path, classes)) for file in images or [str(path)]]
            others += kinds
    return files, notes + ([f"Not read, as their extensions are no image's: {counted(others)}."] if others else [])


def _print_table(predictions: Iterable[Prediction], image_width: int, class_width: int) -> None:
    for prediction in predictions:
        pairs = zip(prediction.classes, prediction.probabilities, strict=True)
        cells = (f"{probability:6.1%} {name:<{class_width}}" for name, probability in pairs)
        mark = "unfamiliar" if prediction.unfamiliar else ""
        click.echo("  ".join([prediction.image.ljust(image_width), *cells, mark]).rstrip())


def _print_csv(predictions: Iterable[Prediction], top: int) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    ranks = (f"{title}_{rank + 1}" for rank in range(top) for title in ("class", "probability"))
    writer.writerow(["image", *ranks, "unfamiliar"])
    for prediction in predictions:
        pairs = zip(prediction.classes, prediction.probabilities, strict=True)
        cells = (cell for name, probability in pairs for cell in (spreadsheet_text(name), f"{probability:.6f}"))
        writer.writerow([spreadsheet_text(prediction.image), *cells, prediction.unfamiliar])


def _print_json(predictions: Iterable[Prediction]) -> None:
    rows = ({name: value for name, value in dataclasses.asdict(p).items() if name != "problem"} for p in predictions)
    click.echo("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]")


@click.command("predict")
@click.argument("run", type=EXISTING)
@click.argument("images", nargs=-1, required=True, type=EXISTING)
@click.option("--top", type=click.IntRange(1), default=3, show_default=True, help="Classes shown for each image.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    default="table",
    show_default=True,
)
@device_option
@plug_in_options
@label_options
def command(
    run: Path, images: tuple[Path, ...], top: int, style: str, device: str, choices: LabelChoices, **plug_ins: Any
) -> None:
    """Name the likeliest classes of images, with a finished run's model.

    RUN is a model's folder, or a results folder. IMAGES are files, folders, or a list or CSV of paths and labels (its
    test or else val rows, if it marks any). Where labels or folders name the model's classes, the accuracy is printed.
    """
    with collector_paused():
        predictor = Predictor(announced(run), device, bit_depth=choices.bit_depth, **plug_ins)
    labelled, notes = _labelled_files(images, choices, set(predictor.class_names))
    files, labels = zip(*labelled, strict=True)
    answers, problems = [], []

    def readable() -> Iterator[Prediction]:
        for prediction, label in zip(predictor.stream(files, top), labels, strict=True):
            if prediction.problem:
                problems.append(prediction.problem)
                continue
            if label is not None:
                answers.append(Answer(label, prediction.classes[0], prediction.trained_on, prediction.unfamiliar))
            yield prediction

    if style == "table":
        _print_table(readable(), max(map(len, files)), min(20, max(map(len, predictor.class_names))))
    elif style == "csv":
        _print_csv(readable(), min(top, len(predictor.class_names)))
    else:
        _print_json(readable())
    for line in accuracy_lines(answers, predictor.model) + notes:
        click.echo(printable(line), err=True)
    if problems:
        raise FacilError("\n".join(problems))
