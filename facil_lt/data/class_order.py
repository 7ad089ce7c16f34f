"""A file that gives the order in which classes arrive."""

import csv
from collections import Counter
from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.data.listing import class_name, read_text


def _cells(line: str, path: Path) -> list[str]:
    try:
        return next(csv.reader([line.replace(";", ",").replace("\t", ",")], skipinitialspace=True))
    except csv.Error as error:
        raise FacilError(f"--class-order {path} is not a list of class names: {error}.") from error


def read_class_order(path: Path, class_names: list[str], skipped: bool = False) -> list[int]:
    """One name a line, or names between commas. If some classes were `skipped`, the file may still name them."""
    label_of = {name: label for label, name in enumerate(class_names)}
    spellings = Counter(name.casefold() for name in class_names)
    label_of |= {name.casefold(): label for name, label in label_of.items() if spellings[name.casefold()] == 1}

    def find(name: str) -> int | None:
        return label_of.get(class_name(name), label_of.get(class_name(name).casefold()))

    names: list[str] = []
    for line in read_text(path).splitlines():
        cells = [line] if find(line) is not None else _cells(line, path)
        # Lines above the first class are a title.
        if names or any(find(cell) is not None for cell in cells):
            names += [cell.strip() for cell in cells if cell.strip()]
    order = [label for name in names if (label := find(name)) is not None]
    times = Counter(order)
    faults = {
        "names no such class": [] if skipped else [name for name in names if find(name) is None],
        "repeats": [class_names[label] for label, count in times.items() if count > 1],
        "leaves out": [name for label, name in enumerate(class_names) if label not in times],
    }
    if found := [f"{fault}: {', '.join(culprits)}" for fault, culprits in faults.items() if culprits]:
        raise FacilError(f"--class-order {path} {'; '.join(found)}.")
    return order
