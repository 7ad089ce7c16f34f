"""Which of a label file's columns gives the image, the class and the split. A doubt is put to the user."""

import functools
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.core.text import printable
from facil_lt.data.listing import SPLIT_NAMES, is_image, split_named_in, words_of

PATH_COLUMNS = ("path", "file", "filename", "filepath", "imagepath", "image", "img", "imageid", "imagename", "id")
LABEL_COLUMNS = ("label", "labels", "finelabel", "class", "classname", "category", "species", "target", "y")
SPLIT_COLUMNS = ("split", "set", "subset", "partition")
KNOWN_COLUMNS = {*PATH_COLUMNS, *LABEL_COLUMNS, *SPLIT_COLUMNS}
TRUTH = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(("0", "0.0", "false", "no"), False)
FOLDER, NO_COLUMN = "folder", "none"
SEVERAL = "\x1f"
"""Joins the classes of a row that has more than one."""


def plain_name(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


@dataclass
class Columns:
    file: Path
    header: list[str]
    sample: list[list[str]]

    def __post_init__(self) -> None:
        self.width = len(self.header or self.sample[0])
        self.names = self.header or [str(at + 1) for at in range(self.width)]
        self.values = [{row[at] for row in self.sample} - {""} for at in range(self.width)]

    def named(self, choice: str) -> int | None:
        """By its name, whatever the case and spacing, or else by its number."""
        numbers, plain = [str(at + 1) for at in range(self.width)], list(map(plain_name, self.names))
        tries = ((choice, self.names), (plain_name(choice), plain), (choice, numbers))
        return next((names.index(name) for name, names in tries if name and name in names), None)

    def doubt(self, what: str, flag: str, candidates: Collection[int], otherwise: str = "") -> FacilError:
        shown = ", ".join(f"{self.names[at]} (such as {min(self.values[at], default='')[:30]!r})" for at in candidates)
        return FacilError(printable(f"{self.file}: {what}. Give {flag} one of: {shown}{otherwise}."))

    def known(self, candidates: Collection[int], names: Sequence[str]) -> list[int]:
        return [at for at in candidates if plain_name(self.names[at]) in names]

    def path(self, choice: str, embedded: Sequence[str], exists: Callable[[str], object]) -> int | None:
        """None if no column names images."""
        everything = range(self.width)
        if choice:
            if (chosen := self.named(choice)) is None:
                raise self.doubt(f"there is no column '{choice}'", "--path-column", everything)
            return chosen
        found = [self.names.index(name) for name in embedded]
        if not found:
            hits = [sum(map(is_image, values)) for values in self.values]
            hits = hits if any(hits) else [sum(bool(exists(cell)) for cell in values) for values in self.values]
            found = [at for at in everything if hits[at] and 2 * hits[at] >= max(hits)]
        if len(found) > 1 and not embedded:
            found = [at for at in found if any(map(exists, self.values[at]))] or found
        if len(found) > 1:
            likeliest = next(filter(None, (self.known(found, [name]) for name in PATH_COLUMNS)), [])
            if len(likeliest) != 1:
                raise self.doubt("cannot tell which column gives the image", "--path-column", found)
            return likeliest[0]
        return found[0] if found else None

    def _mostly(self, at: int, words: Collection[str]) -> bool:
        """A few faulty cells must not hide what a column is for."""
        cells = [row[at].lower() for row in self.sample if row[at]]
        return 3 * sum(cell in words for cell in cells) > 2 * len(cells)

    def _hints_at_split(self, at: int) -> bool:
        """As a column named data_split or is_test does, or one that holds only Training and PublicTest."""
        words, values = words_of(self.names[at]), self.values[at]
        if (words[-1:] == ["split"] and values) or (len(words) == 2 and words[0] == "is" and words[1] in SPLIT_NAMES):
            return True
        return 1 < len(values) < 6 and all(map(split_named_in, values))

    def one_hot(self, free: Collection[int]) -> list[int]:
        """The columns of 0 and 1 that are named after classes. One named train is a class if it excludes the others."""
        found = [at for at in free if self._mostly(at, TRUTH)]
        if len(found) > 1 and all(sum(TRUTH.get(row[at].lower(), 0) for at in found) == 1 for row in self.sample):
            return found if not all(split_named_in(self.names[at]) for at in found) else []
        found = [at for at in found if not split_named_in(self.names[at])]
        return found if len(found) > 1 and self.header else []

    def split(self, choice: str, free: Collection[int]) -> tuple[int, Callable[[str], str | None]] | None:
        """The column, and the split that one of its cells means."""
        if choice == NO_COLUMN:
            return None
        name, equals, value = choice.partition("=")
        if choice and (chosen := self.named(name)) is not None:
            if equals:
                # Rows that are marked as held out in some other way are never trained on.
                other = functools.cache(lambda cell: "val" if split_named_in(cell) in ("test", "val") else "train")
                return chosen, lambda cell: "test" if cell.lower() == value.strip().lower() else other(cell)
            found = [chosen]
        else:
            # In a column of classes, or alone beside the path, "train" is a class.
            free = [at for at in free if (self.header or len(free) > 1) and not self.known([at], LABEL_COLUMNS)]
            marked = [at for at in free if self._mostly(at, SPLIT_NAMES)]
            flags = [at for at in free if self._mostly(at, TRUTH) and split_named_in(self.names[at])]
            found = self.known([at for at in free if self.values[at]], SPLIT_COLUMNS) or marked + flags
            found = found or [at for at in free if self._hints_at_split(at)]
            if len(found) > 1 or (found and words_of(self.names[found[0]]) == ["valid"] and found == flags):
                raise self.doubt("cannot tell which column gives the split", "--split-column", found, "; or none")
        if not found:
            return None
        at = found[0]
        if self._mostly(at, TRUTH) and (split := split_named_in(self.names[at])):
            splits = {True: split, False: "test" if split == "train" else "train"}
            return at, lambda cell: splits[TRUTH[cell.lower()]] if cell.lower() in TRUTH else None
        odd = sorted(cell for cell in self.values[at] if cell.lower() not in SPLIT_NAMES)
        if (held := [cell for cell in odd if split_named_in(cell)]) or len(odd) == len(self.values[at]):
            example = f"{self.names[at]}={next(iter(held or odd), 'VALUE')}"
            raise FacilError(
                printable(f"{self.file}: the column {self.names[at]} is not just train and test. Name the test rows' ")
                + printable(f"value, as in --split-column {example}, or give --split-column none.")
            )
        return at, lambda cell: SPLIT_NAMES.get(cell.lower())

    def label(
        self, free: Collection[int], folders: Callable[[], list[str]], is_meant: bool, advice: str = ""
    ) -> list[int]:
        """One column of classes, several one-hot columns, or none.

        `folders` are those of the sampled images, and `is_meant` says that a flag or its name makes this a label file.
        """
        if known := self.known(free, LABEL_COLUMNS[:1]) or self.known(free, LABEL_COLUMNS):
            if len(known) == 1:
                return known
        else:
            free = [at for at in free if self.values[at]]
            if len(free) == 1:
                # Beside class folders, it may as well be the photographer.
                pairs = {(folder, row[free[0]]) for folder, row in zip(folders(), self.sample, strict=True) if folder}
                if (is_meant and not self.header) or len(dict(pairs)) < 2 or len(dict(pairs)) == len(pairs):
                    return free
            if (hot := self.one_hot(free)) == free or (hot and 2 * len(hot) > len(free)):
                return hot
        raise self.doubt(
            "cannot tell which column holds the class", "--label-column", known or free, f"; or folder{advice}"
        )
