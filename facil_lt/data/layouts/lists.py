"""FACIL's list files: on each line an image's path, white space and its label."""

import os
import re
from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.data.listing import IMAGE_SUFFIXES, SPLIT_NAMES, Entry, Listing, read_text, split_named_in, written_label

# Paths and labels may both hold spaces, so the line is cut after the image's extension.
_END_OF_PATH = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})(?=[\"']?([\s,;|]|$))", re.IGNORECASE)
_PADDING = " \t\xa0,;|\"'"
_THIRD_COLUMN = re.compile(rf"\t|[\s,;|]({'|'.join(SPLIT_NAMES)})$|^\d+[\s,;|]+\d+$", re.IGNORECASE)


def image_path(folder: Path, written: str) -> str:
    return os.path.normpath(os.path.join(folder, written.replace("\\", "/")))


def read_lists(root: Path, files: list[Path]) -> Listing:
    listing = Listing(root)
    for file in files:
        split, labels = (len(files) > 1 and split_named_in(file.name)) or "train", set()
        for number, line in enumerate(read_text(file).split("\n"), 1):
            line = line.strip(_PADDING)
            if not line or line.startswith("# "):
                continue
            if ends := [match.end() for match in _END_OF_PATH.finditer(line)]:
                path, label = line[: ends[-1]], line[ends[-1] :].strip(_PADDING)
                listing.entries.append(Entry(image_path(root, path), written_label(label), split))
                labels.add(label)
            elif labels or re.search(r"/.*\s\d+$", line):
                listing.problems.append(f"{file.name}, line {number}, is not an image and a label: {line[:80]!r}.")
        if not labels:
            listing.problems.append(f"{file.name} lists no image.")
        # Read as part of the label, it would cut each class in pieces. One such label may be "freight train".
        elif len(labels) > 1 and all(map(_THIRD_COLUMN.search, labels)):
            raise FacilError(
                f"{file} has more than a path and a label on each line, as in {min(labels)!r}. "
                "Save it as .csv or .tsv, with the header path, label and perhaps split."
            )
    return listing
