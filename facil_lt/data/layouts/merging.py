"""One listing from a dataset's label files and folders, or the reason why they do not add up to one."""

import itertools
import os
import re
from collections import Counter, defaultdict
from pathlib import Path

from facil_lt.core.errors import FacilError
from facil_lt.core.text import plural, printable
from facil_lt.data.layouts.folders import Place, places_of
from facil_lt.data.layouts.index import ImageIndex
from facil_lt.data.layouts.label_files import LabelFile
from facil_lt.data.layouts.tables import NUMBERED_FILES
from facil_lt.data.listing import SPLIT_NAMES, Entry, Listing, class_name, short_name, split_named_in

FROM_FOLDERS = "the folders' names"
NOWHERE = Place()


def _folder(entry: Entry) -> str:
    return entry.path.rpartition(os.sep)[0]


def _repeats(source: LabelFile, others: list[LabelFile]) -> bool:
    """Whether the other files say all that this one does, as train.csv and test.csv may of all.csv."""
    splits = source.splits
    theirs = [entry for other in others for entry in other.entries if not splits or entry.split in splits]
    known = {(entry.path, entry.row): entry for entry in theirs} if len(theirs) == len(source.entries) else {}
    pairs = ((entry, known.get((entry.path, entry.row))) for entry in source.entries)
    return all(same and entry.label in ("", same.label) and entry.split in ("", same.split) for entry, same in pairs)


def _join(sources: list[LabelFile]) -> None:
    """Lists that give only the splits take their classes from the one table that gives only classes."""
    tables = [source for source in sources if source.labels_from and not source.splits]
    if len(tables) != 1 or len(sources) == 1:
        return
    table, others = tables[0], [source for source in sources if source is not tables[0]]
    label_of = {entry.path: entry.label for entry in table.entries if entry.row is None}
    for source in others:
        if not source.labels_from and any(entry.path in label_of for entry in source.entries):
            source.entries = [entry._replace(label=label_of.get(entry.path, "")) for entry in source.entries]
            source.labels_from = table.labels_from
    held_out = {entry.path for other in others for entry in other.entries if entry.split != "train"}
    is_covered = any("train" in other.splits and other.labels_from == table.labels_from for other in others)
    table.entries = [] if is_covered else [entry for entry in table.entries if entry.path not in held_out]


def _fill_from_folders(source: LabelFile, places: dict[str, Place], root: str) -> None:
    """What a file leaves unsaid, its images' folders may say."""
    folders = {_folder(entry) for entry in source.entries if entry.row is None}
    names: dict[str, str] = {}
    named: dict[str, str] = {}
    for folder in sorted(folders) if not source.labels_from and len(folders) > 1 else ():
        place = places.get(folder, NOWHERE)
        if folder not in (place.home, root):
            inner = folder.removeprefix(place.home)
            if place.split and SPLIT_NAMES.get(os.path.basename(folder).lower()) == place.split and os.sep in inner[1:]:
                inner = os.path.dirname(inner)
            name = names[folder] = class_name(os.path.basename(inner))
            if named.setdefault(name, inner) != inner:
                raise FacilError(
                    printable(f"{source.files[0]} has no labels, and its folders {named[name][1:]} and {inner[1:]} ")
                    + "would become one class. Write each image's class beside its path."
                )
    if names:
        source.labels_from = FROM_FOLDERS
    if not source.splits and any(places.get(folder, NOWHERE).split for folder in folders):
        source.split_from = FROM_FOLDERS
    for at, (path, label, split, row, column) in enumerate(source.entries):
        if not (label and split):
            folder = path.rpartition(os.sep)[0]
            split = split or places.get(folder, NOWHERE).split or "train"
            source.entries[at] = Entry(path, label or names.get(folder, ""), split, row, column)


def _are_parts(sources: list[LabelFile]) -> bool:
    """As part_1/labels.csv and part_2/labels.csv are, if each speaks of the images in its own folder."""
    homes = [os.path.join(source.files[0].parent, "") for source in sources]
    pairs = ((entry, home) for source, home in zip(sources, homes, strict=True) for entry in source.entries)
    is_apart = not any(home.startswith(other) for home, other in itertools.permutations(homes, 2))
    return is_apart and all(entry.row is None and entry.path.startswith(home) for entry, home in pairs)


def _check_one_file_a_split(sources: list[LabelFile], root: str) -> None:
    by_split = defaultdict(list)
    for source in sources:
        for split in source.splits if source.labels_from or source.split != "test" else ():
            by_split[split].append(source)
    for split in ("train", "test" if by_split["test"] else "val"):
        if len(rivals := by_split[split]) > 1 and not _are_parts(rivals):
            files = "".join(f"\n  {printable(source.files[0])}" for source in rivals)
            flags = "--train-labels and --test-labels" if split == "train" else "--test-labels"
            raise FacilError(f"Several files list the {split} images of {root}. Choose with {flags}:{files}")


def _check_one_class_an_image(source: LabelFile) -> None:
    """Datasets with several classes an image write them on several rows, or in one cell."""
    first: dict[str, Entry] = {}
    for entry in source.entries:
        if entry.row is None and (other := first.setdefault(entry.path, entry)).label != entry.label:
            pair = printable(f"{os.path.basename(entry.path)} is both '{other.label}' and '{entry.label}'")
            raise FacilError(f"{source.files[0]} has several classes for an image: {pair}. An image may have one.")
    labels = {entry.label for entry in source.entries} if source.labels_from != FROM_FOLDERS else set()
    for marks, share in ((r"\s*[,;|]\s*", 0), (r"\s+", 0.2)):
        parts = {label: {part.strip("[]'\"") for part in re.split(marks, label)} - {""} for label in labels}
        single = {min(each) for each in parts.values() if len(each) == 1}
        # A space also joins the words of one name, such as "sea lion".
        if len(mixed := [label for label in labels if len(parts[label]) > 1 and parts[label] <= single]) > share * len(
            labels
        ):
            raise FacilError(
                f"{source.files[0]} has several classes in a row, as in '{min(mixed)}'. An image may have one."
            )


def _add_folders(listing: Listing, index: ImageIndex) -> int:
    """Folders give the splits that no file gives. Returns the number of images that stay unused."""
    places, listed = index.places, {entry.path for entry in listing.entries}
    pairs = {(_folder(entry), entry.label) for entry in listing.entries}
    given = set(listing.splits_from)
    if "train" in given:
        given |= {places.get(folder, NOWHERE).split for folder, _ in pairs}
    # A list's number for the folder train/cat is also that of test/cat.
    pairs = {(places.get(folder, NOWHERE).label, label) for folder, label in pairs if label}
    label_of = {name: label for name, label in pairs if name} if len(dict(pairs)) == len(pairs) else {}
    # And the folder 007 is a table's class 7.
    labels = {label for _, label in pairs}
    padded = {place.label for place in places.values() if place.label.isdecimal()} - labels
    label_of = {name: str(int(name)) for name in padded if str(int(name)) in labels} | label_of
    origins, homes, unused = [listing.labels_from], defaultdict(set), 0
    for folder, images in index.tree.images.items():
        place, split = places[folder], places[folder].split or "train"
        images = [path for path in images if path not in listed]
        if split in given or not place.home:
            unused += len(images)
        elif images:
            listing.entries += [Entry(path, label_of.get(place.label, place.label), split) for path in images]
            is_own_folder = split_named_in(name := Path(place.home).name) == split
            homes[split].add(printable(f"the folder {name}") if is_own_folder else FROM_FOLDERS)
            origins.append(FROM_FOLDERS if place.label else "")
    listing.splits_from |= {split: " and ".join(sorted(names)) for split, names in homes.items()}
    listing.labels_from = " and ".join(filter(None, dict.fromkeys(origins)))
    return unused


def _survey_class_folders(listing: Listing, index: ImageIndex) -> None:
    """With no label file, every folder is a class or a split, and any other deserves a word."""
    homes, beside = {place.home for place in index.places.values()}, defaultdict(set)
    for folder, place in index.places.items():
        if place.split and not place.home:
            raise FacilError(f"{folder} is part of a dataset with splits of its own. Give that dataset's folder.")
        if not place.home and folder != index.root:
            beside[short_name(os.path.dirname(folder) if place.label else folder, index.root)].add(place.label)
    of_texts = {os.path.dirname(file) for file in index.tree.others if file.lower().endswith((".txt", ".csv"))}
    folders = (folder for folder in index.tree.folders if folder in index.places or folder not in of_texts)
    names = (class_name(Path(folder).name) for folder in folders if os.path.dirname(folder) in homes)
    listing.classes = list(dict.fromkeys(names))
    if homes - {index.root} and not any(place.split for place in index.places.values()):
        listing.notes.append(f"{Path(min(homes)).name} is the only folder, so it holds the classes and is not one.")
    if beside:
        listing.notes.append(f"Folders beside the splits are not read: {', '.join(beside)}.")
    for name, labels in beside.items():
        if not labels.isdisjoint(listing.classes):
            listing.why_not_draw = f"The folder {name} has the same classes. Rename it to test, or move it away."
    inside = defaultdict(set)
    for folder, place in index.places.items():
        if place.label and not place.split:
            inside[place.label].update(folder[len(place.home) + 1 :].split(os.sep)[1:2])
    for name in (name for name in inside if split_named_in(name) in ("test", "val")):
        if len(inside[name] & inside.keys()) > 1 or (len(inside) == 2 and len(set.intersection(*inside.values())) > 1):
            listing.why_not_draw = f"The folder {name} has the same classes. Put the others in a folder named train."


def _check_cover(source: LabelFile, index: ImageIndex) -> None:
    """A short table beside class folders may as well hold corrections, or predictions."""
    places = {folder: place for folder, place in index.places.items() if place.label and place.split != "test"}
    images = sum(len(index.tree.images[folder]) for folder in places)
    if len({place.label for place in places.values()}) > 1 and 2 * len(source.entries) < images:
        raise FacilError(
            f"{source.files[0]} labels only {len(source.entries):,} of {images:,} images. To use just those, give it "
            "as --train-labels. To use the folders' names, move it out of the folder."
        )


def _without_idle(sources: list[LabelFile], notes: list[str]) -> list[LabelFile]:
    for source in sources[::-1]:
        others = [other for other in sources if other is not source]
        if not (source.given or source.labels_from or source.splits):
            notes.append(f"{source.name} is not used: it gives neither classes nor a split.")
            sources = others
        elif not source.given and others and not source.problems and _repeats(source, others):
            sources = others
    return sources


def _note_other_files(listing: Listing, index: ImageIndex, sources: list[LabelFile]) -> None:
    for folder in index.tree.outputs:
        listing.notes.append(f"The folder {Path(folder).name} holds facil-lt's results, and is not read as a class.")
    read = {str(file) for source in sources for file in source.files}
    others = (file for file in index.tree.others if file not in read and os.path.basename(file) not in NUMBERED_FILES)
    if kinds := Counter(os.path.splitext(file)[1].lower() or "no extension" for file in others):
        shown = ", ".join(f"{kind} ({count:,})" for kind, count in kinds.most_common(8))
        listing.notes.append(f"Files that are not images are ignored: {shown}.")


def merge(found: list[LabelFile], index: ImageIndex, is_folder: bool) -> Listing:
    listing = Listing(Path(index.root))
    sources = _without_idle(found, listing.notes)
    if len(sources) == 1 and not (sources[0].given or sources[0].splits):
        _check_cover(sources[0], index)
    _join(sources)
    folders = () if is_folder else {_folder(entry) for source in sources for entry in source.entries}
    places = index.places if is_folder else places_of(folders, index.root)
    for source in sources:
        _fill_from_folders(source, places, index.root)
        _check_one_class_an_image(source)
    _check_one_file_a_split(sources, index.root)

    for source in sources:
        listing.entries += source.entries
        listing.classes += source.classes
        listing.problems += source.problems
        listing.notes += source.notes
        listing.splits_from |= dict.fromkeys(source.splits, source.split_from)
        if source.files[0].suffix.lower() == ".parquet" and is_folder:
            from facil_lt.data.layouts.parquet import missing_shards

            listing.problems += filter(None, [missing_shards(source.files)])
    listing.classes = list(dict.fromkeys(listing.classes))
    listing.labels_from = " and ".join(dict.fromkeys(source.labels_from for source in sources if source.labels_from))
    if is_folder:
        unused = _add_folders(listing, index)
        if not sources:
            _survey_class_folders(listing, index)
        elif unused:
            listing.notes.append(f"Not used, because no label file lists them: {plural(unused, 'image')}.")
        _note_other_files(listing, index, found)
    if len(sources) == len(listing.splits_from) == 1 and "train" not in listing.splits_from:
        # One file alone is the whole dataset, whatever it is called.
        listing.entries = [entry._replace(split="train") for entry in listing.entries]
    return listing
