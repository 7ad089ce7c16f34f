"""Tailor's parts, its presets, and the tuning split."""

import copy
import json

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import (
    QUICK,
    StopEvery,
    output_of,
    quick_plan,
    quick_run,
    same_state,
    tiny_vit,
    trained,
    trained_with_interruptions,
)

from facil_lt.approaches.shared.losses import cosine_distance, soft_cross_entropy
from facil_lt.approaches.tailor import Tailor
from facil_lt.approaches.tailor.feeds import BlendedFeed, GrowingFeed, TurnedFeed
from facil_lt.approaches.tailor.losses import AdjustedCrossEntropy, TurnedCrossEntropy
from facil_lt.approaches.tailor.muon import Muon, Triangle, orthogonalised
from facil_lt.config.identity import matching_preset, nearest_preset
from facil_lt.config.setup import resolve, restore
from facil_lt.core.errors import FacilError, Stopped
from facil_lt.data.transforms import Mirror, Transform, training_transform
from facil_lt.networks.network import Output
from facil_lt.networks.resnet import small_image_resnet
from facil_lt.runner.evaluator import Evaluator
from facil_lt.runner.learner import Learner
from facil_lt.sweep.expand import expand
from facil_lt.training.features import extract_features
from facil_lt.training.images import Images, ImageStore
from facil_lt.training.moments import Moments
from facil_lt.training.task import Task

CPU = torch.device("cpu")


def random_images(count, side=32):
    pixels = np.random.default_rng(0).integers(0, 256, (count, side, side, 3), np.uint8)
    return Images(ImageStore(pixels, "random", CPU), np.arange(count), np.arange(count))


@pytest.mark.parametrize("shape", [(16, 27), (32, 16), (64, 576)])
def test_orthogonalising_keeps_the_singular_vectors_and_evens_the_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(2, *shape, dtype=torch.float64)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    values = left.mT @ orthogonalised(matrices) @ right.mT
    diagonal = values.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(values, diagonal.diag_embed())
    assert diagonal.min() > 0.65 and diagonal.max() < 1.25


def test_muon_steps_as_pytorchs_does_on_the_flattened_kernel():
    torch.manual_seed(0)
    kernel = torch.randn(8, 4, 3, 3).contiguous(memory_format=torch.channels_last).requires_grad_()
    flat = kernel.detach().flatten(1).clone().requires_grad_()
    ours, theirs = Muon([kernel], Triangle(1, 1), 0.8), torch.optim.Muon([flat], 0.1, weight_decay=0, momentum=0.8)
    ours.rate.fill_(0.1)
    for gradient in torch.randn(3, *kernel.shape):
        kernel.grad, flat.grad = gradient.clone(), gradient.flatten(1).clone()
        flat.data *= 8**0.5 / flat.data.norm()
        ours.update()
        theirs.step()
    # PyTorch orthogonalises in bf16. A step moves a weight by about 0.017.
    torch.testing.assert_close(kernel.flatten(1), flat, atol=2e-3, rtol=0)


@pytest.mark.parametrize(("channels", "exact"), [(64, True), (128, False)])
def test_muon_in_bf16_steps_as_in_float32(channels, exact):
    torch.manual_seed(0)
    start, gradient = torch.randn(2, channels, 32, 3, 3)
    start *= channels**0.5 / start.norm()
    steps = []
    for bf16 in (False, True):
        kernel = start.clone()
        kernel.grad, muon = gradient, Muon([kernel], Triangle(1, 1), 0.8, bf16)
        muon.rate.fill_(0.1)
        muon.update()
        steps.append(kernel - start)
    assert torch.equal(*steps) == exact and (steps[0] - steps[1]).norm() < 0.05 * steps[0].norm()


def test_the_rate_rises_and_falls():
    assert [Triangle(2, 40)(done) for done in (0, 1, 2, 21, 40)] == pytest.approx([0, 1, 2, 1, 0])


def test_even_logits_are_best_when_labels_follow_the_class_counts():
    labels, logits = torch.tensor([0] * 7 + [1, 1, 2]), torch.zeros(1, 3, requires_grad=True)
    AdjustedCrossEntropy(labels.bincount().log(), 0.0)(output_of(logits.expand(10, 3)), labels).backward()
    torch.testing.assert_close(logits.grad, torch.zeros(1, 3))


def test_jitter_is_the_box_then_saturation_contrast_and_brightness():
    pixels, jitter = torch.tensor(random_images(200).store.pixels), training_transform("strong-jitter", Transform(32))
    choices = torch.tensor(jitter.draw(200, 32, 32, np.random.default_rng(0)), dtype=torch.float32)
    assert 0.7 <= choices[:, 5:].min() < 0.72 and 1.28 < choices[:, 5:].max() <= 1.3 and 70 < choices[:, 4].sum() < 130
    for box, ours, factors in zip(jitter.box(pixels, choices), jitter(pixels, choices), choices[:, 5:], strict=True):
        saturated = factors[0] * box + (1 - factors[0]) * box.mean(0)
        contrasted = factors[1] * saturated + (1 - factors[1]) * saturated.mean()
        torch.testing.assert_close(ours, (factors[2] * contrasted).clamp(0, 1))


@pytest.mark.parametrize(("epochs", "sides"), [(6, [20, 20, 24, 24, 32, 32]), (2, [24, 32]), (1, [32]), (0, [32, 32])])
def test_images_grow_and_batches_are_whole(epochs, sides):
    feed = GrowingFeed(random_images(11), training_transform("jitter", Transform(32)), 4, epochs)
    for epoch, side in enumerate(sides):
        batches = [feed.assemble(drawn) for drawn in feed.draw(0, epoch)]
        assert [batch.inputs.shape for batch in batches] == [(4, 3, side, side)] * 2
        assert len({label for batch in batches for label in batch.labels.tolist()}) == 8
        [resumed] = map(feed.assemble, feed.draw(0, epoch, 1))
        assert torch.equal(resumed.inputs, batches[1].inputs)


def batches_of(feed, first_step=0):
    return [feed.assemble(drawn) for drawn in feed.draw(0, 0, first_step)]


def test_a_turned_image_counts_as_its_class_in_that_turn():
    plain = GrowingFeed(random_images(32), training_transform("jitter", Transform(32)), 16, 0)
    for before, after in zip(batches_of(plain), batches_of(TurnedFeed(plain, 32, 0.375)), strict=True):
        turns = (after.labels // 32).tolist()
        assert turns == [1, 1, 2, 2, 3, 3] + [0] * 10 and torch.equal(after.labels % 32, before.labels)
        for upright, turned, count in zip(before.inputs, after.inputs, turns, strict=True):
            assert np.array_equal(turned, np.rot90(upright, count, (1, 2)))


@pytest.mark.parametrize("share", [0.3, 1.0])
def test_a_blended_label_holds_each_class_as_much_as_the_image_does(share):
    shades = np.arange(256, dtype=np.uint8)
    store = ImageStore(np.tile(shades[:, None, None, None], (1, 16, 16, 3)), "shades", CPU)
    images = Images(store, np.arange(256), np.arange(256))
    feed = BlendedFeed(GrowingFeed(images, Transform(16), 64, 0), 256, share)
    batches = batches_of(feed)
    inputs, labels = torch.cat([batch.inputs for batch in batches]), torch.cat([batch.labels for batch in batches])
    torch.testing.assert_close(inputs.mean((1, 2, 3)), labels @ torch.tensor(shades / 255).float())
    torch.testing.assert_close(labels.sum(1), torch.ones(256))
    with_square = inputs.amax((1, 2, 3)) > inputs.amin((1, 2, 3))
    assert (labels.amax(1) < 1).float().mean() == pytest.approx(share, abs=0.07)
    assert with_square.float().mean() == pytest.approx(share / 2, abs=0.07)
    assert torch.equal(batches_of(feed, 3)[0].inputs, batches[3].inputs)


def test_turns_share_their_classs_count_and_have_their_own_weights():
    torch.manual_seed(0)
    counts, logits, features = torch.tensor([7.0, 2.0]), torch.randn(5, 2), torch.randn(5, 4)
    loss, labels = TurnedCrossEntropy(AdjustedCrossEntropy(counts.log(), 0.0), 4), torch.tensor([0, 1, 2, 5, 7])
    torch.nn.init.normal_(loss.weight)
    odds = torch.cat([logits, features @ loss.weight.T], 1).exp() * torch.tensor([7, 2] * 4)
    expected = -(odds / odds.sum(1, keepdim=True))[range(5), labels].log().mean()
    torch.testing.assert_close(loss(Output(logits, logits, features, []), labels), expected)


def test_turned_and_blended_training_resumes_exactly_and_saves_no_further_weights(tmp_path):
    usual = {"approach": "tailor", "tailor_step_epochs": 2}
    harder = usual | {"tailor_turned": 0.375, "tailor_blended": 0.5}
    plain, whole = (trained(quick_plan(tmp_path / "whole", **given))[0].learner for given in (usual, harder))
    resumed, _ = trained_with_interruptions(quick_plan(tmp_path / "resumed", **harder), every=7)
    assert same_state(whole, resumed.learner) and not same_state(whole, plain)
    assert whole.state_dict().keys() == plain.state_dict().keys()


def test_the_turns_head_is_trained(tmp_path, monkeypatch):
    losses, forward = set(), TurnedCrossEntropy.forward
    monkeypatch.setattr(TurnedCrossEntropy, "forward", lambda self, *rest: losses.add(self) or forward(self, *rest))
    trained(quick_plan(tmp_path, approach="tailor", tailor_turned=0.375, stop_after_task=0))
    assert [bool(loss.weight.abs().sum(1).all()) for loss in losses] == [True]


@torch.no_grad()
def test_the_network_is_the_plain_resnet32_with_more_features():
    learner = Learner(resolve({"approach": "tailor", "precision": "fp32", "tailor_textures": False}), CPU)
    learner.grow(3)
    network, images = learner.network.eval(), torch.rand(2, 3, 32, 32)
    plain = small_image_resnet(5, "standard").eval()
    plain.load_state_dict(network.backbone.resnet.state_dict())
    usual, maps = plain((images - network.mean) / network.std)
    output = network(images)
    assert output.features.shape == (2, 1024) and sum(p.numel() for p in network.backbone.parameters()) == 466_256
    torch.testing.assert_close(output.logits, F.linear(usual, network.head.weights[0], network.head.biases[0]))
    torch.testing.assert_close(output.features[:, -128:-64], usual.sqrt())
    torch.testing.assert_close(output.features[:, 128:256], F.avg_pool2d(maps[1], 8).flatten(1).sqrt())


def test_a_step_trains_for_as_long_as_its_share_of_new_images_warrants(tmp_path):
    plan = quick_plan(tmp_path, approach="tailor", tasks=3, rho=0.01, tailor_step_epochs=4, tailor_step_scaled=False)
    assert plan.scenario.images_per_task[1:] == [135, 10, 68] and plan.training_images()[1:] == [177, 92, 160]
    assert plan.epochs_per_task == [2, 3, 0, 2]
    assert [(phase["task"], phase["epochs"]) for phase in trained(plan)[1]["phases"]] == [(0, 2), (1, 3), (3, 2)]


def test_a_step_with_few_new_classes_is_shorter_and_slower_and_distils_more(tmp_path, monkeypatch):
    phases, main_phase = [], Tailor.main_phase
    monkeypatch.setattr(Tailor, "main_phase", lambda *given: phases.append(main_phase(*given)) or phases[-1])
    plan = quick_plan(tmp_path, approach="tailor", task_sizes=[3, 5, 2], rho=1, exemplars=0, tailor_step_epochs=5)
    trained(plan)
    assert [phase.epochs for phase in phases] == plan.epochs_per_task == [2, 5, 2]
    assert [phase.optimisers[0].schedule.rate for phase in phases] == pytest.approx([0.03, 0.03, 0.012])
    logits, features = torch.randn(2, 4, 8), torch.randn(2, 4, 8)
    ours, teachers = (Output(each, each, feature, []) for each, feature in zip(logits, features, strict=True))
    expected = 2.5 * soft_cross_entropy(*logits, 2) + 1.25 * cosine_distance(*features)
    torch.testing.assert_close(phases[2].objective.distillation(ours, teachers), expected)


def test_the_network_that_trains_is_the_runs_own_without_the_further_features(tmp_path):
    experiment, _ = trained(quick_plan(tmp_path, approach="tailor", stop_after_task=0))
    approach, kept, images = experiment.learner.approach, experiment.kept, torch.rand(4, 3, 8, 8)
    trains, whole = approach.main_phase(Task(0, kept, kept[:0], kept[:0], 0), None).network, approach.network
    assert set(trains.parameters()) == set(whole.parameters())
    ours, theirs = trains.eval()(images), whole.eval()(images)
    torch.testing.assert_close((ours.logits, ours.features), (theirs.logits, theirs.features[:, -64:]))


def test_a_step_resumes_where_it_stopped(tmp_path):
    plan, starts = quick_plan(tmp_path, approach="tailor", tailor_step_epochs=3), []
    base = 2 * (plan.training_images()[0] // plan.settings.batch_size)
    with pytest.raises(Stopped):
        trained(plan, StopEvery(base + 3))
    watcher = StopEvery(1000)
    watcher.phase_started = lambda task, name, steps, done: starts.append((task, done))
    trained(plan, watcher)
    assert starts[0] == (1, 3)


def test_features_are_never_stale_after_a_trained_step(tmp_path):
    experiment, _ = trained(quick_plan(tmp_path, approach="tailor", tailor_step_epochs=3))
    learner, images = experiment.learner, experiment.kept
    fresh = extract_features(copy.deepcopy(learner.network), images, learner.approach.test_transform)
    torch.testing.assert_close(learner.features(images), fresh)


def test_untrained_steps_leave_the_backbone_and_count_every_image_and_its_mirror(tmp_path):
    given = {"approach": "tailor", "preset": "short", "lda_mirror": True, "exemplars": 2}
    base, _ = trained(quick_plan(tmp_path, stop_after_task=0, **given))
    whole, record = trained(quick_plan(tmp_path, **given))
    assert same_state(base.learner.network.backbone, whole.learner.network.backbone)
    images = Images.of_classes(whole.store, whole.plan.scenario.train, range(10))
    views = torch.stack([extract_features(whole.learner.network, images, view(8)) for view in (Transform, Mirror)], 1)
    torch.testing.assert_close(whole.learner.stage.means, Moments.of(views, images.label_tensor(), 10).means.float())
    assert record["accuracy_before_stage2"][-1] > 20, "the imprinted head alone; chance is 10"


@pytest.mark.parametrize(
    ("given", "preset"),
    [
        ({}, "full"),
        ({"preset": "SHORT", "lt": "ordered", "tasks": 10, "seed": 2}, "short"),
        ({"epochs": 256, "tailor_kernel_lr": 0.02, "tailor_blended": 0.5}, "long"),
        ({"preset": "short", "epochs": 24}, "short"),
        ({"preset": "short", "epochs": 25}, None),
        ({"preset": "long"}, "long"),
        ({"tailor_turned": 0}, None),
        ({"weight_decay": 0}, None),
        ({"lda_debias": 0.4}, None),
        ({"stage2": "none"}, None),
        ({"pretrained": True}, None),
        ({"approach": "lucir"}, None),
    ],
)
def test_a_preset_is_named_until_one_of_its_values_is_overridden(given, preset):
    assert matching_preset(resolve({"approach": "tailor"} | given)) == preset


def test_a_given_shrinkage_is_used_as_it_is():
    assert resolve({"approach": "tailor"}).values["lda_adaptive"]
    assert not resolve({"approach": "tailor", "lda_shrinkage": 0.05}).values["lda_adaptive"]


def test_sweeps_pick_by_preset_and_know_the_default_for_pretrained_own_data(tmp_path):
    assert [run["preset"] for run in expand({}, ["tailor"], ["preset=short"])] == ["short"] * 4
    assert len(expand({"dataset": str(tmp_path), "pretrained": True, "lda_debias": "0,0.1"})) == 2
    with pytest.raises(FacilError, match="tailor does not train a pretrained network"):
        expand({"dataset": str(tmp_path), "pretrained": True, "tailor_smoothing": "0,0.1"})


def test_a_preset_with_a_pretrained_backbone_is_refused():
    with pytest.raises(FacilError, match="--preset and --pretrained conflict"):
        resolve({"approach": "tailor", "preset": "short", "pretrained": True})


def test_presets_sweep_and_are_named_in_the_report(cli, tmp_path):
    swept = ["--dataset", "digits", "--approach", "tailor", "--preset", "full,short", "--rho", "0.02", "--tasks", "1"]
    planned = cli("sweep", *swept, "--dry-run")
    assert planned.exit_code == 0 and "2 runs" in planned.output
    for preset in ("full", "short"):
        assert json.loads(cli("train", "--json", *swept, "--preset", preset).stdout)["preset"] == preset
    cli("train", *swept, "--preset", "short", "--epochs", "2", "--lda-denoise", "0.1")
    cli("report")
    [table] = (tmp_path / "results/tables").glob("leaderboard-digits*.md")
    for label in ("full", "short", "short, 2 epochs, --lda-denoise 0.1"):
        assert f"Tailor+LDA ({label})" in table.read_text().replace("\\", "")


@pytest.mark.parametrize("stage", ["none", "lws", "gvalign"])
def test_the_report_takes_tailor_with_any_second_stage(cli, tmp_path, stage):
    shorter = {"gvalign_steps": 2} if stage == "gvalign" else {}
    quick_run(tmp_path / "results", approach="tailor", stage2=stage, epochs=1, preset="short", **shorter)
    assert cli("report").exit_code == 0
    [table] = (tmp_path / "results/tables").glob("leaderboard-digits*.md")
    assert "(short" in table.read_text()


@pytest.mark.parametrize("given", [{"tailor_turned": 0.3}, {"tailor_blended": 0.3}])
def test_gvaligns_mixup_is_refused_on_turned_or_blended_images(given):
    given = given | {"approach": "tailor", "stage2": "gvalign"}
    with pytest.raises(FacilError, match="give --no-gvalign-mixup"):
        resolve(given)
    assert resolve(given | {"gvalign_mixup": False}).stage2 == "gvalign"


@pytest.mark.parametrize("dataset", ["cifar100", "digits"])
def test_with_gvalign_the_presets_neither_turn_nor_blend(dataset):
    values = resolve({"dataset": dataset, "approach": "tailor", "preset": "long", "stage2": "gvalign"}).values
    assert values["tailor_turned"] == values["tailor_blended"] == 0


def test_the_last_block_alone_has_no_textures():
    assert not resolve({"approach": "tailor", "tailor_layers": False}).values["tailor_textures"]
    with pytest.raises(FacilError, match="reads the last block alone"):
        resolve({"approach": "tailor", "tailor_layers": False, "tailor_textures": True})


def test_a_changed_run_is_named_after_the_preset_of_its_length():
    like_short = {"tailor_turned": 0, "tailor_smoothing": 0.1, "tailor_kernel_lr": 0.06, "tailor_step_epochs": 16}
    assert nearest_preset(resolve({"approach": "tailor"} | like_short)) == ("full", like_short)


def test_tuning_scores_the_hold_out_and_left_out_images_and_no_test_image(tmp_path, monkeypatch):
    plan, usual = (quick_plan(tmp_path, score_on=images) for images in ("tuning", "test"))
    scenario, labels = plan.scenario, plan.dataset.train.labels
    for label, train, held, scored in zip(
        scenario.class_order, scenario.train, scenario.validation, scenario.test, strict=True
    ):
        spare = (labels == label).sum() - len(train) - len(held)
        assert set(held) <= set(scored) and not set(train) & set(scored) and set(labels[scored]) == {label}
        assert len(scored) == len(held) + min(50, spare)

    stores, score = [], Evaluator.score
    monkeypatch.setattr(Evaluator, "score", lambda self, *rest: stores.append(self.test) or score(self, *rest))
    tuned, _ = trained(plan)
    assert set(stores) == {tuned.store}
    assert plan.name != usual.name and same_state(tuned.learner, trained(usual)[0].learner)


def test_tuning_runs_never_share_a_table_or_a_cell_with_test_runs(cli, tmp_path):
    for images in ("tuning", "test"):
        quick_run(tmp_path / "results", score_on=images, epochs=1)
    cli("report")
    tables = [path.read_text() for path in (tmp_path / "results/tables").glob("leaderboard-digits*.md")]
    assert sorted("scored on tuning images" in table for table in tables) == [False, True]


def test_tuning_without_spare_images_names_the_cause(tmp_path):
    with pytest.raises(FacilError, match=r"no image of .* to score"):
        quick_plan(tmp_path, **QUICK | {"score_on": "tuning", "lt": "natural", "rho": 1, "holdout": 0})


def test_a_pretrained_vits_features_end_with_a_late_blocks_mean_patch():
    given = {"dataset": "digits", "approach": "tailor", "precision": "fp32", **tiny_vit()}
    wide, plain = (
        Learner(resolve(given | extra), torch.device("cpu")).network.backbone
        for extra in ({}, {"tailor_patches": False})
    )
    images = torch.rand(3, 3, 32, 32, generator=torch.Generator().manual_seed(0))
    [patches] = plain.model.forward_intermediates(images, [4], output_fmt="NLC", intermediates_only=True)
    expected = torch.cat([plain(images)[0], torch.nn.functional.layer_norm(patches, (64,)).mean(1)], 1)
    torch.testing.assert_close(wide(images)[0], expected)


def test_a_run_from_before_the_patches_is_read_without_them():
    values = dict(resolve({"approach": "tailor", "pretrained": True}).values)
    assert values.pop("tailor_patches") and not restore(values).values["tailor_patches"]
