"""100 plant species of iNaturalist 2018 (Van Horn 2018), as in Liu 2022, section 4.3, whose own list is unpublished."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from facil_lt.core.errors import FacilError
from facil_lt.core.settings import Settings
from facil_lt.data.assembly import assemble
from facil_lt.data.catalog import DatasetAbsent
from facil_lt.data.dataset import Dataset
from facil_lt.data.decoding import Preprocessing
from facil_lt.data.listing import Entry, Listing, read_text
from facil_lt.data.locate import inaturalist_root

CLASSES, CLASS_SEED = 100, 1993


def load(data_dir: Path, settings: Settings, preprocessing: Preprocessing) -> Dataset:
    if (root := inaturalist_root(data_dir.resolve())) is None:
        raise DatasetAbsent(
            f"iNaturalist 2018 is not in {data_dir}. Point --data-dir at the folder with train2018.json, val2018.json "
            "and train_val2018/, or at the folder above inaturalist/."
        )
    try:
        listing = _listing(root)
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise FacilError(f"The JSON files in {root} are not iNaturalist 2018's: {error!r}.") from error
    return assemble(listing, (root, "inaturalist"), settings, preprocessing, as_published=True)


def _listing(root: Path) -> Listing:
    train, test = (json.loads(read_text(root / f"{name}2018.json")) for name in ("train", "val"))
    plants = sorted(category["id"] for category in train["categories"] if category["supercategory"] == "Plantae")
    if len(plants) < CLASSES:
        raise FacilError(f"{root / 'train2018.json'} has {len(plants)} plant classes, and {CLASSES} are needed.")
    chosen = np.random.RandomState(CLASS_SEED).choice(plants, CLASSES, replace=False).tolist()
    # Classes go by their number, because the names in the files were first published scrambled and later replaced.
    names = {category: str(category) for category in chosen}

    def entries(content: dict[str, Any], split: str) -> list[Entry]:
        files = {image["id"]: image["file_name"] for image in content["images"]}
        pairs = [(note["image_id"], note["category_id"]) for note in content["annotations"]]
        return [Entry(str(root / files[image]), names[label], split) for image, label in pairs if label in names]

    return Listing(
        root,
        entries(train, "train") + entries(test, "test"),
        list(names.values()),
        splits_from={"test": "val2018.json"},
    )
