"""CIFAR-100, from torchvision's folder or from Parquet files, which are downloaded from the Hub if need be."""

from pathlib import Path

import numpy as np
from filelock import FileLock
from PIL import Image

from facil_lt.core.errors import FacilError
from facil_lt.core.settings import Settings
from facil_lt.data.cache import sources_of
from facil_lt.data.catalog import DatasetAbsent
from facil_lt.data.choices import LabelChoices
from facil_lt.data.dataset import Dataset, Split, decoded_once
from facil_lt.data.decoding import Preprocessing
from facil_lt.data.layouts import read_given
from facil_lt.data.layouts.index import ImageIndex
from facil_lt.data.locate import CIFAR_PICKLES, HUB_FILES, cifar_pickles, cifar_shards

HUB_NAME, HUB_REVISION = "uoft-cs/cifar100", "aadb3af77e9048adbea6b47c21a81e47dd092ae5"
"""Pinned, since the long tail's images depend on the order of the rows."""
COLUMNS = LabelChoices(path_column="img", label_column="fine_label")
HUB_MISSPELLINGS = {"cra": "crab"}


def load(data_dir: Path, settings: Settings, preprocessing: Preprocessing) -> Dataset:
    if pickles := cifar_pickles(data_dir):
        return decoded_once(pickles, lambda: _from_pickles(data_dir))
    if not cifar_shards(data_dir):
        _download(data_dir)
    shards = cifar_shards(data_dir)
    return decoded_once(shards, lambda: _from_parquet(shards))


def _download(data_dir: Path) -> None:
    from huggingface_hub import hf_hub_download

    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(data_dir / "cifar100.lock"):
            for name in HUB_FILES:
                if not (data_dir / name).exists():
                    hf_hub_download(HUB_NAME, name, repo_type="dataset", revision=HUB_REVISION, local_dir=data_dir)
    except Exception as error:  # The Hub's two transports raise kinds of their own, which change between releases.
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise DatasetAbsent(
            f"CIFAR-100 is not in {data_dir}, and downloading {HUB_NAME} from the Hugging Face Hub failed ({cause}). "
            f"Try again, or put its two Parquet files in {data_dir / 'cifar100'}, or unpack cifar-100-python.tar.gz so "
            f"that {data_dir / CIFAR_PICKLES} exists, or point --data-dir at a folder that has either."
        ) from error


def _from_pickles(data_dir: Path) -> Dataset:
    from torchvision.datasets import CIFAR100

    try:
        # torchvision checks each file's digest before it unpickles it.
        train, test = CIFAR100(data_dir, train=True), CIFAR100(data_dir, train=False)
    except RuntimeError as error:
        raise FacilError(
            f"{data_dir / CIFAR_PICKLES} is damaged: its files are not CIFAR-100's. Delete it to download it again."
        ) from error
    return Dataset.of(train.classes, *(Split(split.data, np.array(split.targets)) for split in (train, test)))


def _from_parquet(shards: list[Path]) -> Dataset:
    from facil_lt.data.layouts.parquet import missing_shards

    splits, names, folder = [], [], shards[0].parent
    for split in ("train", "test"):
        paths = [path for path in shards if path.name.startswith(split)]
        if fault := missing_shards(paths) if paths else f"There is no {split}*.parquet file.":
            raise FacilError(f"CIFAR-100 in {folder} is incomplete. {fault}")
        source = read_given(paths, split, ImageIndex(str(folder.absolute())), COLUMNS)
        names = list(dict.fromkeys(source.classes)) or list(map(str, range(100)))
        number = {name: label for label, name in enumerate(names)}
        labels = np.array([number.get(entry.label, 100) for entry in source.entries], np.int64)
        if len(counts := np.bincount(labels, minlength=100)) != 100 or not 0 < counts.min() == counts.max():
            raise FacilError(f"The {split} files in {folder} are not CIFAR-100's 100 classes of equal size.")
        try:
            images = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in sources_of(source.entries)])
        except (OSError, ValueError) as error:
            raise FacilError(f"The {split} files in {folder} hold a damaged image: {error}.") from error
        splits.append(Split(images, labels))
    return Dataset.of([HUB_MISSPELLINGS.get(name, name) for name in names], *splits)
