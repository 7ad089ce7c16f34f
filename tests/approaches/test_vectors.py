"""Our losses, heads and schedules against the outputs of the authors' own functions (data/vectors.json)."""

import dataclasses

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_matches, grown_learner, output_of, vector

from facil_lt.approaches.podnet import spatial_distance
from facil_lt.runner.exemplars import herding
from facil_lt.stages.gvalign import GaussianFeed, MixupFeed, global_covariance
from facil_lt.stages.lws import MultiplierRate, ScaledCrossEntropy
from facil_lt.training.features import class_means
from facil_lt.training.feeds import Feed
from facil_lt.training.optimisers import Cosine


def with_head(inputs, **given):
    learner = grown_learner(inputs["head_sizes"], **given)
    head = learner.network.head
    for block, values in zip(
        head.weights, inputs.get("weights", inputs.get("proxies")).split(inputs["head_sizes"]), strict=True
    ):
        block.data = values
    head.sigma.data.fill_(inputs["sigma"])
    return learner


def student_and_teacher(learner, inputs):
    student = dataclasses.replace(learner.network(inputs["student_features"]), maps=inputs.get("student_maps", []))
    return student, output_of(features=inputs["teacher_features"], maps=inputs.get("teacher_maps", []))


def test_herding():
    inputs, expected = vector("herding")
    for label, picks in enumerate(expected["picks"]):
        rows = np.flatnonzero(inputs["labels"] == label)
        chosen = herding(inputs["features"][rows], None, min(inputs["budget"], len(rows)), None)
        assert rows[chosen].tolist() == picks


@pytest.mark.parametrize(
    "name", ["lwf_loss", "lwf_loss_peaked", "eeil_main", "eeil_finetuning", "eeil_main_first_step"]
)
def test_logit_distillation(name):
    inputs, expected = vector(name)
    approach = grown_learner(inputs["head_sizes"], approach=name.split("_")[0], as_published=True).approach
    student, teacher = output_of(inputs["student_logits"]), output_of(inputs["teacher_logits"])
    distil = approach.finetuning_distillation_loss if inputs.get("finetuning") else approach.distillation_loss
    assert_matches(distil(student, teacher), expected["distillation"])
    assert_matches(approach.supervised_loss(student, inputs["labels"]) + distil(student, teacher), expected["total"])


def test_eeil_distils_every_old_head_by_default():
    inputs, expected = vector("eeil_finetuning")
    approach = grown_learner(inputs["head_sizes"], approach="eeil").approach
    loss = approach.distillation_loss(output_of(inputs["student_logits"]), output_of(inputs["teacher_logits"]))
    assert_matches(loss, expected["distillation"])

    inputs, _ = vector("eeil_main_first_step")
    approach = grown_learner(inputs["head_sizes"], approach="eeil").approach
    assert approach.distillation_loss(output_of(inputs["student_logits"]), output_of(inputs["teacher_logits"])) > 0.1


@pytest.mark.parametrize("name", ["lucir_loss", "lucir_loss_no_old_samples"])
def test_lucir(name):
    inputs, expected = vector(name)
    learner = with_head(inputs, approach="lucir")
    student, teacher = student_and_teacher(learner, inputs)
    distillation = learner.approach.distillation_loss(student, teacher)
    assert_matches(student.similarities, expected["cosines"])
    assert_matches(student.logits, expected["logits"])
    assert_matches(distillation, expected["distillation"] * expected["distillation_weight"])
    assert_matches(learner.approach.margin_ranking(student.similarities, inputs["labels"]), expected["margin_ranking"])
    assert_matches(learner.approach.supervised_loss(student, inputs["labels"]) + distillation, expected["total"])


def test_podnet():
    inputs, expected = vector("podnet_loss")
    learner = with_head(inputs, approach="podnet")
    student, teacher = student_and_teacher(learner, inputs)
    total = learner.approach.supervised_loss(student, inputs["labels"])
    assert_matches(student.similarities, expected["similarities"])
    assert_matches(student.logits, expected["logits"])
    assert_matches(spatial_distance(student.maps, teacher.maps), expected["spatial"])
    assert_matches(total + learner.approach.distillation_loss(student, teacher), expected["total"])


def test_lws_head():
    inputs, expected = vector("lws_head")
    learner = with_head(inputs, stage2="lws")
    learner.stage.multipliers.data = inputs["multipliers"]
    loss = ScaledCrossEntropy(learner.stage.multipliers)(learner.network(inputs["features"]), inputs["labels"])
    assert_matches(learner.scores(inputs["features"]), expected["logits"])
    assert_matches(loss, expected["total"])


def test_lws_rates():
    inputs, expected = vector("lws_learning_rates")
    head = Cosine(inputs["base_rate"], inputs["epochs"])
    for name, schedule in {"head": head, "multipliers": MultiplierRate(head, 0.1)}.items():
        assert_matches([schedule(epoch + 0.5) for epoch in range(inputs["epochs"])], expected[name])


def test_gvalign_statistics():
    inputs, expected = vector("gvalign_statistics")
    prototypes = class_means(inputs["features"], inputs["labels"], 4)
    covariance = global_covariance(inputs["features"], inputs["labels"])
    root = GaussianFeed(prototypes, covariance).root
    assert_matches(prototypes, expected["prototypes"])
    assert_matches(covariance, expected["covariance"])
    assert_matches(root.T @ root, expected["covariance"])


@pytest.mark.parametrize("approach", ["lucir", "podnet"])
def test_gvalign_mixup(approach):
    inputs, expected = vector(f"gvalign_mixup_{approach}")
    learner = with_head(inputs, approach=approach, stage2="gvalign")
    student, teacher = student_and_teacher(learner, inputs)
    plain = Feed()
    plain.size = plain.batch_size = 6
    share, images = torch.tensor(inputs["alpha"], dtype=torch.float64), inputs.get("images", torch.zeros(6, 1))
    batch = MixupFeed(plain, 9, 1.0).assemble((images, inputs["labels"], share, inputs["permutation"]))

    objective = learner.approach.objective(None, lambda images: teacher[: len(images)])
    assert_matches(objective(lambda images: student, batch), expected["total"])
    if "mixed_images" in expected:
        assert_matches(batch.inputs[6:], expected["mixed_images"])


def test_nearest_class_mean():
    inputs, expected = vector("icarl_nearest_mean")
    learner = grown_learner([5])
    learner.approach.class_means = F.normalize(class_means(inputs["exemplar_features"], inputs["exemplar_labels"], 5))
    assert_matches(learner.approach.class_means, expected["class_means"])
    assert learner.nearest_mean_scores(inputs["features"]).argmax(1).tolist() == expected["predictions"]
