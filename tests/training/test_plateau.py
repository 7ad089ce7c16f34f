"""The plateau schedule."""

import math
import random

import pytest
import torch
import torch.nn.functional as F
from photos import write_folders
from support import outcome, quick_plan, same_state, trained, trained_with_interruptions

from facil_lt.config.setup import resolve
from facil_lt.core.errors import FacilError
from facil_lt.training.feeds import Feed
from facil_lt.training.images import Images
from facil_lt.training.plateau import Plateau
from facil_lt.training.step import Step

EARLY_END = {"schedule": "plateau", "lr_patience": 1, "lr_factor": 4, "lr_min": 0.01, "epochs": 40, "tasks": 1}


class NoImages(Feed):
    size = 0


@pytest.mark.parametrize("trial", range(10))
def test_rates_are_those_of_pytorchs_scheduler(trial):
    draw = random.Random(trial)
    patience, factor = draw.randint(1, 5), draw.choice([2, 3, 10])
    ours = Plateau(NoImages(), resolve({"schedule": "plateau", "lr_patience": patience, "lr_factor": factor}))
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=1.0)
    # PyTorch counts the epochs that it lets pass, and FACIL the one that lowers the rate too.
    theirs = torch.optim.lr_scheduler.ReduceLROnPlateau(optimiser, "min", 1 / factor, patience - 1, 0, eps=0)
    for epoch in range(40):
        loss = round(draw.random() - epoch / 100, 1)
        ours.end_epoch(None, None, loss)
        theirs.step(loss)
        assert ours.share == pytest.approx(optimiser.param_groups[0]["lr"], abs=0, rel=1e-9)


def test_a_rate_equal_to_the_least_still_trains():
    plateau = Plateau(NoImages(), resolve({"schedule": "plateau", "lr": 0.7, "lr_min": 0.007, "lr_patience": 1}))
    ended = []
    for _ in range(4):
        plateau.end_epoch(None, None, 1.0)
        ended.append(plateau.is_over)
    assert ended == [False, False, False, True]


def test_the_rate_falls_and_training_ends_early(tmp_path, monkeypatch):
    rates, call = [], Step.__call__
    monkeypatch.setattr(Step, "__call__", lambda s, d: (rates.append(float(s.phase.optimisers[0].rate)), call(s, d)))
    _, record = trained(quick_plan(tmp_path, **EARLY_END, stop_after_task=0))
    (phase,) = record["phases"]
    assert list(dict.fromkeys(rates)) == pytest.approx([0.05, 0.0125])
    assert len(rates) == phase["epochs"] * math.ceil(phase["images"] / 32) and phase["epochs"] < 40


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ({"approach": "aanets"}, "shares"),
        ({"approach": "dmc"}, "consolidation"),
        ({"search_tasks": 1, "search_lr_factors": [1]}, "rate search"),
    ],
)
def test_every_phase_that_takes_the_schedule_follows_it(tmp_path, monkeypatch, given, name):
    rates, call, end_epoch = {}, Step.__call__, Plateau.end_epoch

    def noted(step, drawn):
        rates.setdefault(step.phase.name, []).append(float(step.phase.optimisers[0].rate))
        call(step, drawn)

    monkeypatch.setattr(Step, "__call__", noted)
    monkeypatch.setattr(Plateau, "_held_out_loss", lambda *_: 1.0)
    monkeypatch.setattr(Plateau, "end_epoch", lambda *given: end_epoch(*given[:-1], 1.0))
    if name == "consolidation":
        write_folders(tmp_path / "aux", {"any": 6})
        given = given | {"aux_dataset": tmp_path / "aux"}
    trained(quick_plan(tmp_path, **given, schedule="plateau", lr_patience=1, epochs=3, tasks=1, rho=0.02))
    assert rates[name][-1] == pytest.approx(rates[name][0] / 10)


def test_a_rate_that_starts_below_the_least_trains_until_a_plateau():
    plateau = Plateau(NoImages(), resolve({"schedule": "plateau", "lr": 1e-5}))
    plateau.end_epoch(None, None, 1.0)
    assert not plateau.is_over


def test_it_watches_the_loss_on_the_hold_out(tmp_path, monkeypatch):
    losses, loss = [], Plateau._held_out_loss
    monkeypatch.setattr(Plateau, "_held_out_loss", lambda *given: losses.append(loss(*given)) or losses[-1])
    plan = quick_plan(tmp_path, schedule="plateau", epochs=3, lr_patience=1, stop_after_task=0, batch_size=7)
    experiment, _ = trained(plan)
    held = Images.of_classes(experiment.store, plan.scenario.validation, plan.scenario.classes_of(0))
    expected = F.cross_entropy(experiment.learner.scores(experiment.learner.features(held)), held.label_tensor())
    assert losses[-1] == pytest.approx(float(expected), abs=1e-4)


def test_resumed_and_cached_runs_equal_a_fresh_one(tmp_path):
    fresh, record = trained(quick_plan(tmp_path / "fresh", **EARLY_END))
    cached = trained(quick_plan(tmp_path / "fresh", **EARLY_END, stage2="lws"))[1]
    resumed, again = trained_with_interruptions(quick_plan(tmp_path / "resumed", **EARLY_END), every=23)
    assert same_state(fresh.learner, resumed.learner) and outcome(record) == outcome(again)
    assert [phase["epochs"] for phase in again["phases"]] == [phase["epochs"] for phase in record["phases"]]
    assert cached["phases"][0]["cached"] and cached["phases"][0]["epochs"] == record["phases"][0]["epochs"] < 40


@pytest.mark.parametrize("approach", ["podnet", "dgr", "lwm", "aanets", "ssil", "pathint"])
def test_watching_changes_no_weight(tmp_path, monkeypatch, approach):
    monkeypatch.setattr(Plateau, "share", 1)
    given = {"approach": approach, "epochs": 3, "tasks": 1, "rho": 0.02}
    watched, _ = trained(quick_plan(tmp_path / "watched", **given, schedule="plateau", lr_patience=1))
    plain, _ = trained(quick_plan(tmp_path / "plain", **given, schedule="steps", milestones=[]))
    assert same_state(watched.learner, plain.learner)


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"lr_patience": 3}, "has --schedule steps"),
        ({"schedule": "plateau", "epochs": 6}, "at least 7 epochs"),
        ({"schedule": "plateau", "lr_factor": 1}, "never lower"),
    ],
)
def test_refused(given, cause):
    with pytest.raises(FacilError, match=cause):
        resolve(given)
