"""The three ways to CIFAR-100, each on a small copy in its real layout."""

import hashlib
import http.server
import io
import json
import pickle
import threading

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from huggingface_hub import constants
from PIL import Image
from torchvision.datasets import CIFAR100

from facil_lt.data import cifar100
from facil_lt.data.locate import HUB_FILES

NAMES = [f"class {label}" for label in range(99)] + ["crab"]
IMAGES = {
    name: np.random.default_rng(n).integers(0, 256, (n, 32, 32, 3), np.uint8)
    for name, n in [("train", 300), ("test", 100)]
}
TRAIN = ("train", "--data-dir", "data", "--network", "resnet8", "--epochs", 1, "--tasks", 1, "--json", "--dry-run")


def md5(content):
    return hashlib.md5(content).hexdigest()


class Hub(http.server.BaseHTTPRequestHandler):
    """Serves the pinned revision's files as the Hub does, and cuts each off half-way the first `cuts` times."""

    def do_HEAD(self):
        name = self.path.removeprefix(f"/datasets/{cifar100.HUB_NAME}/resolve/{cifar100.HUB_REVISION}/")
        content = self.server.files.get(name, b"")
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").rstrip("-"))
        self.send_response(206 if start else 200 if content else 404)
        self.send_header("X-Repo-Commit", cifar100.HUB_REVISION)
        self.send_header("ETag", f'"{md5(content)}"')
        self.send_header("Content-Length", str(len(content) - start))
        self.end_headers()
        return content[start:], start

    def do_GET(self):
        content, start = self.do_HEAD()
        if content:
            self.server.starts.append(start)
            self.wfile.write(content[: len(content) // 2] if len(self.server.starts) <= self.server.cuts else content)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def hub(tmp_path, monkeypatch):
    write_parquet(tmp_path / "served/cifar100", shards=1)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.files = {f"cifar100/{path.name}": path.read_bytes() for path in tmp_path.glob("served/*/*")}
        server.cuts, server.starts, address = 0, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", constants.DEFAULT_ETAG_TIMEOUT)
        monkeypatch.setattr(constants, "DOWNLOAD_CHUNK_SIZE", 1000)
        yield server
        server.shutdown()


@pytest.fixture
def pickles(tmp_path, monkeypatch):
    """torchvision's folder, with its digests pointed at these small files."""
    files = {"meta": pickle.dumps({"fine_label_names": NAMES})}
    for name, images in IMAGES.items():
        rows = images.transpose(0, 3, 1, 2).reshape(len(images), -1)
        files[name] = pickle.dumps({"data": rows, "fine_labels": [row % 100 for row in range(len(images))]})
    (folder := tmp_path / "data/cifar-100-python").mkdir(parents=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    monkeypatch.setattr(CIFAR100, "train_list", [["train", md5(files["train"])]])
    monkeypatch.setattr(CIFAR100, "test_list", [["test", md5(files["test"])]])
    monkeypatch.setitem(CIFAR100.meta, "md5", md5(files["meta"]))
    return folder


def write_parquet(folder, shards=2):
    folder.mkdir(parents=True)
    metadata = {"huggingface": json.dumps({"info": {"features": {"fine_label": {"names": [*NAMES[:99], "cra"]}}}})}
    for name, images in IMAGES.items():
        cells = []
        for image in images:
            Image.fromarray(image).save(encoded := io.BytesIO(), "PNG")
            cells.append({"bytes": encoded.getvalue(), "path": None})
        table = pa.table({"img": cells, "fine_label": np.arange(len(images)) % 100}, metadata=metadata)
        for shard, rows in enumerate(np.array_split(np.arange(len(images)), shards)):
            pq.write_table(table.take(rows), folder / f"{name}-{shard:05}-of-{shards:05}.parquet")


def test_a_download_that_breaks_off_resumes_and_a_second_run_needs_no_server(cli, hub):
    hub.cuts = 1
    first = json.loads(cli(*TRAIN).stdout)
    assert [start > 0 for start in hub.starts] == [False, True, False]
    hub.files.clear()
    assert json.loads(cli(*TRAIN).stdout) == first
    assert first["class_names"][0] == "class 68"


def test_the_download_and_torchvisions_folder_give_the_same_dataset(tmp_path, pickles, hub):
    pickled = cifar100.load(pickles.parent, None, None)
    assert hub.starts == []
    downloaded = cifar100.load(tmp_path / "new", None, None)
    np.testing.assert_array_equal(downloaded.train.images, IMAGES["train"])
    assert (pickled.digest, pickled.class_names) == (downloaded.digest, downloaded.class_names)


def test_a_failed_download_says_what_to_put_where_and_the_next_fetches_the_rest(cli, hub):
    test = hub.files.pop(HUB_FILES[1])
    result = cli(*TRAIN)
    assert (result.exit_code, result.stdout) == (1, "")
    assert "data/cifar-100-python" in result.stderr
    hub.files = {HUB_FILES[1]: test}
    assert cli(*TRAIN).exit_code == 0


def test_a_changed_pickle_is_refused_unread(cli, pickles, tmp_path):
    cli(*TRAIN)
    (tmp_path / "data/cifar-100-python/train").write_bytes(b"cos\nmkdir\n(Vunpickled\ntR.")
    assert "is damaged" in cli(*TRAIN).stderr
    assert not (tmp_path / "unpickled").exists()


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda shard: shard.write_bytes(shard.read_bytes()[:999]), "train-00001-of-00002.parquet is damaged"),
        (lambda shard: pq.write_table(pa.table({"x": [1]}), shard), "train-00001-of-00002.parquet: there is no column"),
        (lambda shard: shard.unlink(), "Of the 2 shards"),
    ],
)
def test_damaged_parquet_is_named_even_after_a_good_copy_was_cached(cli, tmp_path, damage, cause):
    write_parquet(tmp_path / "data" / "cifar100")
    assert cli(*TRAIN).exit_code == 0
    damage(tmp_path / "data/cifar100/train-00001-of-00002.parquet")
    result = cli(*TRAIN)
    assert result.exit_code == 1
    assert cause in result.stderr
