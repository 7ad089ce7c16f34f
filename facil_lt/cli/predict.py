import csv
import dataclasses
import json
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import fmean

import click

from facil_lt.core.errors import FacilError
from facil_lt.core.text import spreadsheet_text
from facil_lt.data.layouts import TABLE_SUFFIXES, read_listing
from facil_lt.data.listing import Entry, Listing, class_name
from facil_lt.model.predictor import Prediction, Predictor, find_images


def _held_out(listing: Listing) -> list[Entry]:
    """The test rows, or else the validation rows, or else all."""
    marked = ([entry for entry in listing.entries if entry.split == split] for split in ("test", "val"))
    return next(filter(None, marked), listing.entries)


def _labelled_files(paths: Iterable[Path]) -> list[tuple[str, str]]:
    """Each image, with the class that its list or its folder's name suggests."""
    files = []
    for path in paths:
        if path.is_file() and path.suffix.lower() in (".txt", *TABLE_SUFFIXES):
            listing = read_listing(path)
            if listing.problems:
                raise FacilError("\n".join(listing.problems))
            files += [(entry.path, entry.label) for entry in _held_out(listing)]
        else:
            files += [(file, class_name(Path(file).absolute().parent.name)) for file in find_images(path)]
    return files


def _print_table(predictions: Iterable[Prediction], image_width: int, class_width: int) -> None:
    for prediction in predictions:
        pairs = zip(prediction.classes, prediction.probabilities, strict=True)
        cells = (f"{probability:6.1%} {name:<{class_width}}" for name, probability in pairs)
        click.echo("  ".join([prediction.image.ljust(image_width), *cells]).rstrip())


def _print_csv(predictions: Iterable[Prediction], top: int) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(["image", *(f"{title}_{rank + 1}" for rank in range(top) for title in ("class", "probability"))])
    for prediction in predictions:
        pairs = zip(prediction.classes, prediction.probabilities, strict=True)
        cells = (cell for name, probability in pairs for cell in (spreadsheet_text(name), f"{probability:.6f}"))
        writer.writerow([spreadsheet_text(prediction.image), *cells])


def _print_json(predictions: Iterable[Prediction]) -> None:
    rows = ({name: value for name, value in dataclasses.asdict(p).items() if name != "problem"} for p in predictions)
    click.echo("[\n" + ",\n".join(map(json.dumps, rows)) + "\n]")


@click.command("predict")
@click.argument("run", type=click.Path(exists=True, path_type=Path))
@click.argument("images", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--top", type=click.IntRange(1), default=3, show_default=True, help="Classes shown for each image.")
@click.option(
    "--format",
    "style",
    type=click.Choice(["table", "csv", "json"], case_sensitive=False),
    default="table",
    show_default=True,
)
@click.option("--device", default="auto", help="cpu, cuda, cuda:N or mps.  [default: cuda if present, or cpu]")
@click.option("--approach", metavar="FILE", help="The plug-in that trained the run, if one did.")
@click.option("--stage2", metavar="FILE", help="The same for a second stage.")
def command(run: Path, images: tuple[Path, ...], top: int, style: str, device: str, **plug_ins: str | None) -> None:
    """Name the likeliest classes of images, with a finished run's model.

    RUN is the run's folder. IMAGES are files, folders, or a list or CSV of paths and labels (its test or else val rows,
    if it marks any). When the labels or the folders' names are the model's classes, the accuracy is printed too.
    """
    files, labels = zip(*_labelled_files(images), strict=True)
    predictor = Predictor(run, device, **plug_ins)
    hits, problems = defaultdict(list), []

    def readable() -> Iterator[Prediction]:
        for prediction, label in zip(predictor.stream(list(files), top), labels, strict=True):
            if prediction.problem:
                problems.append(prediction.problem)
            else:
                hits[label].append(prediction.classes[0] == label)
                yield prediction

    if style == "table":
        _print_table(readable(), max(map(len, files)), min(20, max(map(len, predictor.class_names))))
    elif style == "csv":
        _print_csv(readable(), min(top, len(predictor.class_names)))
    else:
        _print_json(readable())
    if problems:
        raise FacilError("\n".join(problems))
    if hits.keys() <= set(predictor.class_names):
        overall, balanced = sum(map(sum, hits.values())) / len(files), fmean(map(fmean, hits.values()))
        click.echo(f"Accuracy {overall:.2%}, class-balanced {balanced:.2%} (images: {len(files):,}).", err=True)
