"""`facil-lt train` from end to end, on digits."""

import copy
import dataclasses
import errno
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from support import StopEvery, outcome, quick_plan, quick_run, same_state, trained, trained_with_interruptions

from facil_lt.config import parts
from facil_lt.core.errors import Stopped
from facil_lt.core.options import flag, options_of
from facil_lt.core.settings import Settings
from facil_lt.data.dataset import Dataset, Split
from facil_lt.data.scenario import build_scenario
from facil_lt.runner.experiment import run_plan
from facil_lt.training.loop import Trainer

TRAIN = ("train", "--dataset", "digits", "--epochs", 2)


def test_a_run_prints_the_record_that_it_writes(cli):
    result = cli("train", "--dataset", "digits", "--rho", 0.1, "--stage2", "lws", "--json")
    record, [path] = json.loads(result.stdout), Path("results/runs").glob("*/result.json")
    assert json.loads(path.read_text()) == record
    assert record["avg_inc_acc"] == pytest.approx(np.mean(record["accuracy"]))
    assert record["accuracy"] == pytest.approx([np.mean(task) for task in record["per_class_accuracy"]], abs=0.01)
    assert min(record["accuracy"] + record["ncm_accuracy"] + record["validation_accuracy"]) > 75
    assert [len(task) for task in record["lws_multipliers"]] == [4, 6, 8, 10]
    assert np.all(np.array(record["task_aware_matrix"][-1]) >= record["task_agnostic_matrix"][-1])
    assert re.search(rf"Average incremental accuracy +{record['avg_inc_acc']:.2f}", result.stderr)
    assert re.search(rf"Last accuracy +{record['accuracy'][-1]:.2f}", result.stderr)


def test_a_dry_run_shows_the_split_and_every_departure_and_writes_nothing(cli):
    result = cli(*TRAIN, "--tasks", 4, "--lr", 0.3, "--dry-run", "--json")
    plan = json.loads(result.stdout)
    assert plan["classes_per_task"] == [4, 2, 2, 1, 1]
    assert plan["images_per_class"] == [int(124 * 0.01 ** (label / 9)) for label in plan["class_order"]]
    assert "4 + 2 × 2 + 2 × 1 classes, 5 evaluations; the steps are uneven" in result.stderr
    assert "--tasks 4 --epochs 2 --lr 0.3" in result.stderr
    assert not os.listdir()


def test_the_bare_help_needs_no_torch_and_trains_help_shows_every_setting():
    script = "import sys; from facil_lt.cli import main\n"
    script += "main(['-h'], standalone_mode=False)\n"
    script += "assert not {'torch', 'pandas', 'matplotlib'} & set(sys.modules)\n"
    script += "main(['train', '-h'])"
    shown = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    every = [*parts.APPROACHES.built_in.values(), *parts.STAGES.built_in.values()]
    assert [
        name for name in (*options_of(Settings), *(o for p in every for o in p.options)) if flag(name) not in shown
    ] == []


def test_a_finished_run_is_shown_not_repeated_unless_forced(cli):
    first, again, forced = (cli(*TRAIN, "--json", *extra) for extra in ([], [], ["--force"]))
    assert again.stdout == first.stdout
    assert "Already finished" in again.stderr
    assert "Task 0 of 3" in forced.stderr
    assert outcome(json.loads(forced.stdout)) == outcome(json.loads(first.stdout))


@pytest.mark.parametrize(
    "given",
    [
        {"stage2": "lws", "precision": "bf16"},
        {"approach": "eeil", "memory": 30},
        {"approach": "podnet", "stage2": "gvalign", "gvalign_steps": 5},
    ],
)
def test_a_run_stopped_anywhere_equals_an_unbroken_one(tmp_path, given):
    whole, expected = trained(quick_plan(tmp_path / "whole", **given))
    broken, record = trained_with_interruptions(quick_plan(tmp_path / "broken", **given), every=5)
    assert same_state(whole.learner, broken.learner)
    assert outcome(record) == outcome(expected)
    assert (expected["resumed_from"], record["resumed_from"]) == (None, 2)


def test_a_killed_process_continues_with_the_same_result(cli, tmp_path):
    command = ["train", "--dataset", "digits", "--stage2", "lws", "--device", "cpu", "--json"]
    with subprocess.Popen([sys.executable, "-m", "facil_lt", *command], stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Task 1 of"))
        process.kill()
    resumed, fresh = (json.loads(cli(*command, *extra).stdout) for extra in ([], ["--results", "fresh"]))
    assert resumed["resumed_from"] >= 2
    assert outcome(resumed) == outcome(fresh)


def test_an_interrupted_repeat_continues_and_a_change_of_code_is_recorded(tmp_path, monkeypatch):
    plan = quick_plan(tmp_path)
    first = run_plan(plan)
    with pytest.raises(Stopped):
        run_plan(plan, StopEvery(20), force=True)
    assert plan.finished_record() == first
    monkeypatch.setattr(type(plan), "code_digest", "edited")
    second = run_plan(plan)
    [earlier] = second["earlier_attempts"]
    assert (earlier["source_digest"], earlier["last_task"]) == (first["source_digest"], second["resumed_from"] - 1)
    assert (second["source_digest"], second["accuracy"]) == ("edited", first["accuracy"])


@pytest.mark.parametrize(
    "damage",
    [lambda good: good[:2000], lambda good: b"hello", lambda good: good[:90_000] + bytes(9000) + good[99_000:]],
)
def test_a_damaged_checkpoint_or_cache_entry_is_trained_again(tmp_path, damage):
    plan = quick_plan(tmp_path)
    _, expected = trained(plan)
    for path in [*tmp_path.rglob("*.pt"), *tmp_path.rglob("*.facil-lt")]:
        path.write_bytes(damage(path.read_bytes()))
    assert outcome(trained(plan)[1]) == outcome(expected)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--tasks", 7], "need at least 11 classes"),
        (["--memory", 3], "give at least 10"),
        (["--approach", "ssil", "--tasks", 4], "every step needs at least two: give --tasks 3 or fewer"),
        (["--approach", "ewc", "--exemplars", 0, "--tasks", 6], "ewc without exemplars learns new classes only"),
        (["--approach", "dmc", "--dry-run"], "dmc needs --aux-dataset"),
        (["--device", "cuda:99"], "no such device"),
        (["--approach", "lwf", "--lr", 1e30], r"loss became nan in task 0, epoch \d"),
        (["--approach", "eeil", "--eeil-lambda", 1e38], r"loss became \w+ in task 1, epoch \d"),
    ],
)
def test_a_failure_is_one_message_and_no_record(cli, flags, cause):
    result = cli(*TRAIN, *flags)
    assert result.exit_code == 1
    assert re.search(cause, result.stderr)
    assert not list(Path().rglob("result.json"))


@pytest.mark.parametrize("full_at", ["checkpoint.pt", "result.json"])
def test_a_full_disk_leaves_no_record_and_loses_nothing(cli, monkeypatch, full_at):
    write = Path.write_bytes

    def fill_up(path, content):
        if full_at not in path.name:
            return write(path, content)
        write(path, content[:10])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_bytes", fill_up)
        result = cli(*TRAIN)
    assert result.exit_code == 1
    assert f"{full_at}: No space left on device" in result.stderr
    assert not list(Path().rglob(f"*{full_at}*"))
    later, fresh = (json.loads(cli(*TRAIN, "--json", *extra).stdout) for extra in ([], ["--results", "fresh"]))
    assert outcome(later) == outcome(fresh)


@pytest.mark.parametrize("given", [{"stage2": "gvalign"}, {"stage2": "lws", "search_tasks": 2, "epochs": 1}])
def test_test_images_never_change_what_is_learned(tmp_path, given):
    plan = quick_plan(tmp_path / "real", **given)
    real = plan.dataset
    blank = Dataset.of(real.class_names, real.train, Split(np.zeros_like(real.test.images), real.test.labels))
    other = dataclasses.replace(plan, dataset=blank, scenario=build_scenario(blank, plan.settings))
    assert same_state(trained(plan)[0].learner, trained(other)[0].learner)


@pytest.mark.parametrize(
    ("given", "phase", "expected"),
    [
        ({"stage2": "lws"}, "LWS", ["head.sigma", "head.weights.2"]),
        ({"stage2": "lws", "approach": "lwf"}, "LWS", ["head.biases.2", "head.weights.2"]),
        (
            {"stage2": "lws", "lws_fix_old_heads": False},
            "LWS",
            ["head.sigma", *(f"head.weights.{t}" for t in range(3))],
        ),
        ({"stage2": "gvalign"}, "alignment", ["head.sigma", *(f"head.weights.{t}" for t in range(3))]),
    ],
)
def test_second_stages_leave_all_else_bit_identical(tmp_path, monkeypatch, given, phase, expected):
    changed, train = {}, Trainer.train

    def watch(self, task, phase):
        before = copy.deepcopy(phase.network.state_dict())
        entry = train(self, task, phase)
        changed[phase.name] = [name for name, now in phase.network.state_dict().items() if not now.equal(before[name])]
        return entry

    monkeypatch.setattr(Trainer, "train", watch)
    quick_run(tmp_path, **given)
    assert sorted(changed[phase]) == expected
    if "approach" not in given:
        assert "head.weights.1" not in changed["stage 1"]


def test_ablation_switches(tmp_path):
    plain = quick_run(tmp_path)
    unscaled = quick_run(tmp_path, stage2="lws", lws_scaling=False)
    mixup = quick_run(tmp_path, stage2="gvalign", gvalign_align=False)
    assert set(unscaled["lws_multipliers"][-1]) == {1}
    assert unscaled["per_class_accuracy_before_stage2"][0] == plain["per_class_accuracy"][0]
    assert mixup["per_class_accuracy"] == mixup["per_class_accuracy_before_stage2"] != plain["per_class_accuracy"]


def test_a_tiny_task_skips_its_first_stage(tmp_path):
    record = quick_run(tmp_path, lt="ordered", rho=0.01, stage2="lws", skip_tiny_tasks=4)
    assert [(phase["task"], phase["name"]) for phase in record["phases"]][-3:] == [
        (1, "stage 1"),
        (1, "LWS"),
        (2, "LWS"),
    ]


@pytest.mark.parametrize("batch_size", [1, 8, 128])
def test_every_image_trains_whatever_the_batch_size(tmp_path, monkeypatch, batch_size):
    from facil_lt.training.step import Step

    sizes, step = [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda self, drawn: (sizes.append(len(drawn[0])), step(self, drawn)))
    record = quick_run(tmp_path, rho=0.001, epochs=1, batch_size=batch_size, stop_after_task=0)
    assert sum(sizes) == record["images_per_task"][0]


def test_replay_keeps_every_task_far_above_chance(tmp_path):
    record = quick_run(tmp_path, approach="finetuning", lt="conventional", tasks=3, epochs=16)
    assert min(record["task_agnostic_matrix"][-1]) > 50
