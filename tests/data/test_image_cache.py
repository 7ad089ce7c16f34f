"""The user's cache: digests and pixels of image files, decoded datasets, and the size limit."""

import os
import shutil

import numpy as np
import pytest
from model_support import zero_part
from photos import photo, write_folders

from facil_lt.core.errors import FacilError
from facil_lt.data import cache
from facil_lt.data.dataset import Dataset, Split, decoded_once
from facil_lt.data.decoding import Preprocessing
from facil_lt.data.layouts import read_listing


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("FACIL_LT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that are decoded."""
    names, sources_of = [], cache.sources_of
    monkeypatch.setattr(
        cache, "sources_of", lambda e: names.extend(os.path.basename(x.path) for x in e) or sources_of(e)
    )
    return names


def listed(root):
    return cache.cached_images(root, read_listing(root).entries, Preprocessing(8))[0]


def kept(root):
    (pixels := listed(root)).keep()
    assert np.array_equal(pixels[:], [Preprocessing(8)(entry.path) for entry in read_listing(root).entries])
    return pixels


def test_only_new_contents_are_decoded_again(tmp_path, decoded, folder):
    root = write_folders(tmp_path / "data", {"a": 3, "b": 2})
    for number in (0, 1):
        photo("c", number).save(root / "b" / f"{number}.bmp")
    held = (before := kept(root))[:]
    decoded.clear()
    (root / "a").rename(root / "z")
    kept(root)
    assert decoded == []

    # The same size and modification time, as `cp -p` leaves them.
    stat = (target := root / "b/0.bmp").stat()
    photo("c", 5).save(target)
    os.utime(target, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    photo("a", 9).save(root / "z/9.png")
    assert len(listed(root)) == 8 and decoded == ["0.bmp", "9.png"]
    kept(root)
    assert len(list(folder.rglob("*.rgb"))) == 1
    assert np.array_equal(before[:], held), "a job that has the old cache open keeps its images"


@pytest.mark.parametrize("harm", [zero_part, lambda path: path.write_bytes(b"{")])
@pytest.mark.parametrize("pattern", ["*.rgb", "*.digests"])
def test_a_damaged_cache_is_rebuilt_in_place(tmp_path, folder, decoded, pattern, harm):
    digests = kept(root := write_folders(tmp_path / "data")).digests
    harm(next(folder.rglob(pattern)))
    assert np.array_equal(kept(root).digests, digests)
    decoded.clear()
    kept(root)
    assert decoded == []


@pytest.mark.parametrize("share", [0.02, 0.5])
def test_a_damaged_copy_of_a_dataset_is_rebuilt(folder, share):
    split = Split(np.full((40, 4, 4, 3), 7, np.uint8), np.zeros(40, np.int64))
    dataset, made = Dataset.of(["a"], split, split), []
    for harm in (False, False, True, False):
        if harm:
            zero_part(next(folder.rglob("train.npy")), share)
        assert (decoded_once([], lambda: made.append(1) or dataset).train.images[:] == 7).all()
    assert len(made) == 2


def test_a_file_that_changes_during_a_run_is_named(tmp_path):
    pixels = listed(root := write_folders(tmp_path / "data"))
    photo("other", 0).save(root / "bee/2.png")
    with pytest.raises(FacilError, match=r"bee/2\.png has changed"):
        pixels[:]


def test_a_disk_too_small_is_refused(tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)._replace(free=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(FacilError, match="FACIL_LT_CACHE"):
        kept(write_folders(tmp_path / "data"))


def test_the_limit_and_clearing_delete_only_our_files(cli, tmp_path, folder, monkeypatch):
    theirs = [folder / name for name in ("images/mine.rgb", "features/mine.facil-lt", "cifar100/train.parquet")]
    theirs += [folder / name for name in (f"images/{'1' * 16}/index.json", f"decoded/{'1' * 16}/train.npy")]
    for path in theirs:
        path.parent.mkdir(parents=True)
        path.write_bytes(bytes(20_000))
    monkeypatch.setenv("FACIL_LT_CACHE_GB", "0.000008")
    for number, count in enumerate((20, 21, 22)):
        kept(write_folders(tmp_path / str(number), {"a": count}))
    sizes = sorted(path.stat().st_size for path in folder.rglob("*-*.rgb"))
    assert sizes == [21 * 192, 22 * 192]
    assert "8.3 kB in 2 files" in cli("cache").stdout
    assert "Cleared" in cli("cache", "--clear").stdout
    assert {path for path in folder.rglob("*.*") if path.suffix != ".lock"} == set(theirs)
