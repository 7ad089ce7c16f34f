import shutil

import pandas as pd
import pytest
from model_support import train
from photos import write_folders
from sklearn.metrics import precision_recall_fscore_support

from facil_lt import Predictor, learn


def test_the_files_agree_with_scikit_learn_and_the_record(cli, noisy, tmp_path):
    folder, record = train(noisy, tmp_path / "mine")
    result = cli("evaluate", "mine", noisy)
    assert f"Accuracy {record['accuracy'][-1]:.2f}%" in result.stdout and "Commonest confusions" in result.stdout
    [output] = (tmp_path / "mine/evaluations").iterdir()
    predictions = Predictor(folder).predict(noisy / "test")
    labels, named = [each.image.split("/")[-2] for each in predictions], [each.classes[0] for each in predictions]
    classes = pd.read_csv(output / "classes.csv").sort_values("class")
    precision, recall, _, images = precision_recall_fscore_support(
        labels, named, average=None, zero_division=float("nan")
    )
    assert classes.precision.tolist() == pytest.approx(100 * precision, abs=0.01, nan_ok=True)
    assert classes.recall.tolist() == pytest.approx(100 * recall, abs=0.01) and classes.images.tolist() == list(images)

    names = record["class_names"]
    expected = [[names[label], names[other], count] for label, other, count in record["confusions"]]
    assert sorted(pd.read_csv(output / "confusions.csv").to_numpy().tolist()) == sorted(expected)
    mistakes = (output / "evaluation.html").read_text("utf-8").partition("probably wrong")[0]
    assert mistakes.count("<img") == sum(count for *_, count in expected) > 0

    assert cli("evaluate", "mine", noisy).exit_code == 0
    (output / "classes.csv").write_text("my notes")
    assert "Give another --output" in cli("evaluate", "mine", noisy).stderr
    assert (output / "classes.csv").read_text() == "my notes"


def test_a_learned_model_finds_a_wrong_label_among_its_training_images(cli, tmp_path, pretrained):
    train(root := write_folders(tmp_path / "data", {"ant": 30, "bee": 30}), tmp_path / "mine", **pretrained)
    odd = "=<i>emu"
    more = write_folders(tmp_path / "more", {odd: 30, "ant": 1}, first=50)
    (more / "ant/50.png").rename(more / odd / "stray.png")
    (more / "ant").rmdir()
    learn(tmp_path / "mine", more, device="cpu")
    shutil.copytree(more, root, dirs_exist_ok=True)
    shown = cli("evaluate", "mine", write_folders(root, {"yak": 2}), "--output", "out").stdout
    assert "(images: 12)" in shown and "79 images that it trained on" in shown and "yak (2)" in shown
    doubtful = pd.read_csv(tmp_path / "out/images.csv").query("doubtful")
    assert doubtful[["image", "predicted", "trained_on"]].to_numpy().tolist() == [[f"'{odd}/stray.png", "ant", True]]
    assert "stray.png" in shown and "<i>" not in (tmp_path / "out/evaluation.html").read_text("utf-8")


def test_a_folder_with_nothing_to_score_says_why(cli, run, tmp_path):
    assert "No accuracy" in cli("evaluate", run[0], write_folders(tmp_path / "a", {"owl": 3}), "--output", "out").stdout
    assert "none of the model's classes" in cli("evaluate", run[0], write_folders(tmp_path / "b", {"emu": 3})).stderr
