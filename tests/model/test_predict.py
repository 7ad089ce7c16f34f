"""The saved model: `predict` and `learn`."""

import csv
import io
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from photos import FAST, SMALL, TOY, write_folders, write_split
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from facil_lt.config import parts
from facil_lt.core.errors import FacilError
from facil_lt.core.workspace import Workspace
from facil_lt.model.extension import learn
from facil_lt.model.predictor import Predictor
from facil_lt.runner.experiment import run_plan
from facil_lt.runner.plan import make_plan

PLUG_IN = "from facil_lt import Approach\n\n\nclass Mine(Approach):\n    pass\n"


def train(dataset, results, **given):
    plan = make_plan(FAST | {"dataset": str(dataset)} | given, Workspace(results=results, device="cpu"))
    return plan.folder, run_plan(plan)


def per_class_accuracy(predictor, test):
    shares = [np.mean([p.classes[0] == name for p in predictor.predict(test / name)]) for name in predictor.class_names]
    return np.round(100 * np.array(shares), 2).tolist()


@pytest.fixture(scope="module")
def noisy(tmp_path_factory):
    """Hard enough that every read-out makes mistakes of its own."""
    return write_split(tmp_path_factory.mktemp("noisy"), SMALL, test_images=6, noise=250)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """A moved run whose training images are gone, its record, and its test images."""
    place = tmp_path_factory.mktemp("run")
    folder, record = train(write_split(place / "toy", TOY, test_images=3), place / "results")
    shutil.rmtree(place / "toy/train")
    return folder.rename(place / "moved"), record, place / "toy/test"


METHODS = [(name, "none") for name in parts.APPROACHES.built_in] + [
    ("lucir", name) for name in parts.STAGES.built_in if name != "none"
]


@pytest.mark.parametrize(("approach", "stage"), METHODS)
def test_every_method_predicts_what_it_logged(noisy, tmp_path, approach, stage):
    given = {"approach": approach, "stage2": stage, "tasks": 1}
    if "aux_dataset" in parts.APPROACHES.built_in[approach].options:
        given["aux_dataset"] = write_folders(tmp_path / "other", {"emu": 8})
    folder, record = train(noisy, tmp_path, **given)
    assert per_class_accuracy(Predictor(folder, "cpu"), noisy / "test") == record["per_class_accuracy"][-1]
    assert str(tmp_path) not in json.dumps(record)


def test_a_new_process_gives_the_logged_accuracy_and_names(run, tmp_path):
    folder, record, test = run
    command = [sys.executable, "-m", "facil_lt", "predict", folder, test, "--format", "json", "--top", "9"]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=True)
    rows = json.loads(done.stdout)
    assert all(set(row["classes"]) == set(TOY) and sum(row["probabilities"]) == pytest.approx(1) for row in rows)
    hits = [f"/{row['classes'][0]}/" in row["image"] for row in rows]
    assert round(100 * np.mean(hits), 2) == record["accuracy"][-1]
    assert f"Accuracy {record['accuracy'][-1]:.2f}%" in done.stderr
    assert np.mean([row["probabilities"][0] for row in rows]) == pytest.approx(np.mean(hits), abs=0.25)


def test_a_table_with_val_rows_is_scored_on_those_as_in_training(cli, noisy, tmp_path):
    splits = {"train": "train", "test": "val"}
    rows = [f"{path},{path.parent.name},{splits[path.parts[-3]]}\n" for path in noisy.glob("*/*/*.png")]
    (tmp_path / "all.csv").write_text("path,label,split\n" + "".join(rows))
    folder, record = train(tmp_path / "all.csv", tmp_path)
    shown = cli("predict", folder, "all.csv").stderr
    assert f"Accuracy {record['accuracy'][-1]:.2f}%" in shown and "(images: 24)" in shown


def test_the_formats_agree(cli, run):
    folder, _, test = run
    [expected] = Predictor(folder, "cpu").predict(image := test / "owl/1000.png", top=2)
    [row] = csv.DictReader(io.StringIO(cli("predict", folder, image, "--format", "csv", "--top", 2).stdout))
    assert [row["class_1"], row["class_2"]] == expected.classes
    assert float(row["probability_1"]) == pytest.approx(expected.probabilities[0], abs=1e-6)
    assert f"{expected.probabilities[0]:.1%} {expected.classes[0]}" in cli("predict", folder, image).stdout


def test_an_unreadable_image_is_named_and_the_rest_are_predicted(cli, run, tmp_path):
    (tmp_path / "bad.jpg").touch()
    result = cli("predict", run[0], "bad.jpg", run[2] / "owl")
    assert (result.exit_code, len(result.stdout.splitlines())) == (1, 3)
    assert "Cannot read bad.jpg" in result.stderr


def test_a_missing_or_damaged_model_is_explained(run, tmp_path):
    with pytest.raises(FacilError, match="finished run"):
        Predictor(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((run[0] / "model.safetensors").read_bytes()[:5000])
    with pytest.raises(FacilError, match="damaged"):
        Predictor(tmp_path)


def test_a_model_file_cannot_name_code_to_run(run, tmp_path):
    (tmp_path / "trap.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with safe_open(run[0] / "model.safetensors", "pt") as file:
        description = json.loads(file.metadata()["facil_lt"])
    description["settings"]["approach"] = str(tmp_path / "trap.py")
    save_file(
        load_file(run[0] / "model.safetensors"), tmp_path / "model.safetensors", {"facil_lt": json.dumps(description)}
    )
    with pytest.raises(FacilError, match="damaged"):
        Predictor(tmp_path)
    assert not (tmp_path / "ran").exists()


def test_a_plug_in_has_to_be_named_again(noisy, tmp_path):
    (file := tmp_path / "mine.py").write_text(PLUG_IN)
    folder, record = train(noisy, tmp_path, approach=str(file))
    with pytest.raises(FacilError, match="Name its file with --approach"):
        Predictor(folder)
    assert per_class_accuracy(Predictor(folder, "cpu", str(file)), noisy / "test") == record["per_class_accuracy"][-1]
    file.write_text(PLUG_IN + "\n\nCHANGED = True\n")
    with pytest.raises(FacilError, match="not the code"):
        Predictor(folder, "cpu", str(file))


@pytest.mark.parametrize(
    "given",
    [
        {},
        {"exemplars": 0},
        {"approach": "lucir", "stage2": "lws", "exemplars": 3},
        {"approach": "tailor", "tailor_step_epochs": 8},
    ],
)
def test_learning_later_equals_learning_in_the_same_run(tmp_path, given):
    (order := tmp_path / "order.txt").write_text("\n".join(SMALL))
    everything = write_split(tmp_path / "all")
    given = {"class_order": order, "base_classes": 2, "tasks": 2, **given}
    whole, _ = train(everything, tmp_path, **given)
    folder, _ = train(everything, tmp_path, stop_after_task=0, **given)
    shutil.rmtree(everything)
    for name in ("cat", "dog"):
        before = {file: file.read_bytes() for file in folder.iterdir()}
        folder = learn(folder, write_folders(tmp_path / name, {name: SMALL[name]}), tmp_path, "cpu")
        assert all(file.read_bytes() == content for file, content in before.items())

    assert Predictor(folder).class_names == list(SMALL)
    ours, expected = (load_file(run / "model.safetensors") for run in (folder, whole))
    assert ours.keys() == expected.keys()
    # An eigenvector's sign is arbitrary, so the whitening is compared through the predictions.
    for name in ours.keys() - {"stage.whitening", "stage.directions"}:
        np.testing.assert_allclose(ours[name], expected[name], atol=1e-4, rtol=1e-4, err_msg=name)
    for first, second in zip(*(Predictor(run).predict(tmp_path / "dog") for run in (folder, whole)), strict=True):
        assert first.classes == second.classes
        assert first.probabilities == pytest.approx(second.probabilities, abs=1e-3)


def test_learn_scores_a_test_split_and_refuses_known_classes(cli, run, tmp_path):
    result = cli("learn", run[0], write_split(tmp_path / "new", {"emu": 4}))
    assert "emu (4)" in result.stdout and "6 old and 1 new" in result.stdout
    folder = result.stdout.split()[-1]
    accuracy = np.mean([p.classes[0] == "emu" for p in Predictor(folder).predict(tmp_path / "new/test")])
    assert f"{accuracy:.2%} of the test images" in result.stdout
    assert "knows emu already" in cli("learn", folder, tmp_path / "new").stderr
    shutil.copytree(run[0], tmp_path / "results/runs/old")
    assert "several models" in cli("predict", "results", tmp_path / "new").stderr
    (tmp_path / folder / "exemplars.safetensors").unlink()
    assert "is missing" in cli("learn", folder, write_folders(tmp_path / "newer", {"yak": 1})).stderr


def test_learn_refuses_one_class_where_new_classes_are_learned_against_each_other(noisy, tmp_path):
    folder, _ = train(noisy, tmp_path, approach="ssil", tasks=1)
    with pytest.raises(FacilError, match=r"every step needs at least two\.$"):
        learn(folder, write_folders(tmp_path / "new", {"emu": 3}), tmp_path, "cpu")
    assert not (tmp_path / "learned").exists()
