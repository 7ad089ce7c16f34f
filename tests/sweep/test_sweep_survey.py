"""What a sweep works out before it trains."""

import json
import shutil
from pathlib import Path
from unittest import mock

import pytest
from second_device import second_device
from support import QUICK, quick_plan, quick_run
from sweep_support import QUICK_FLAGS, states

from facil_lt.core.devices import find_device
from facil_lt.core.records import read_record
from facil_lt.core.workspace import Workspace
from facil_lt.papers import REFERENCE_RUNS
from facil_lt.sweep.estimate import estimate
from facil_lt.sweep.journal import Journal
from facil_lt.sweep.runs import Run, labelled
from facil_lt.sweep.slots import Slots, default_jobs
from facil_lt.sweep.survey import base_key, survey


def surveyed(results, *runs):
    return survey([QUICK | run for run in runs], Workspace(results=results, device="cpu"), False, False)


def test_base_keys_match_what_training_really_shares(tmp_path):
    changes = [{}, {"tasks": 1}, {"exemplars": 5}, {"stage2": "lws"}, {"lucir_lambda": 1}, {"seed": 1}, {"lr": 0.01}]
    changes += [{"stage2": "gvalign"}, {"approach": "podnet"}, {"approach": "lwf"}, {"approach": "eeil"}]
    seen, predicted, real = set(), [], []
    for change in changes:
        given = {"epochs": 1, "stop_after_task": 0, **change}
        predicted.append((key := base_key(quick_plan(tmp_path, **given))) in seen)
        seen.add(key)
        real.append(quick_run(tmp_path, **given)["phases"][0]["cached"])
    assert predicted == real
    assert sum(real) == 5


def test_a_dry_run_lists_runs_and_writes_nothing(cli, tmp_path):
    done = quick_run(tmp_path / "results", seed=0)
    before = set(tmp_path.rglob("*"))
    shown = cli(
        "sweep", *QUICK_FLAGS, "--seed", "0,1", "--epochs", "2,3", "--approach", "lucir,UCIR", "--dry-run"
    ).output
    assert f"finished  {done['name']}" in shown
    assert "4 runs: 1 finished, 3 to do" in shown
    assert "mixes schedule lengths on digits: 2 epochs (2 runs), 3 epochs (2 runs)" in shown
    assert "3 runs from finished runs on this hardware" in shown
    assert set(tmp_path.rglob("*")) == before


def test_a_dry_run_estimates_without_data_and_names_what_is_absent(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_, **__: pytest.fail("a download began"))
    result = cli("sweep", "--grid", "liu-fig8", "--dry-run", "--data-dir", "nothing", "--device", "cpu")
    assert result.exit_code == 0
    assert "3 runs: 0 finished, 3 to do" in result.output
    assert "Skipping 3 runs on imagenet-subset" in result.output
    assert "cifar100 is not here yet" in result.output
    assert "Estimated time: " in result.output
    assert not any(tmp_path.iterdir())


def test_a_sweep_with_no_data_at_all_fails(cli):
    result = cli("sweep", "--grid", "liu-table4", "--only", "lt=ordered", "--data-dir", "nothing")
    assert result.exit_code == 1
    assert "imagenet-subset" in result.output


def test_the_estimate_scales_a_record_and_counts_a_shared_base_task_once(tmp_path):
    record = quick_run(tmp_path)
    path = tmp_path / "runs" / record["name"] / "result.json"
    path.write_text(json.dumps(record | {"seconds_unshared": 100.0}))
    pending = surveyed(tmp_path, {"seed": 1}, {"seed": 1, "lucir_lambda": 1}, {"seed": 1, "epochs": 6}).pending
    whole, sharing, longer = estimate(pending, tmp_path, record["hardware"], True).seconds.values()
    assert whole == pytest.approx(100)
    assert 250 < longer < 300, "scoring takes no longer"
    assert 0 < sharing < 90
    assert estimate(pending, tmp_path, "another processor", True).from_records == 0


@pytest.mark.parametrize("scaled", [False, True])
def test_the_estimate_of_a_method_whose_steps_are_shorter_than_its_base_task(tmp_path, scaled):
    """By the stated rates, and once its own record is among the results."""
    records = {path: read_record(path) for path in REFERENCE_RUNS.glob("*_shuffled0.01_5steps_*_64ep_seed0_*/*.json")}
    path, record = next(pair for pair in records.items() if pair[1]["preset"] == "full")
    if scaled:
        shutil.copytree(path.parent, tmp_path / "runs" / "copy")
    given = {"approach": "tailor", "precision": "bf16", "seed": 9}
    pending = survey([given], Workspace(tmp_path, tmp_path, "cpu"), False, False).pending
    (seconds,) = estimate(pending, tmp_path, record["hardware"], True).seconds.values()
    assert seconds == pytest.approx(record["seconds_unshared"], rel=0.02 if scaled else 0.3)


def test_labels_name_what_varies_and_never_collide():
    given = [
        {"lr": 0.1, "approach": "/a/mine.py", "milestones": [1, 2]},
        {"lr": 0.1, "approach": "/b/Mine.py", "milestones": [1, 2]},
        {"lr": 0.1, "network": "timm/x y"},
        {"lr": 0.1},
    ]
    runs = labelled([Run(each, ["digits_seed0_0123abcd"], "") for each in given])
    assert [run.label for run in runs] == [
        "approach=mine.py,milestones=1-2",
        "approach=Mine.py,milestones=1-2~2",
        "network=timm-x-y",
        "digits_seed0",
    ]


def test_planning_a_sweep_leaves_the_gpu_to_its_workers(cli):
    with second_device(), mock.patch("facil_lt.runner.plan.choose_device", side_effect=find_device) as chosen:
        assert "on cuda:0" in cli("sweep", *QUICK_FLAGS, "--device", "cuda", "--dry-run").output
    assert chosen.call_args_list == [mock.call("cpu")]


def test_runs_and_sweeps_that_the_release_named_are_each_counted_once(cli, tmp_path):
    results = tmp_path / "results"
    (released,) = (Path(__file__).parents[1] / "fixtures/released/runs").glob("digits*lucir+lws*")
    shutil.copytree(released, results / "runs" / released.name)
    given = {"dataset": "digits", "epochs": "2", "tasks": "2", "rho": "0.1", "exemplars": "3", "stage2": "lws"}
    old = [
        Run(given | {"seed": "0"}, [released.name, "in_bf16_00000000"], ""),
        Run(given | {"seed": "1"}, ["never_finished_00000000"], ""),
    ]
    Journal.create(results, "local", [old])
    assert [run["state"] for run in states(cli).values()] == ["finished", "stopped"]

    entries = survey([run.given for run in old], Workspace(results, device="cpu"), False, False).entries
    assert [entry.run.is_finished(results) for entry in entries] == [True, False]
    Journal.create(results, "local", [[entry.run for entry in entries]])
    assert cli("status").output.endswith("1 finished, 0 running, 0 queued, 1 stopped, 0 failed.\n")
    assert list(states(cli)) == [released.name, entries[1].run.name]


def test_records_copied_from_other_hardware_count_as_finished(tmp_path):
    for seed, precision in enumerate(("fp32", "bf16")):
        quick_run(tmp_path / precision, seed=seed, precision=precision, epochs=1, stop_after_task=0)
        shutil.copytree(tmp_path / precision / "runs", tmp_path / "here" / "runs", dirs_exist_ok=True)

    def finished(precision):
        runs = ({"seed": seed, "precision": precision, "epochs": 1, "stop_after_task": 0} for seed in range(3))
        return [entry.finished for entry in surveyed(tmp_path / "here", *runs).entries]

    assert finished("auto") == [True, True, False]
    assert finished("fp32") == [True, False, False]


def test_a_reference_record_finishes_nothing_and_a_damaged_one_is_named(tmp_path):
    name = quick_run(tmp_path)["name"]
    shutil.copytree(tmp_path / "runs", tmp_path / "reference")
    (tmp_path / "runs" / name / "result.json").write_text("{")
    found = surveyed(tmp_path, {}, {"seed": 1})
    assert len(found.pending) == 1
    assert "result.json is damaged" in next(iter(found.failed.values()))
    shutil.rmtree(tmp_path / "runs")
    assert len(surveyed(tmp_path, {}).pending) == 1


def test_slots_divide_cores_and_spread_over_gpus(monkeypatch):
    monkeypatch.setattr("os.sysconf", {"SC_PAGE_SIZE": 1000, "SC_PHYS_PAGES": 48_000_000}.get)
    gpus = ["cuda:0", "cuda:1"]
    assert [default_jobs(["cpu"], cores, threads, 32) for cores, threads in ((2, None), (8, 4), (64, 1))] == [2, 2, 16]
    assert [default_jobs(gpus, cores, None, side) for cores, side in ((16, 32), (4, 32), (16, 224))] == [8, 4, 2]
    slots = Slots(3, 8, gpus)
    assert slots.threads == 2
    assert [slots.workspace(Workspace(), slot).device for slot in range(3)] == ["cuda:0", "cuda:1", "cuda:0"]
