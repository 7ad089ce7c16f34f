"""Records and models that release 91e97d4 wrote, in fixtures/released, must serve every later release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from photos import write_folders, write_split

import facil_lt
from facil_lt.runner.saved_model import read_model
from facil_lt.training.fingerprint import Fingerprint

RELEASED = Path(__file__).parent / "fixtures" / "released"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
RUNS = [name for name in EXPECTED if "given" in EXPECTED[name]]
EARLIER_TAILOR = {
    "tailor_textures": False,
    "lda_debias": 0.4,
    "tailor_step_scaled": False,
    "tailor_step_lr_factor": 0.3,
    "tailor_logit_weight": 4,
    "tailor_feature_weight": 2,
    "tailor_step_epochs": 16,
    "tailor_turned": 0,
    "tailor_smoothing": 0.1,
    "tailor_kernel_lr": 0.06,
}
"""The changelog's upgrade step."""


@pytest.fixture
def here(tmp_path, monkeypatch):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    write_split(tmp_path / "photos")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def plug_in(name):
    return {"approach": "balanced_replay.py"} if "balanced_replay" in name else {}


@pytest.mark.parametrize("name", RUNS)
def test_a_run_counts_as_finished(here, name):
    record = facil_lt.run(**(EARLIER_TAILOR if "tailor+lda_2ep" in name else {}) | EXPECTED[name]["given"], results=".")
    assert record == json.loads((RELEASED / "runs" / name / "result.json").read_text())
    assert sorted(path.name for path in (here / "runs").iterdir()) == sorted(RUNS)


def test_a_sweep_and_the_report_count_them(here, cli):
    flags = ["--dataset", "digits", "--epochs", 2, "--tasks", 2, "--rho", 0.1, "--exemplars", 3, "--results", "."]
    shown = cli("sweep", *flags, "--stage2", "lws", "--seed", "0,1", "--dry-run").output
    assert "2 runs: 1 finished, 1 to do" in shown
    assert "1 finished run came from other training code" in shown
    assert cli("report", "--results", ".").exit_code == 0
    tables = "".join(path.read_text() for path in here.glob("tables/*.md"))
    for path in here.glob("runs/digits*/result.json"):
        assert f"{json.loads(path.read_text())['avg_inc_acc']:.2f}" in tables


@pytest.mark.parametrize("name", EXPECTED)
def test_a_model_predicts_the_same_and_learns(here, name):
    (folder,) = here.glob(f"*/{name}")
    predictor = facil_lt.Predictor(folder, "cpu", **plug_in(name))
    predictions = predictor.predict(write_folders(here / "probe", {"ant": 1, "bee": 1, "dog": 1}, first=50))
    assert [each.classes for each in predictions] == EXPECTED[name]["classes"]
    np.testing.assert_allclose([each.probabilities for each in predictions], EXPECTED[name]["probabilities"], atol=1e-4)

    learned = facil_lt.learn(folder, write_folders(here / "more", {"gnu": 4, "hen": 3}), device="cpu", **plug_in(name))
    assert facil_lt.Predictor(learned, **plug_in(name)).class_names == [*predictor.class_names, "gnu", "hen"]


@pytest.mark.parametrize("name", [name for name in RUNS if "+lda" in name])
def test_a_models_statistics_still_belong_to_its_backbone(name):
    """Otherwise `learn` would take the backbone to have moved, and fit again from the exemplars alone."""
    learner = read_model(RELEASED / "runs" / name / "model.safetensors", torch.device("cpu")).learner
    key = Fingerprint(list(learner.network.backbone.state_dict().values())).key
    assert bytes(learner.stage.backbone_digest.tolist()).hex() == key
