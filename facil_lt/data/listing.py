"""What a dataset's files say, before any image is opened."""

import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from facil_lt.core.errors import FacilError
from facil_lt.core.text import printable

# Pillow reads no HEIC. It is listed so that a phone's photos are named as unreadable, and not passed over.
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".bmp", ".gif", ".tif", ".tiff"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2", ".avif", ".heic", ".heif"),
)
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
}
PATH_COLUMNS = ("path", "file", "filename", "filepath", "imagepath", "image", "img")
LABEL_COLUMNS = ("label", "labels", "finelabel", "class", "classname", "category", "species", "target", "y")
SPLIT_COLUMNS = ("split", "set", "subset", "partition", "dataset")
LARGEST_TEXT_BYTES = 2**30


class Entry(NamedTuple):
    path: str
    label: str
    """Empty if the image has no class."""
    split: str = "train"
    row: int | None = None
    """The image's row, when `path` is a Parquet file."""


@dataclass
class Listing:
    root: Path
    entries: list[Entry] = field(default_factory=list)
    classes: list[str] = field(default_factory=list)
    """Classes that the layout names apart from its images, so that an empty one is noticed."""
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def name_of(self, entry: Entry) -> str:
        """Short, and with no trace of this machine, since records hold it."""
        path = Path(entry.path)
        name = (path.relative_to(self.root) if path.is_relative_to(self.root) else Path(*path.parts[-2:])).as_posix()
        return printable(name if entry.row is None else f"{name}, row {entry.row}")


def class_name(text: str) -> str:
    """macOS stores accents apart from their letters, and pasted text brings no-break spaces."""
    return printable(unicodedata.normalize("NFC", text).replace("\xa0", " ").strip())


def written_label(text: str) -> str:
    """Spreadsheets and data frames write the label 3 as 3.0."""
    return re.sub(r"^(\d+)\.0+$", r"\1", class_name(text))


def natural_key(name: str) -> tuple[list[str], str]:
    """Sorts 2 before 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name.casefold())], name


def is_image(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name in ("__MACOSX", "@eaDir")


def children(folder: Path) -> list[Path]:
    return [folder / name for name in sorted(os.listdir(folder)) if not is_hidden(name)]


def files_under(folder: str | Path, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Every file that is not hidden, by name. Links are followed, but not round a loop."""
    if (real := os.path.realpath(folder)) in above:
        return
    for child in sorted(os.scandir(folder), key=lambda child: child.name):
        if not is_hidden(child.name):
            yield from files_under(child.path, (*above, real)) if child.is_dir() else [child.path]


def split_named_in(name: str) -> str | None:
    """The split that a name such as `train-00000.parquet` or `birds_val.csv` speaks of."""
    return next((SPLIT_NAMES[word] for word in re.split("[^a-z]+", name.lower()) if word in SPLIT_NAMES), None)


def find_column(header: list[str], known: tuple[str, ...]) -> int | None:
    """The position of the likeliest of the known names, whatever its case and spacing."""
    names = [re.sub("[^a-z0-9]", "", name.lower()) for name in header]
    return next((names.index(name) for name in known if name in names), None)


def read_text(path: Path) -> str:
    if path.stat().st_size > LARGEST_TEXT_BYTES:
        raise FacilError(f"{path} is larger than {LARGEST_TEXT_BYTES // 2**30} GB, the limit for a list of images.")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise FacilError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
