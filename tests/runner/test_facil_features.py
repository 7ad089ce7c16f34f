"""Warm-up, frozen BatchNorm, stopping early, the per-task search and TensorBoard."""

import copy
import dataclasses

import pytest
import torch
from support import outcome, quick_plan, quick_run, same_state, trained, trained_with_interruptions

from facil_lt.runner import search
from facil_lt.runner.experiment import run_plan


def test_stopping_after_a_task_gives_the_start_of_the_whole_run(tmp_path):
    whole, stopped = quick_run(tmp_path), quick_run(tmp_path, stop_after_task=1)
    assert stopped["per_class_accuracy"] == whole["per_class_accuracy"][:2]
    assert stopped["name"] != whole["name"]


def test_frozen_batchnorm_keeps_the_base_tasks_statistics(tmp_path):
    def stem(**given):
        return trained(quick_plan(tmp_path, **given))[0].learner.network.backbone.stem[0]

    base, frozen, free = stem(stop_after_task=0), stem(freeze_batchnorm=True), stem()
    assert torch.equal(frozen.norm.running_mean, base.norm.running_mean)
    assert not torch.equal(frozen.conv.weight, base.conv.weight)
    assert not torch.equal(free.norm.running_mean, base.norm.running_mean)


def test_warm_up_trains_the_new_head_alone(tmp_path, monkeypatch):
    from facil_lt.training.loop import Trainer

    changed, train = [], Trainer.train

    def watch(self, task, phase):
        before = copy.deepcopy(phase.network.state_dict())
        entry = train(self, task, phase)
        if phase.name == "warm-up":
            changed.append([name for name, now in phase.network.state_dict().items() if not now.equal(before[name])])
        return entry

    monkeypatch.setattr(Trainer, "train", watch)
    quick_run(tmp_path, approach="lwf", warmup_epochs=1)
    assert changed == [[f"head.weights.{task}", f"head.biases.{task}"] for task in (1, 2)]


def test_search_takes_the_best_rate_then_lowers_the_tradeoff_until_new_classes_are_learned(tmp_path, monkeypatch):
    # Task 0: three rates. Task 1: three rates, then three trade-offs against 80% of 0.9.
    accuracies = iter([0.5, 0.4, 0.6, 0.7, 0.9, 0.8, 0.1, 0.71, 0.73])
    monkeypatch.setattr(search, "_new_class_accuracy", lambda learner, task: next(accuracies))
    record = quick_run(tmp_path, approach="lwf", epochs=1, lr=0.1, lwf_lambda=8, search_tasks=2)
    assert record["searched"] == [{"lr": 0.01}, {"lr": 0.05, "lwf_lambda": 2.0}, None]
    assert record["resumed_from"] is None


def test_a_rate_that_diverges_loses_the_search(tmp_path):
    given = {"approach": "lwf", "lr": 1e9, "search_lr_factors": [1, 2 * 10**10], "search_tasks": 1}
    assert quick_run(tmp_path, stop_after_task=0, **given)["searched"] == [{"lr": 0.05}]


def test_a_search_with_one_candidate_equals_no_search_and_resumes(tmp_path):
    given = {"search_tasks": 3, "search_lr_factors": "1", "search_tries": 1}
    searched, _ = trained_with_interruptions(quick_plan(tmp_path / "searched", **given), every=11)
    assert same_state(searched.learner, trained(quick_plan(tmp_path / "plain"))[0].learner)


def test_tensorboard_logs_the_recorded_accuracy(tmp_path):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    plan = quick_plan(tmp_path / "logged")
    record = run_plan(dataclasses.replace(plan, workspace=dataclasses.replace(plan.workspace, tensorboard=True)))
    log = events.EventAccumulator(str(plan.folder / "tensorboard")).Reload()
    assert [event.value for event in log.Scalars("scores/accuracy")] == pytest.approx(record["accuracy"])
    assert [event.step for event in log.Scalars("loss/task 1/stage 1")] == [1, 2]
    assert outcome(record) == outcome(quick_run(tmp_path / "plain"))
