"""A plug-in trains as its author would expect, and is known by all of its code."""

import textwrap
from pathlib import Path

import pytest
import timm
import torch
from photos import write_split
from safetensors.torch import save_file
from support import QUICK, StopEvery, outcome, quick_plan, quick_run, same_state, trained, trained_with_interruptions

import facil_lt
from facil_lt.config.setup import resolve
from facil_lt.core.errors import FacilError, Stopped
from facil_lt.core.workspace import Workspace
from facil_lt.runner.learner import Learner
from facil_lt.runner.plan import make_plan
from facil_lt.training.observer import Observer

EXAMPLES = Path(__file__).parents[2] / "examples"
IMPORTS = "import dataclasses, sys, torch\nfrom facil_lt import *\nfrom facil_lt.approaches.lucir import Lucir\n"


@pytest.fixture
def plug_in(tmp_path):
    def write(source, name="mine.py"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(IMPORTS + textwrap.dedent(source))
        return str(tmp_path / name)

    return write


@pytest.mark.parametrize(
    "load",
    [
        "sys.path.insert(0, {folder!r}); import far_helper",
        "sys.path.insert(0, {folder!r}); far_helper = __import__('far_helper')",
        "import importlib.util as u; s = u.spec_from_file_location('h', {folder!r} + '/far_helper.py'); "
        "far_helper = u.module_from_spec(s); s.loader.exec_module(far_helper)",
    ],
)
def test_a_helper_in_another_folder_counts_but_its_comments_do_not(tmp_path, plug_in, monkeypatch, load):
    monkeypatch.syspath_prepend(tmp_path)
    helper = "def loss(output, labels): return {} * torch.nn.functional.cross_entropy(output.logits, labels)"
    source = f"""
        {load.format(folder=str(tmp_path / "lib"))}
        class Mine(Approach):
            def objective(self, task, teacher):
                return Objective(lambda output, labels: far_helper.loss(output, labels))
        """
    plug_in(helper.format(1), "lib/far_helper.py")
    method = plug_in(source, "method/mine.py")
    first = quick_run(tmp_path, approach=method)

    plug_in("# A comment.\n" + helper.format(1), "lib/far_helper.py")
    plug_in("\n        # Another.\n" + source, "method/mine.py")
    assert quick_run(tmp_path, approach=method) == first
    assert quick_run(tmp_path, approach=method, exemplars=5)["phases"][0]["cached"]

    plug_in(helper.format(0.1), "lib/far_helper.py")
    edited = quick_run(tmp_path, approach=method)
    assert edited["accuracy"][0] != first["accuracy"][0]
    assert outcome(edited) == outcome(quick_run(tmp_path / "fresh", approach=method))


@pytest.mark.parametrize("parent", ["Approach", "Lucir"])
def test_added_weights_train_and_frozen_ones_do_not(tmp_path, plug_in, parent):
    method = plug_in(f"""
        class Mine({parent}):
            def grow(self, new_classes):
                super().grow(new_classes)
                self.extra = torch.nn.Linear(self.network.backbone.width, self.classes)
                self.network.backbone.stem.requires_grad_(False)
            def supervised_loss(self, output, labels):
                return torch.nn.functional.cross_entropy(output.logits + self.extra(output.features), labels)
        """)
    plan = quick_plan(tmp_path, approach=method, stage2="lws")
    after, before = trained(plan)[0].learner.approach, Learner(plan.settings, plan.device)
    for size in plan.scenario.classes_per_task:
        before.grow(size)
    assert not torch.equal(after.extra.weight, before.approach.extra.weight)
    assert torch.equal(after.network.backbone.stem[0].conv.weight, before.network.backbone.stem[0].conv.weight)


@pytest.mark.parametrize(("main", "rows"), [("", 64), (", main=False", 32)])
def test_a_phase_is_mixed_by_its_role_and_not_its_title(tmp_path, plug_in, main, rows):
    method = plug_in(f"""
        class Watch(Objective):
            def label_loss(self, output, batch):
                assert len(output.logits) == {rows} * len(batch.labels) // 32
                raise FacilError("checked")
        class Mine(Approach):
            def phases(self, task, teacher):
                optimisers = self.optimisers(self.trainable())
                yield Phase("my training", self.network, self.feed(task.images), Watch(), optimisers, 1{main})
        """)
    with pytest.raises(FacilError, match="checked"):
        quick_run(tmp_path, approach=method, stage2="gvalign")


def test_batches_carry_each_images_row(tmp_path):
    experiment, _ = trained(quick_plan(tmp_path, epochs=1, stop_after_task=0))
    images = experiment.kept
    feed = facil_lt.ImageFeed(images, experiment.learner.approach.test_transform, 16)
    for batch in map(feed.assemble, feed.draw(0, 0)):
        assert torch.equal(
            (255 * batch.inputs).round().byte().permute(0, 2, 3, 1), torch.tensor(images.store.pixels[batch.indices])
        )


@pytest.mark.parametrize("dataset", ["cifar100", "imagenet-subset", "digits"])
@pytest.mark.parametrize(
    ("setting", "parent"), [("approach", "lucir"), ("approach", "tailor"), ("stage2", "lws"), ("stage2", "gvalign")]
)
def test_a_subclass_that_changes_nothing_has_its_parents_settings(plug_in, dataset, setting, parent):
    package = "approaches" if setting == "approach" else "stages"
    method = plug_in(f"from facil_lt.{package}.{parent} import {parent.title()} as P\nclass Mine(P): pass")
    given = {"dataset": dataset, "lt": "ordered", "stage2": "lws"}
    ours, theirs = (resolve(given | {setting: name}).values for name in (method, parent))
    assert {name for name in ours if ours[name] != theirs.get(name)} == {setting, f"{setting}_source"}


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ("defaults = {'epoch': 3}", "no setting 'epoch'. Did you mean 'epochs'"),
        ("defaults = {'lr': -1}", "--lr"),
        ("defaults = {'augment': 'sideways'}", "--augment"),
        ("fixed = {'exemplar': 0}", "mine's fixed"),
        ("defaults = {'stage2': 'nothing'}", "Unknown second stage"),
    ],
)
def test_faulty_defaults_are_refused(plug_in, declared, cause):
    with pytest.raises(FacilError, match=cause):
        resolve({"approach": plug_in(f"class Mine(Approach): {declared}")})


WRAPPED = """
    class Wrapped:
        def __init__(self, weights, schedule):
            self.parameters, self.schedule, self.rate = list(weights), schedule, torch.zeros(())
            self.inner = torch.optim.AdamW(self.parameters)
        def update(self):
            self.inner.param_groups[0]["lr"] = float(self.rate) / 20
            self.inner.step()
    class Mine(Approach):
        def main_phase(self, task, teacher):
            wrapped = Wrapped(self.trainable(), self.schedule())
            return dataclasses.replace(super().main_phase(task, teacher), optimisers=[wrapped])
    """


def test_a_wrapped_pytorch_optimiser_resumes_exactly(tmp_path, plug_in):
    whole, _ = trained(quick_plan(tmp_path / "a", approach=plug_in(WRAPPED)))
    broken, _ = trained_with_interruptions(quick_plan(tmp_path / "b", approach=plug_in(WRAPPED)), 5)
    assert same_state(whole.learner, broken.learner)


@pytest.mark.parametrize("state", ["getattr(self, 'state', 0) + 1", "getattr(self, 'state', torch.ones(())) + 1"])
def test_state_that_cannot_be_saved_restarts_its_phase(tmp_path, plug_in, state):
    method = plug_in(f"""
        class Mine(Approach):
            def supervised_loss(self, output, labels):
                self.state = {state}
                return super().supervised_loss(output, labels) / self.state
        """)
    given = {"approach": method, "tasks": 1}
    whole, _ = trained(quick_plan(tmp_path / "a", **given))
    plan, said = quick_plan(tmp_path / "b", **given), []
    stopper = StopEvery(2 * -(-plan.scenario.images_per_task[0] // 32) + 3)
    stopper.message = said.append
    with pytest.raises(Stopped):
        trained(plan, stopper)
    assert "Task 1, stage 1: its state cannot be saved" in said[-1]
    assert same_state(whole.learner, trained(plan)[0].learner)


def test_the_example_second_stage(tmp_path, cli):
    stage, flags = EXAMPLES / "retrained_head.py", ["--dataset", "digits", "--epochs", 3, "--approach", "lwf"]
    assert "3 runs" in cli("sweep", *flags, "--stage2", f"none,{stage}", "--retrain-epochs", "2,4", "--dry-run").output
    record = facil_lt.run(dataset="digits", epochs=3, approach="lwf", stage2=stage, rho=0.05, results=tmp_path)
    assert record["method"]["stage2"] == "cRT"
    assert sum(record["accuracy"]) > sum(record["accuracy_before_stage2"])
    with pytest.raises(FacilError, match="Name its file with --stage2"):
        facil_lt.Predictor(tmp_path / "runs" / record["name"])
    assert (
        facil_lt.Predictor(tmp_path / "runs" / record["name"], stage2=str(stage)).class_names == record["class_names"]
    )


def test_the_example_lora_trains_its_adapters_alone(tmp_path):
    torch.manual_seed(0)
    weights = timm.create_model("test_vit").state_dict()
    save_file(weights, tmp_path / "vit.safetensors")
    given = {"dataset": write_split(tmp_path / "photos"), "approach": EXAMPLES / "lora.py", "precision": "fp32"}
    given |= {"network": "timm/test_vit", "weights": tmp_path / "vit.safetensors", "image_size": 160, "tasks": 1}
    given |= {"epochs": 6, "batch_size": 8, "lr": 0.002}
    experiment, record = trained(make_plan(given, Workspace(tmp_path / "a", device="cpu")), Observer())
    state = experiment.learner.network.backbone.model.state_dict()
    adapters = {name for name in state if ".up." in name or ".down." in name}
    assert all(state[name].abs().max() > 0 for name in adapters)
    assert all(torch.equal(state[name], weights[name.replace(".layer.", ".")]) for name in state.keys() - adapters)
    assert record["accuracy"][-1] >= 75
    resumed, _ = trained_with_interruptions(make_plan(given, Workspace(tmp_path / "b", device="cpu")), 10)
    assert same_state(experiment.learner, resumed.learner)


def test_a_record_counts_parameters_bytes_and_confusions(tmp_path):
    record = facil_lt.run(**QUICK, approach="finetuning", results=tmp_path)
    assert [b - a for a, b in zip(record["parameters"], record["parameters"][1:], strict=False)] == [3 * 65] * 2
    assert record["stored_bytes"][-1] == record["exemplars_stored"][-1] * 8 * 8 * 3 + 10 * 64 * 4
    wrong = [sum(count for true, _, count in record["confusions"] if true == label) for label in range(10)]
    assert [100 - 2 * count for count in wrong] == record["per_class_accuracy"][-1]


def test_a_weight_that_was_frozen_stays_so_on_resuming(tmp_path, plug_in):
    method = plug_in("""
        class Mine(Approach):
            def consolidate(self, task):
                self.network.backbone.stem.requires_grad_(False)
        """)
    whole, _ = trained(quick_plan(tmp_path / "a", approach=method))
    broken, _ = trained_with_interruptions(quick_plan(tmp_path / "b", approach=method), 10)
    assert same_state(whole.learner, broken.learner)


def test_a_setting_that_a_loss_reads_is_never_served_another_values_phase(tmp_path, plug_in):
    stage = plug_in("""
        class Mine(Stage):
            heat = Option(1.0, "")
            def loss(self, output, labels):
                return torch.nn.functional.cross_entropy(output.logits / self.heat, labels)
            def phases(self, task, approach):
                optimisers = approach.optimisers(approach.network.head.parameters())
                yield Phase("own", approach.network, approach.feed(task.images), Objective(self.loss), optimisers, 1)
        """)
    given = {"stage2": stage, "tasks": 1, "epochs": 1}
    quick_run(tmp_path, **given)
    assert outcome(quick_run(tmp_path, **given, heat=9)) == outcome(quick_run(tmp_path / "fresh", **given, heat=9))


@pytest.mark.parametrize(
    "use",
    [
        "Scaled.factor = self.factor",
        "FACTORS['loss'] = self.factor",
        "self.network.backbone.stem[0].conv.weight.register_hook(lambda gradient, by=self.factor: by * gradient)",
    ],
)
def test_a_setting_that_acts_through_a_class_a_global_or_a_hook_gets_its_own_phase(tmp_path, plug_in, use):
    method = plug_in(f"""
        FACTORS = {{'loss': 1.0}}
        class Scaled(Objective):
            factor = 1.0
            def forward(self, network, batch):
                return self.factor * FACTORS['loss'] * super().forward(network, batch)
        class Mine(Approach):
            factor = Option(1.0, "")
            def objective(self, task, teacher):
                {use}
                return Scaled()
        """)
    given = {"approach": method, "epochs": 1, "stop_after_task": 0}
    changes = ({}, {"factor": 0.1}, {"factor": 0.1, "exemplars": 5})
    assert [quick_run(tmp_path, **given, **each)["phases"][0]["cached"] for each in changes] == [False, False, True]


def test_numpys_and_pythons_draws_follow_the_seed_and_resume(tmp_path, plug_in):
    method = plug_in("""
        import random, numpy
        class Mine(Approach):
            def supervised_loss(self, output, labels):
                return numpy.random.beta(1, 1) * random.random() * super().supervised_loss(output, labels)
        """)
    whole, _ = trained(quick_plan(tmp_path / "a", approach=method, tasks=1))
    broken, _ = trained_with_interruptions(quick_plan(tmp_path / "b", approach=method, tasks=1), 5)
    assert same_state(whole.learner, broken.learner)


@pytest.mark.parametrize(
    ("declared", "given", "expected"),
    [
        ("defaults = {'epochs': 32}", {}, ([16, 24], 6)),
        ("defaults = {'epochs': 32}", {"epochs": 32}, ([16, 24], 6)),
        ("fixed = {'epochs': 32}", {}, ([16, 24], 6)),
        ("defaults = {'epochs': 32, 'milestones': [9], 'lws_epochs': 7}", {"pretrained": True}, ([9], 7)),
        ("defaults = {'epochs': 32, 'milestones': [9]}", {"epochs": 16}, ([8, 12], 3)),
    ],
)
def test_a_schedule_follows_a_methods_own_epochs_unless_it_is_declared_too(plug_in, declared, given, expected):
    values = resolve({"approach": plug_in(f"class Mine(Approach): {declared}"), "stage2": "lws"} | given).values
    assert (values["milestones"], values["lws_epochs"]) == expected


@pytest.mark.parametrize(
    ("declared", "cause"),
    [
        ("lr = Option(0.003, '')", "--lr, which facil-lt has already"),
        ("alpha = Option(1.0, '')", "mine and after both declare --alpha"),
        ("defaults = {'task_sizes': [40, 30, 30]}", "base_classes and tasks to match"),
    ],
)
def test_a_declaration_that_another_would_override_is_refused(plug_in, declared, cause):
    stage = plug_in("class After(Stage): alpha = Option(9.0, '')", "after.py")
    with pytest.raises(FacilError, match=cause):
        resolve({"approach": plug_in(f"class Mine(Approach): {declared}"), "stage2": stage})


def test_a_stage_can_ask_for_a_pretrained_backbone(plug_in):
    assert resolve({"stage2": plug_in("class Mine(Stage): defaults = {'pretrained': True}")}).pretrained


def test_an_optimiser_that_shares_its_groups_with_an_inner_one_resumes_exactly(tmp_path, plug_in):
    outer = """
    class Outer(torch.optim.Optimizer):
        def __init__(self, weights):
            super().__init__(weights, {})
            self.base = torch.optim.AdamW(self.param_groups)
            self.param_groups = self.base.param_groups
        def step(self):
            self.base.step()
    """
    given = {"approach": plug_in(outer + WRAPPED.replace("torch.optim.AdamW", "Outer")), "tasks": 1}
    whole, _ = trained(quick_plan(tmp_path / "a", **given))
    broken, _ = trained_with_interruptions(quick_plan(tmp_path / "b", **given), 5)
    assert same_state(whole.learner, broken.learner)
