"""CIFAR-100, from torchvision's folder, from Hub-style Parquet, or downloaded."""

import io
import json
import socket
import sys
import tarfile
from contextlib import redirect_stdout
from http.client import HTTPException
from pathlib import Path

import numpy as np
from filelock import FileLock

from facil_lt.core.errors import FacilError
from facil_lt.core.settings import Settings
from facil_lt.data.catalog import DatasetAbsent
from facil_lt.data.dataset import Dataset, Split, decoded_once
from facil_lt.data.decoding import Preprocessing
from facil_lt.data.locate import CIFAR_PICKLES

DOWNLOAD_TIMEOUT_SECONDS = 10


def load(data_dir: Path, settings: Settings, preprocessing: Preprocessing) -> Dataset:
    shards = sorted((data_dir / "cifar100").rglob("*.parquet"))
    if shards and not (data_dir / CIFAR_PICKLES).is_dir():
        return decoded_once(shards, lambda: _from_parquet(shards))
    pickles = [data_dir / CIFAR_PICKLES / name for name in ("train", "test", "meta")]
    if not all(path.is_file() for path in pickles):
        _download(data_dir)
    return decoded_once(pickles, lambda: _from_pickles(data_dir))


def _download(data_dir: Path) -> None:
    from torchvision.datasets import CIFAR100

    # torchvision takes no time limit, and would wait for minutes behind a firewall.
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(DOWNLOAD_TIMEOUT_SECONDS)
    try:
        data_dir.mkdir(parents=True, exist_ok=True)
        with FileLock(data_dir / "cifar100.lock"), redirect_stdout(sys.stderr):
            CIFAR100(data_dir, download=True)
    except (OSError, RuntimeError, HTTPException, tarfile.TarError) as error:
        raise DatasetAbsent(
            f"CIFAR-100 is not in {data_dir}, and downloading it failed ({error}). Unpack {CIFAR100.url} so that "
            f"{data_dir / CIFAR_PICKLES} exists, or put train*.parquet and test*.parquet in {data_dir / 'cifar100'}, "
            "or point --data-dir at a folder that has either."
        ) from error
    finally:
        socket.setdefaulttimeout(previous_timeout)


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
    splits, class_names = [], []
    for name in ("train", "test"):
        paths = [path for path in shards if path.name.startswith(name)]
        _check_complete(paths, name, shards[0].parent)
        images, labels, names = zip(*map(_read_shard, paths), strict=True)
        splits.append(Split(np.concatenate(images), np.concatenate(labels)))
        class_names = names[0]
        counts = np.bincount(splits[-1].labels, minlength=100)
        if len(counts) != 100 or counts.min() != counts.max():
            raise FacilError(f"The {name} files in {paths[0].parent} are not CIFAR-100's 100 classes of equal size.")
    return Dataset.of(class_names or [str(label) for label in range(100)], *splits)


def _check_complete(paths: list[Path], split: str, folder: Path) -> None:
    if not paths:
        raise FacilError(f"{folder} has no {split}*.parquet file.")
    expected = paths[0].stem.partition("-of-")[2][:5]
    if expected.isdigit() and int(expected) != len(paths):
        raise FacilError(f"{folder} has {len(paths)} {split} files, but their names say {int(expected)}.")


def _read_shard(path: Path) -> tuple[np.ndarray, np.ndarray, list[str]]:
    import pyarrow
    import pyarrow.parquet
    from PIL import Image

    try:
        table = pyarrow.parquet.read_table(path, columns=["img", "fine_label"])
        files = (io.BytesIO(cell["bytes"]) for cell in table["img"].to_pylist())
        images = np.stack([np.asarray(Image.open(file).convert("RGB")) for file in files])
        info = json.loads((table.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    except (OSError, ValueError, TypeError, pyarrow.ArrowException) as error:
        raise FacilError(f"{path} is damaged or is not CIFAR-100: {str(error).splitlines()[0]}") from error
    return images, table["fine_label"].to_numpy(), info.get("features", {}).get("fine_label", {}).get("names", [])
