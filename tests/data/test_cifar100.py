"""The three ways to CIFAR-100, each on a small copy in its real layout."""

import functools
import hashlib
import http.server
import io
import json
import pickle
import socket
import tarfile
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image
from torchvision.datasets import CIFAR100

from facil_lt.data import cifar100

NAMES = [f"class {label}" for label in range(100)]
IMAGES = {
    name: np.random.default_rng(n).integers(0, 256, (n, 32, 32, 3), np.uint8)
    for name, n in [("train", 300), ("test", 100)]
}
TRAIN = ("train", "--data-dir", "data", "--network", "resnet8", "--epochs", 1, "--tasks", 1, "--json")


def md5(content):
    return hashlib.md5(content).hexdigest()


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Serves the archive on loopback, and points torchvision's address and digests at it."""
    files = {"meta": pickle.dumps({"fine_label_names": NAMES})}
    for name, images in IMAGES.items():
        rows = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        files[name] = pickle.dumps({"data": rows, "fine_labels": [row % 100 for row in range(len(images))]})
    archive = tmp_path / "served" / CIFAR100.filename
    archive.parent.mkdir()
    with tarfile.open(archive, "w:gz") as tar:
        for name, content in files.items():
            member = tarfile.TarInfo(f"cifar-100-python/{name}")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))

    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=archive.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(CIFAR100, "url", f"http://127.0.0.1:{httpd.server_port}/{archive.name}")
        monkeypatch.setattr(CIFAR100, "tgz_md5", md5(archive.read_bytes()))
        monkeypatch.setattr(CIFAR100, "train_list", [["train", md5(files["train"])]])
        monkeypatch.setattr(CIFAR100, "test_list", [["test", md5(files["test"])]])
        monkeypatch.setitem(CIFAR100.meta, "md5", md5(files["meta"]))
        yield archive
        httpd.shutdown()


def write_parquet(folder):
    folder.mkdir(parents=True)
    metadata = {"huggingface": json.dumps({"info": {"features": {"fine_label": {"names": NAMES}}}})}
    for name, images in IMAGES.items():
        cells = []
        for image in images:
            Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
            cells.append({"bytes": encoded.getvalue(), "path": None})
        table = pa.table({"img": cells, "fine_label": np.arange(len(images)) % 100}, metadata=metadata)
        for shard, rows in enumerate(np.array_split(np.arange(len(images)), 2)):
            pq.write_table(table.take(rows), folder / f"{name}-{shard:05}-of-00002.parquet")


def test_a_first_run_downloads_and_a_second_needs_no_server(cli, server):
    first = json.loads(cli(*TRAIN).stdout)
    server.unlink()
    second = json.loads(cli(*TRAIN, "--results", "other").stdout)
    assert first["class_names"][0] == "class 68"
    assert first["per_class_accuracy"] == second["per_class_accuracy"]


def test_both_layouts_give_the_same_pixels(tmp_path, server):
    write_parquet(tmp_path / "hub" / "cifar100")
    downloaded, from_parquet = (cifar100.load(tmp_path / folder, None) for folder in ("torchvision", "hub"))
    np.testing.assert_array_equal(downloaded.train.images, IMAGES["train"])
    assert (from_parquet.digest, from_parquet.class_names) == (downloaded.digest, NAMES)


@pytest.mark.parametrize("fault", ["missing", "cut off", "silent"])
def test_a_failed_download_says_what_to_put_where(cli, server, monkeypatch, tmp_path, fault):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        if fault == "silent":
            monkeypatch.setattr(cifar100, "DOWNLOAD_TIMEOUT_SECONDS", 0.1)
            monkeypatch.setattr(CIFAR100, "url", f"http://127.0.0.1:{silent.getsockname()[1]}/archive")
        elif fault == "missing":
            server.unlink()
        else:
            server.write_bytes(server.read_bytes()[:5000])
        result = cli(*TRAIN)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "data/cifar-100-python" in result.stderr
    assert not list(tmp_path.rglob("result.json"))


def test_a_changed_pickle_is_refused_unread(cli, server, tmp_path):
    cli(*TRAIN, "--dry-run")
    (tmp_path / "data/cifar-100-python/train").write_bytes(b"cos\nmkdir\n(Vunpickled\ntR.")
    assert "is damaged" in cli(*TRAIN).stderr
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda shard: shard.write_bytes(shard.read_bytes()[:999]), "train-00001-of-00002.parquet is damaged"),
        (lambda shard: pq.write_table(pa.table({"x": [1]}), shard), "train-00001-of-00002.parquet is damaged"),
        (lambda shard: shard.unlink(), "has 1 train files, but their names say 2"),
    ],
)
def test_damaged_parquet_is_named_even_after_a_good_copy_was_cached(cli, server, tmp_path, damage, cause):
    write_parquet(tmp_path / "data" / "cifar100")
    assert cli(*TRAIN, "--dry-run").exit_code == 0
    damage(tmp_path / "data/cifar100/train-00001-of-00002.parquet")
    result = cli(*TRAIN)
    assert result.exit_code == 1
    assert cause in result.stderr
