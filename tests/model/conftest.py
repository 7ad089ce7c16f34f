import shutil

import pytest
import torch
from model_support import train
from photos import SMALL, TOY, write_split
from safetensors.torch import save_file


@pytest.fixture(scope="session")
def noisy(tmp_path_factory):
    """Hard enough that every read-out makes mistakes of its own."""
    return write_split(tmp_path_factory.mktemp("noisy"), SMALL, test_images=6, noise=250)


@pytest.fixture(scope="session")
def run(tmp_path_factory):
    """A moved run whose training images are gone, its record, and its test images."""
    place = tmp_path_factory.mktemp("run")
    folder, record = train(write_split(place / "toy", TOY, test_images=3), place / "results")
    shutil.rmtree(place / "toy/train")
    return folder.rename(place / "moved"), record, place / "toy/test"


@pytest.fixture
def pretrained(tmp_path, monkeypatch):
    """The settings of a tiny frozen ViT with random weights, and an empty cache."""
    monkeypatch.setenv("FACIL_LT_CACHE", str(tmp_path / "cache"))
    torch.manual_seed(0)
    model = pytest.importorskip("timm").create_model("test_vit", img_size=32)
    save_file(model.state_dict(), tmp_path / "tiny.safetensors")
    return {"network": "timm/test_vit.r160_in1k", "weights": tmp_path / "tiny.safetensors", "image_size": 32}
