"""The ways in which people keep labelled images, and which of them a path holds."""

from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.data.choices import NO_CHOICES, LabelChoices
from facil_lt.data.layouts.folders import read_folders, unwrapped
from facil_lt.data.layouts.lists import read_lists
from facil_lt.data.layouts.tables import read_tables
from facil_lt.data.listing import SPLIT_NAMES, Listing, children, files_under, split_named_in

TABLE_SUFFIXES = (".csv", ".tsv")


def read_listing(path: Path, choices: LabelChoices = NO_CHOICES) -> Listing:
    listing = _read_folder(path) if path.is_dir() else _read_files(path.parent, [path])
    if not listing.entries:
        raise FacilError(
            f"{path} has no images. Give a folder with one subfolder a class, a folder with train.txt and test.txt, "
            "a CSV of paths and labels, or Parquet files."
        )
    return listing


def _read_files(root: Path, files: list[Path]) -> Listing:
    suffix = files[0].suffix.lower()
    if suffix == ".parquet":
        from facil_lt.data.layouts.parquet import read_parquet

        return read_parquet(root, files)
    if suffix not in (".txt", *TABLE_SUFFIXES):
        raise FacilError(f"{files[0]} is no folder, CSV, list or Parquet file. If it is an archive, unpack it first.")
    return (read_lists if suffix == ".txt" else read_tables)(root, files)


def _split_files(files: list[Path]) -> list[Path]:
    """The lists, or else the tables, that give a training split and perhaps others."""
    for suffixes in ((".txt",), TABLE_SUFFIXES):
        for folder in dict.fromkeys(path.parent for path in files):
            found = [p for p in files if p.parent == folder and p.suffix.lower() in suffixes and split_named_in(p.stem)]
            if any(split_named_in(path.stem) == "train" for path in found):
                return found
    return []


def _read_folder(folder: Path) -> Listing:
    root = unwrapped(folder)
    files = [path for place in dict.fromkeys((folder, root)) for path in children(place) if path.is_file()]
    if chosen := _split_files([path for path in files if path.stem.lower() in SPLIT_NAMES]):
        return _read_files(chosen[0].parent, chosen)

    listing = read_folders(root)
    tables = [path for path in files if path.suffix.lower() in TABLE_SUFFIXES]
    if not listing.entries and (shards := [Path(f) for f in files_under(folder) if f.lower().endswith(".parquet")]):
        return _read_files(folder, shards)
    # With all images in one folder, the classes are in files such as birds_train.txt or labels.csv.
    if len(listing.classes) < 2 and (chosen := _split_files(files) or tables * (len(tables) == 1)):
        if len({split_named_in(path.stem) for path in chosen}) < len(chosen):
            names = ", ".join(path.name for path in chosen)
            raise FacilError(f"{folder} has several files for one split: {names}. Name those to use train and test.")
        return _read_files(chosen[0].parent, chosen)
    if root != folder:
        listing.notes.append(f"{root.name} is the only folder, so it is taken to hold the classes and not to be one.")
    listing.notes += [f"Classes come from the folders' names. To use {table.name}, give its path." for table in tables]
    return listing
