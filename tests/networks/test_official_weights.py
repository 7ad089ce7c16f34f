"""torchvision's models whose official files, or whose loaders, are unlike the rest."""

import re

import pytest
import torch
from torchvision import models

from facil_lt.config.setup import resolve
from facil_lt.core.errors import FacilError
from facil_lt.networks.library_backbone import LibraryBackbone


def as_published(name):
    """Random weights under the official file's names, which predate BatchNorm's count of batches."""
    torch.manual_seed(0)
    extras = {"aux_logits": True, "init_weights": False} if name in ("googlenet", "inception_v3") else {}
    state = models.get_model(name, **extras).state_dict()
    if name.startswith("densenet"):
        kept = (key for key in state if not key.endswith("num_batches_tracked"))
        return {re.sub(r"(denselayer\d+\.[a-z]+)(\d)", r"\1.\2", key): state[key] for key in kept}
    return state


@pytest.mark.parametrize("name", ["googlenet", "inception_v3", "densenet121", "mnasnet0_5"])
@torch.no_grad()
def test_a_download_and_its_file_both_give_torchvision_s_own_features(tmp_path, monkeypatch, name):
    state = as_published(name)
    torch.save(state, tmp_path / "official.pth")
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: torch.load(tmp_path / "official.pth"))
    theirs, images, features = models.get_model(name, weights="DEFAULT").eval(), torch.rand(2, 3, 75, 75), []
    classifier = [module for module in theirs.modules() if isinstance(module, torch.nn.Linear)][-1]
    classifier.register_forward_pre_hook(lambda _, inputs: features.append(inputs[0]))
    theirs(images)
    for given in ({"pretrained": True}, {"weights": tmp_path / "official.pth"}):
        ours = LibraryBackbone(resolve({"network": f"torchvision/{name}", "image_size": 75, **given}))
        assert torch.equal(ours.eval()(images)[0], features[0])
        assert ours.train()(images)[0].shape == features[0].shape


def test_the_connection_is_not_blamed_for_a_size_that_the_weights_do_not_fit(monkeypatch):
    monkeypatch.setattr(models.WeightsEnum, "get_state_dict", lambda *_, **__: pytest.fail("a download began"))
    with pytest.raises(FacilError, match="its own size is 224") as refusal:
        LibraryBackbone(resolve({"network": "torchvision/vit_b_32", "pretrained": True, "image_size": 64}))
    assert "connection" not in str(refusal.value)
