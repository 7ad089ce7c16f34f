"""ImageNet-Subset: the papers' 100 classes, from a standard ImageNet folder or from the authors' lists."""

from pathlib import Path

import numpy as np

from facil_lt.core.errors import FacilError
from facil_lt.core.settings import Settings
from facil_lt.data.assembly import assemble
from facil_lt.data.catalog import DatasetAbsent
from facil_lt.data.choices import NO_CHOICES
from facil_lt.data.dataset import Dataset
from facil_lt.data.decoding import Preprocessing
from facil_lt.data.layouts import read_given
from facil_lt.data.layouts.index import ImageIndex
from facil_lt.data.listing import Entry, Listing, files_under, is_image, read_text
from facil_lt.data.locate import KAGGLE_IMAGES, has_lists, imagenet_root

SYNSETS = Path(__file__).with_name("imagenet_subset.txt").read_text().split()
"""In label order: NumPy's legacy choice of 100 from the 1,000 sorted synsets, with seed 1993."""

DEVKIT_LABELS = "ILSVRC2012_validation_ground_truth.txt"
LABEL_FILES = ("LOC_val_solution.csv", "imagenet_2012_validation_synset_labels.txt", DEVKIT_LABELS, "val.txt")


def load(data_dir: Path, settings: Settings, preprocessing: Preprocessing) -> Dataset:
    if (root := imagenet_root(data_dir.resolve())) is None:
        raise DatasetAbsent(
            f"ImageNet is not in {data_dir}, and its licence forbids fetching it for you. Point --data-dir at a folder "
            "with train/ and val/, or with the authors' train.txt and test.txt, or at the folder above imagenet/."
        )
    listing = _from_lists(root) if has_lists(root) else _from_folders(root)
    listing.classes = SYNSETS
    return assemble(listing, (root, "imagenet-subset"), settings, preprocessing, as_published=True)


def _from_lists(root: Path) -> Listing:
    index = ImageIndex(str(root))
    train, test = (read_given([root / f"{split}.txt"], split, index, NO_CHOICES) for split in ("train", "test"))
    listing = Listing(root, train.entries + test.entries, problems=train.problems + test.problems)
    listing.labels_from, listing.splits_from = "train.txt and test.txt", {"test": "test.txt"}
    synset_of = {str(label): synset for label, synset in enumerate(SYNSETS)}
    for row, entry in enumerate(listing.entries):
        synset, folder = synset_of.get(entry.label), Path(entry.path).parent.name
        if synset is None or (folder != synset and len(folder) == 9 and folder[0] == "n" and folder[1:].isdigit()):
            raise FacilError(
                f"The lists in {root} are not ImageNet-Subset's: {listing.name_of(entry)} has the label "
                f"'{entry.label}'. To train on them as they are, give --dataset {root}."
            )
        listing.entries[row] = entry._replace(label=synset)
    return listing


def _class_folders(folder: Path, split: str) -> list[Entry]:
    present = [synset for synset in SYNSETS if (folder / synset).is_dir()]
    return [Entry(path, synset, split) for synset in present for path in files_under(folder / synset) if is_image(path)]


def _from_folders(root: Path) -> Listing:
    if not (root / "val").is_dir():
        raise FacilError(f"{root} has no val/ folder. ImageNet's validation images are the papers' test set.")
    test = _class_folders(root / "val", "test")
    if not test:
        paths = {Path(path).stem: path for path in files_under(root / "val") if is_image(path)}
        labelled = sorted((name, synset) for name, synset in _validation_synsets(root).items() if synset in SYNSETS)
        test = [Entry(paths.get(name, f"{root}/val/{name}.JPEG"), synset, "test") for name, synset in labelled]
    return Listing(root, _class_folders(root / "train", "train") + test, splits_from={"test": "the folder val"})


def _validation_synsets(root: Path) -> dict[str, str]:
    """The class of each image in a flat val/, by its name without the extension."""
    top = root.parents[2] if root.match(str(KAGGLE_IMAGES)) else root
    folders = [top, root / "val", *top.glob("*devkit*/data")]
    file = next((folder / name for name in LABEL_FILES for folder in folders if (folder / name).is_file()), None)
    if file is None:
        raise FacilError(
            f"{root / 'val'} has no class folders, so it needs a label file in {top}: one of {', '.join(LABEL_FILES)} "
            "(the third inside the unpacked devkit)."
        )
    rows = [row for line in read_text(file).splitlines() if (row := line.replace(",", " ").split())]
    try:
        if file.name == "val.txt":
            # Caffe numbers the sorted synsets, which is what the subset was drawn from.
            drawn = dict(zip(np.random.RandomState(1993).choice(1000, 100, replace=False), SYNSETS, strict=True))
            return {Path(name).stem: drawn.get(int(label), "") for name, label in rows}
        if file.suffix == ".csv":
            return {row[0]: row[1] for row in rows}
        in_order = [row[0] for row in rows]
        if file.name == DEVKIT_LABELS:
            from scipy.io import loadmat

            # The devkit has a numbering of its own.
            synset_of = {
                int(row[0]): str(row[1]) for row in loadmat(str(file.with_name("meta.mat")), squeeze_me=True)["synsets"]
            }
            in_order = [synset_of[int(label)] for label in in_order]
    except (OSError, ValueError, LookupError) as error:
        raise FacilError(f"Cannot read the labels in {file}: {error}.") from error
    return {f"ILSVRC2012_val_{number:08d}": synset for number, synset in enumerate(in_order, 1)}
