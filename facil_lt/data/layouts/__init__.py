"""From a path to a listing. The labels and splits that it holds are used, or the error names the flag that settles it.

The images are indexed once (`index`), and their folders may give classes and splits (`folders`). Each label file
(`discovery`) is read as a table (`tables`, `parquet`), whose columns (`columns`) give entries (`label_files`).
`merging` makes one listing of it all.
"""

import os
from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.core.options import flag
from facil_lt.data.choices import NO_CHOICES, LabelChoices
from facil_lt.data.layouts.columns import FOLDER, NO_COLUMN
from facil_lt.data.layouts.discovery import LABEL_SUFFIXES, TABLE_SUFFIXES, discover, shard_set, split_of
from facil_lt.data.layouts.index import ImageIndex
from facil_lt.data.layouts.label_files import LabelFile, read_label_file
from facil_lt.data.layouts.merging import merge
from facil_lt.data.listing import Listing, is_image, split_named_in

__all__ = ["LABEL_SUFFIXES", "TABLE_SUFFIXES", "read_given", "read_listing"]


def read_given(
    files: list[Path], split: str, index: ImageIndex, choices: LabelChoices, *others: LabelFile
) -> LabelFile:
    if files[0].suffix.lower() not in LABEL_SUFFIXES:
        raise FacilError(
            f"{files[0]} is no folder, list, CSV, JSON-lines or Parquet file. If it is an archive, unpack it first."
        )
    source = LabelFile([Path(os.path.abspath(file)) for file in files], split, given=True)
    if not read_label_file(source, index, choices, {name for other in others for name in other.unread_columns}):
        raise FacilError(f"{files[0]} has no row that names an image, such as cats/1.jpg, under {index.root}.")
    return source


def _with_its_shards(file: Path) -> list[Path]:
    shards = sorted(file.parent.glob(f"*{file.suffix}")) if file.suffix.lower() == ".parquet" else [file]
    return [shard for shard in shards if shard_set(shard) == shard_set(file)]


def _folder_of_images(file: Path) -> Path:
    """A label file in a folder such as meta/ speaks of the images beside that folder."""
    with os.scandir(file.parent) as children:
        is_apart = not any(is_image(child.name) or child.is_dir() for child in children)
    return file.parent.parent if is_apart and file.suffix.lower() != ".parquet" else file.parent


def _test_file_beside(file: Path, sources: list[LabelFile]) -> Path | None:
    read = {os.path.realpath(each) for source in sources for each in source.files}
    for other in sorted(file.parent.glob(f"*{file.suffix}")) if split_named_in(file.stem) == "train" else ():
        if split_named_in(other.stem) in ("test", "val") and other.is_file() and os.path.realpath(other) not in read:
            return other
    return None


def read_listing(path: Path, choices: LabelChoices = NO_CHOICES) -> Listing:
    """A folder with all that it holds, or one label file."""
    whole, is_folder = Path(os.path.abspath(path)), path.is_dir()
    if not (is_folder or path.is_file()):
        raise FacilError(f"{path}: no such folder or file.")
    if choices.train_labels and not is_folder:
        raise FacilError(f"{path} and --train-labels both give the training images. Give the images' folder instead.")
    index = ImageIndex(str(whole if is_folder else _folder_of_images(whole)), is_folder)

    sources = []
    if file := choices.train_labels if is_folder else path:
        is_train = choices.test_labels or (is_folder and split_of(Path(os.path.abspath(file)), index))
        files = _with_its_shards(file) if is_folder else [file]
        sources.append(read_given(files, "train" if is_train else "", index, choices))
    if choices.test_labels:
        sources.append(read_given(_with_its_shards(choices.test_labels), "test", index, choices, *sources))
    if is_folder:
        sources += discover(index, choices, sources)
    for name in ("path_column", "label_column", "split_column"):
        value = getattr(choices, name)
        if value not in ("", FOLDER, NO_COLUMN) and not any(name in source.heeded for source in sources):
            others = ", ".join(dict.fromkeys(column for source in sources for column in source.unread_columns))
            hint = f" The columns not read are {others}." if others else ""
            raise FacilError(f"{flag(name)} {value}: no label file of {path} has that column.{hint}")

    index.forget_endings()
    listing = merge(sources, index, is_folder)
    if not (listing.entries or listing.problems):
        raise FacilError(
            f"{path} has no images. Give a folder with one subfolder a class, a folder of images with a list or a CSV "
            "of their classes, or Parquet files."
        )
    if file and not choices.test_labels and (other := _test_file_beside(file, sources)):
        instead = "move it away" if is_folder else "give their folder"
        listing.why_not_draw = f"{other} lies beside {file.name}. Give it as --test-labels, or {instead}."
    if not path.is_absolute():
        # Images are named as the user named their folder.
        root = os.path.relpath(index.root)
        old, new = os.path.join(index.root, ""), "" if root == os.curdir else os.path.join(root, "")
        for row, entry in enumerate(listing.entries):
            if entry.path.startswith(old):
                listing.entries[row] = entry._replace(path=new + entry.path[len(old) :])
        listing.root = Path(root)
    return listing
