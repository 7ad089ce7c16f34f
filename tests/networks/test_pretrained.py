"""Backbones from timm and torchvision. Weights are random ones in local files."""

import functools
import json
import shutil
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
import torch
import torchvision
from photos import flags, photo, write_split
from safetensors.torch import save_file
from support import outcome, quick_plan, trained

from facil_lt.cli.progress import RunProgress
from facil_lt.config.setup import resolve
from facil_lt.core.errors import FacilError, Stopped
from facil_lt.data.transforms import Transform
from facil_lt.model.predictor import Predictor
from facil_lt.networks.library_backbone import LibraryBackbone
from facil_lt.runner.experiment import run_plan
from facil_lt.runner.learner import Learner
from facil_lt.runner.plan import preprocessing_for
from facil_lt.sweep.estimate import estimate
from facil_lt.sweep.survey import survey
from facil_lt.training.observer import Observer

timm = pytest.importorskip("timm")

TINY = "timm/test_resnet.r160_in1k"


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FACIL_LT_CACHE", str(tmp_path / "cache"))


def saved(model, path):
    save_file({name: tensor.contiguous() for name, tensor in model.state_dict().items()}, path)
    return path


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    torch.manual_seed(0)
    return saved(timm.create_model("test_resnet"), tmp_path_factory.mktemp("weights") / "tiny.safetensors")


@torch.no_grad()
def our_features(image, folder, **given):
    image.save(folder / "image.bmp")
    settings = resolve({"approach": "frozen", "precision": "fp32", **given})
    pixels = torch.tensor(preprocessing_for(settings)(str(folder / "image.bmp")))[None]
    network = Learner(settings, torch.device("cpu")).network.frozen()
    return network.encode(Transform(settings.image_size)(pixels, torch.empty(0)))[0]


@pytest.mark.parametrize("name", ["test_resnet.r160_in1k", "test_vit.r160_in1k"])
@torch.no_grad()
def test_timm_features_are_the_models_own(tmp_path, name):
    model, image = timm.create_model(name).eval(), photo("a", 0, (336, 168), noise=60)
    inputs = timm.data.create_transform(**timm.data.resolve_model_data_config(model))(image)[None]
    expected = model.forward_head(model.forward_features(inputs), pre_logits=True)
    given = {"network": f"timm/{name}", "weights": saved(model, tmp_path / "w.safetensors"), "image_size": 160}
    torch.testing.assert_close(our_features(image, tmp_path, **given), expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
def test_torchvision_features_are_the_models_own(tmp_path):
    model, image = torchvision.models.shufflenet_v2_x0_5().eval(), photo("a", 0, (300, 431), noise=60)
    torch.save(
        {"state_dict": {f"module.{name}": value for name, value in model.state_dict().items()}}, tmp_path / "w.pth"
    )
    model.fc = torch.nn.Identity()
    expected = model(torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT.transforms()(image)[None])
    ours = our_features(image, tmp_path, network="torchvision/shufflenet_v2_x0_5", weights=tmp_path / "w.pth")
    torch.testing.assert_close(ours, expected, atol=0, rtol=1e-3)


def test_torchvision_downloads_its_weights_and_explains_a_failure(tmp_path, monkeypatch):
    model = torchvision.models.shufflenet_v2_x0_5()
    settings = resolve({"network": "torchvision/shufflenet_v2_x0_5", "pretrained": True, "image_size": 32})
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        weights = torchvision.models.ShuffleNet_V2_X0_5_Weights.DEFAULT.value
        monkeypatch.setattr(weights, "url", f"http://127.0.0.1:{server.server_port}/weights.pth")
        with pytest.raises(FacilError, match=r"404.*--weights"):
            LibraryBackbone(settings)
        torch.save(model.state_dict(), tmp_path / "weights.pth")
        assert torch.equal(LibraryBackbone(settings).model.conv1[0].weight, model.conv1[0].weight)
        server.shutdown()


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (self.path, "w")


def test_weights_that_do_not_fit_or_hold_code_are_refused(tmp_path):
    torch.save({"weights": Trap(str(tmp_path / "ran"))}, tmp_path / "code.pt")
    torch.save(timm.create_model("test_resnet").layer1.state_dict(), tmp_path / "part.pt")
    (tmp_path / "text.safetensors").write_text("not weights")
    for name, message in {
        "code.pt": "could run code",
        "part.pt": "does not fit",
        "text.safetensors": "neither",
    }.items():
        with pytest.raises(FacilError, match=message):
            Learner(resolve({"network": TINY, "weights": tmp_path / name, "image_size": 32}), torch.device("cpu"))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"network": "resnet18", "pretrained": True}, "no pretrained weights"),
        ({"network": "timm/resnet18.nonsense"}, "Similar: .*resnet18.a1_in1k"),
        ({"network": "timm/local-dir:somewhere"}, "timm has no model"),
        ({"network": "torchvision/resnet19"}, "Choose from: .*resnet18"),
        ({"weights": "nowhere.pt"}, "no such file"),
    ],
)
def test_a_wrong_name_is_explained(tmp_path, given, message):
    with pytest.raises(FacilError, match=message):
        quick_plan(tmp_path, **given)


def test_without_timm_the_message_says_what_to_install(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "timm", None)
    with pytest.raises(FacilError, match="pip install timm"):
        quick_plan(tmp_path, pretrained=True)


def test_by_default_nothing_trains_and_each_image_is_encoded_once(cli, tmp_path, weights, monkeypatch):
    encoded, forward = [], LibraryBackbone.forward
    monkeypatch.setattr(LibraryBackbone, "forward", lambda self, x: encoded.append(len(x)) or forward(self, x))
    root, copy = write_split(tmp_path / "pets"), tmp_path / "mine.safetensors"
    copy.write_bytes(weights.read_bytes())
    result = cli("train", "--json", *flags({"dataset": root, "network": TINY, "weights": copy, "precision": "fp32"}))
    record = json.loads(result.stdout)
    assert [record["settings"][name] for name in ("approach", "stage2", "image_size")] == ["tailor", "lda", 160]
    assert record["phases"] == [] and str(tmp_path) not in result.stdout
    assert sum(encoded) == 1 + 26 + 8, "one blank image measures the width"

    copy.unlink()
    predictions = Predictor(tmp_path / "results", "cpu").predict(root / "test")
    assert 100 * np.mean([f"/{p.classes[0]}/" in p.image for p in predictions]) == record["accuracy"][-1] > 50


class StopAfterATask(Observer):
    task = None

    def task_done(self, task, scores):
        self.task = task

    def should_stop(self):
        return self.task is not None


def test_a_run_that_trains_nothing_shows_progress_stops_and_is_estimated(tmp_path, weights, capsys, monkeypatch):
    monkeypatch.setattr("facil_lt.training.feature_cache.IMAGES_PER_FILE", 5)
    given = {"dataset": write_split(tmp_path / "pets"), "network": TINY, "weights": weights, "image_size": 32}
    whole, broken = (quick_plan(tmp_path / name, lt="natural", **given) for name in "ab")
    progress = RunProgress(whole)
    progress.seconds_apart = 0
    record = run_plan(whole, progress)
    base = record["images_per_task"][0]
    assert f"Features of {base} of {base} images" in capsys.readouterr().err

    shutil.rmtree(tmp_path / "cache/features")
    with pytest.raises(Stopped):
        run_plan(broken, StopAfterATask())
    pending = survey([given | {"precision": "fp32"}], broken.workspace, False, False).pending
    [seconds] = estimate(pending, tmp_path, "", True).seconds.values()
    assert seconds == pytest.approx(34 / 128 * 0.2 * 1.65 * 0.225)
    resumed = run_plan(broken)
    assert resumed["resumed_from"] == 1 and outcome(resumed) == outcome(record)


@pytest.mark.parametrize("approach", ["lucir", "podnet"])
def test_fine_tuning_starts_from_the_weights_and_moves_them(tmp_path, weights, approach):
    given = {"network": TINY, "weights": weights, "image_size": 16, "epochs": 1, "tasks": 1, "approach": approach}
    plan = quick_plan(tmp_path, rho=0.01, **given)
    start = Learner(plan.settings, plan.device).network.backbone.model.conv1[0].weight
    end = trained(plan)[0].learner.network.backbone.model.conv1[0].weight
    assert not torch.equal(start, end)
    assert torch.cosine_similarity(start.flatten(), end.flatten(), dim=0) > 0.9


def test_runs_share_features_and_record_what_they_borrowed(tmp_path, weights, monkeypatch):
    encoded, forward = [], LibraryBackbone.forward
    monkeypatch.setattr(LibraryBackbone, "forward", lambda self, x: encoded.append(len(x)) or forward(self, x))
    given = {"dataset": write_split(tmp_path / "pets"), "network": TINY, "weights": weights, "image_size": 32}

    def run(results, force=False, **changes):
        encoded.clear()
        record = run_plan(quick_plan(tmp_path / results, lt="natural", **given | changes), force=force)
        return record, sum(encoded) - 1

    assert run("a")[1] == 34
    cached, images = run("elsewhere", tasks=1)
    fresh, _ = run("b", tasks=1, force=True)
    assert images == 0 and outcome(cached) == outcome(fresh)
    [borrowed] = cached["phases"]
    assert borrowed["images"] == 34 and borrowed["cached"]
    assert cached["seconds_unshared"] == pytest.approx(cached["seconds"] + borrowed["seconds"], abs=0.02)

    torch.manual_seed(1)
    others = saved(timm.create_model("test_resnet"), tmp_path / "others.safetensors")
    for changes in ({"weights": others}, {"image_size": 40}, {"precision": "bf16"}, {"force": True}):
        assert run("a", **changes)[1] == 34
    for path in (tmp_path / "cache/features").glob("*.facil-lt"):
        path.write_bytes(path.read_bytes()[:-40])
    repaired, images = run("a", tasks=1, seed=1)
    assert images == 34 and repaired["accuracy"] == fresh["accuracy"]


def test_a_frozen_backbone_is_dinov2_at_224_pixels_by_default(tmp_path):
    assert resolve({"pretrained": True, "approach": "lucir"}).network == "timm/resnet18.a1_in1k"
    for given in ({}, {"approach": "frozen"}, {"network": "timm/vit_small_patch14_dinov2.lvd142m"}):
        settings = quick_plan(
            tmp_path, dataset=write_split(tmp_path / "pets"), lt="ordered", pretrained=True, **given
        ).settings
        assert (settings.network, settings.image_size) == ("timm/vit_small_patch14_dinov2.lvd142m", 224)
