import json
from pathlib import Path

import pytest
from support import outcome, quick_plan, quick_run, same_state, trained, trained_with_interruptions

import facil_lt

EXAMPLE = Path(__file__).parents[2] / "examples" / "balanced_replay.py"
WITH_HELPER = """
from facil_lt import Approach, Objective
from helpers.losses import loss

class Mine(Approach):
    def objective(self, task, teacher):
        return Objective(loss)
"""
HEADER = "from facil_lt import Approach, Option\nclass A(Approach):\n    "
HELPER = "import torch.nn.functional as F\ndef loss(output, labels): return {} * F.cross_entropy(output.logits, labels)"


def test_the_example_trains_and_its_setting_is_an_option(cli):
    assert "--anchor-weight" in cli("train", f"--approach={EXAMPLE}", "--help").stdout
    command = ("train", "--dataset", "digits", "--rho", 0.1, "--epochs", 6, "--approach", EXAMPLE, "--json")
    usual, changed = (json.loads(cli(*command, *extra).stdout) for extra in ([], ["--anchor-weight", 9]))
    assert (usual["settings"]["approach"], changed["settings"]["anchor_weight"]) == ("balanced_replay", 9)
    assert usual["avg_inc_acc"] > 70
    assert usual["per_class_accuracy"] != changed["per_class_accuracy"]
    assert str(EXAMPLE.parent) not in json.dumps(usual)


@pytest.mark.parametrize("stage2", ["lws", "gvalign"])
def test_a_plugin_resumes_exactly_with_a_second_stage(tmp_path, stage2):
    given = {"approach": EXAMPLE, "stage2": stage2}
    whole, _ = trained(quick_plan(tmp_path / "whole", **given))
    broken, _ = trained_with_interruptions(quick_plan(tmp_path / "broken", **given), every=37)
    assert same_state(whole.learner, broken.learner)


def test_editing_a_plugins_helper_reuses_nothing(tmp_path):
    (tmp_path / "mine.py").write_text(WITH_HELPER)
    (tmp_path / "helpers").mkdir()
    (tmp_path / "helpers/losses.py").write_text("from .deeper import loss")
    records = []
    for weight in (1, 2):
        (tmp_path / "helpers/deeper.py").write_text(HELPER.format(weight))
        records.append(quick_run(tmp_path / "results", approach=tmp_path / "mine.py"))
    assert records[0]["name"] != records[1]["name"]
    assert not records[1]["phases"][0]["cached"]
    assert records[0]["head_weight_norms"] != records[1]["head_weight_norms"]
    assert outcome(records[1]) == outcome(quick_run(tmp_path / "fresh", approach=tmp_path / "mine.py"))


def test_a_plugins_own_defaults_lists_and_buffers(tmp_path):
    lines = ["defaults = {'exemplars': 0}", "shares = Option([0.5], '')", "def consolidate(self, task):"]
    lines += ["    self.register_buffer('strided', self.class_means.diagonal())"]
    (tmp_path / "mine.py").write_text(HEADER + "\n    ".join(lines))
    given = {"approach": tmp_path / "mine.py", "stage2": "lws", "exemplars": 3, "shares": "0.25,1"}
    record = quick_run(tmp_path, **given)
    assert (record["settings"]["shares"], record["exemplars_stored"][-1]) == ([0.25, 1.0], 30)
    assert quick_plan(tmp_path, as_published=True, **given).name != record["name"]


def test_an_installed_entry_point_is_an_approach(tmp_path, monkeypatch):
    (tmp_path / "installed_method.py").write_bytes(EXAMPLE.read_bytes())
    info = tmp_path / "installed_method-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: installed-method\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[facil_lt.approaches]\nanchored = installed_method:BalancedReplay\n")
    monkeypatch.syspath_prepend(tmp_path)
    installed, from_file = (quick_run(tmp_path / "results", approach=name) for name in ("anchored", EXAMPLE))
    assert installed["settings"]["approach"] == "anchored"
    assert installed["per_class_accuracy"] == from_file["per_class_accuracy"]


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("a.py", "x = (", "SyntaxError"),
        ("a.py", "\nimport no_such_library", "line 2: ModuleNotFoundError"),
        ("a.py", "x = 1", "it has none"),
        ("a.py", "from facil_lt import *\nclass A(Approach): pass\nclass B(Approach): pass", "it has A, B"),
        ("a.py", "from facil_lt import *\nclass A(Approach): lr = Option(1.0, '')", "declares --lr"),
        ("a.py", "from facil_lt import *\nclass A(Approach): x = Option(None, '')", "not None"),
        ("a.py", f"{HEADER}def consolidate(self, task): self.old = self.network.frozen()", "approach.old could not"),
        ("lucir.py", "from facil_lt import *\nclass A(Approach): pass", "name of a built-in"),
    ],
)
def test_a_faulty_plugin_gets_one_message(cli, name, source, cause):
    Path(name).write_text(source)
    result = cli("train", "--dataset", "digits", "--epochs", 1, "--approach", name)
    assert result.exit_code == 1
    assert cause in result.stderr


def test_python_api_runs_and_loads(tmp_path):
    records = [facil_lt.run(dataset="digits", epochs=1, seed=seed, results=str(tmp_path)) for seed in (0, 1)]
    (tmp_path / "runs" / "bad").mkdir()
    (tmp_path / "runs" / "bad" / "result.json").write_text("{")
    with pytest.warns(UserWarning, match="bad"):
        table = facil_lt.load_results(tmp_path).sort_values("seed")
    assert table["avg_inc_acc"].tolist() == [record["avg_inc_acc"] for record in records]
    assert table["last_accuracy"].tolist() == [record["accuracy"][-1] for record in records]
    with pytest.raises(facil_lt.FacilError, match="--epoch: no such setting"):
        facil_lt.run(dataset="digits", epoch=1)
