"""Where the built-in datasets lie in a data folder. Nothing is downloaded."""

import re
from pathlib import Path

CIFAR_PICKLES = "cifar-100-python"
HUB_FILES = ("cifar100/train-00000-of-00001.parquet", "cifar100/test-00000-of-00001.parquet")
FIRST_SYNSET = "n01729322"
KAGGLE_IMAGES = Path("ILSVRC/Data/CLS-LOC")


def _candidates(data_dir: Path, *prefixes: str) -> list[Path]:
    """The subfolders whose names say that they hold the dataset, then the data folder itself."""
    named = [path for path in sorted(data_dir.glob("*")) if path.name.lower().startswith(prefixes)]
    return [*named, data_dir]


def cifar_pickles(data_dir: Path) -> list[Path]:
    files = [data_dir / CIFAR_PICKLES / name for name in ("train", "test", "meta")]
    return files if all(file.is_file() for file in files) else []


def cifar_shards(data_dir: Path) -> list[Path]:
    """None while a download has brought only one of its files."""
    shards = sorted((data_dir / "cifar100").rglob("*.parquet"))
    return [] if set(shards) < {data_dir / name for name in HUB_FILES} else shards


def has_cifar100(data_dir: Path) -> bool:
    return bool(cifar_pickles(data_dir) or cifar_shards(data_dir))


def has_lists(folder: Path) -> bool:
    """Caffe's lists have the same names, but number all 1,000 classes."""
    if not ((folder / "train.txt").is_file() and (folder / "test.txt").is_file()):
        return False
    with (folder / "train.txt").open("rb") as lines:
        return not any(re.search(rb"\s[1-9]\d\d\s*$", line) for line in lines)


def imagenet_root(data_dir: Path) -> Path | None:
    """The folder with the authors' lists, or else the one with `train/` in class folders."""
    folders = _candidates(data_dir, "imagenet", "ilsvrc")
    with_lists = [folder for folder in folders if has_lists(folder)]
    roots = [root for folder in folders for root in (folder, folder / KAGGLE_IMAGES)]
    return next(iter(with_lists + [root for root in roots if (root / "train" / FIRST_SYNSET).is_dir()]), None)


def inaturalist_root(data_dir: Path) -> Path | None:
    return next((folder for folder in _candidates(data_dir, "inat") if (folder / "train2018.json").is_file()), None)
