"""What a dataset's files say, before any image is opened."""

import os
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, TextIO

from facil_lt.core.errors import FacilError
from facil_lt.core.text import printable

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif"),
)
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
    **dict.fromkeys(("val", "valid", "validation", "validate", "dev", "eval", "evaluation"), "val"),
}
LARGEST_TEXT_BYTES = 2**30


class Entry(NamedTuple):
    path: str
    label: str
    """Empty if the image has no class."""
    split: str = "train"
    row: int | None = None
    """The image's row, when `path` is a Parquet file."""
    column: str = ""
    """And its column."""


@dataclass
class Listing:
    root: Path
    entries: list[Entry] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    """Classes that the layout names apart from its images, so that an empty one is noticed."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    labels_from: str = ""
    splits_from: dict[str, str] = field(default_factory=dict)
    why_not_draw: str = ""
    """Set if a test split seems to lie beside what was read."""

    def name_of(self, entry: Entry) -> str:
        name = short_name(entry.path, self.root)
        return name if entry.row is None else f"{name}, row {entry.row}"


def short_name(file: str | Path, root: str | Path) -> str:
    """With no trace of this machine, since records hold it."""
    path = Path(file)
    return printable((path.relative_to(root) if path.is_relative_to(root) else Path(*path.parts[-2:])).as_posix())


def class_name(text: str) -> str:
    """macOS stores accents apart from their letters, and pasted text brings no-break spaces."""
    return printable(unicodedata.normalize("NFC", text).replace("\xa0", " ").strip())


def written_label(text: str) -> str:
    """Spreadsheets and data frames write the label 3 as 3.0, and a missing one as NaN."""
    return "" if text in ("nan", "NaN", "<NA>", "#N/A") else re.sub(r"^(\d+)\.0+$", r"\1", class_name(text))


def natural_key(name: str) -> tuple[list[str], str]:
    """Sorts 2 before 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())], name


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def files_under(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every file that is not hidden, by name. Links are followed, but not round a loop."""
    if (real := os.path.realpath(folder)) in above:
        return
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        if not is_hidden(child.name):
            yield from files_under(child.path, (*above, real)) if child.is_dir() else [child.path]


def words_of(name: str) -> list[str]:
    """`trainLabels_v2` has train, labels and v."""
    return re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())


def split_named_in(name: str) -> str:
    """The one split that a name such as `train-00000.parquet` or `birds_valset.csv` speaks of, if any."""
    bare = (re.sub("(sets?|list|data|labels|images)$", "", word) for word in words_of(name))
    splits = {SPLIT_NAMES[word] for word in bare if word in SPLIT_NAMES}
    return "train" if splits == {"train", "val"} else splits.pop() if len(splits) == 1 else ""


@contextmanager
def opened_text(path: Path) -> Iterator[TextIO]:
    if path.stat().st_size > LARGEST_TEXT_BYTES:
        raise FacilError(f"{path} is larger than {LARGEST_TEXT_BYTES // 2**30} GB, the limit for a list of images.")
    try:
        with path.open(encoding="utf-8-sig") as file:
            yield file
    except UnicodeDecodeError as error:
        raise FacilError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read_text(path: Path) -> str:
    with opened_text(path) as file:
        return file.read()
