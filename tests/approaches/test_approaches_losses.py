"""Each approach's arithmetic against the authors' outputs (data/vectors.json), or against its plain formula."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import assert_matches, grown_learner, output_of, vector

from facil_lt.approaches.dgr import DistributionAwareDistillation, ReweightingObjective
from facil_lt.approaches.dmc import DoubleDistillation
from facil_lt.approaches.lwm import attention
from facil_lt.approaches.podnet import nca
from facil_lt.approaches.shared.importance import PathObjective, flatten
from facil_lt.stages.gvalign import prototypes
from facil_lt.training.feeds import Batch
from facil_lt.training.images import Images, ImageStore
from facil_lt.training.objective import cross_entropy
from facil_lt.training.task import Task

LABELS = torch.tensor([0, 1, 2, 3, 4, 4])


@pytest.fixture
def images():
    return torch.rand(6, 3, 8, 8, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def network_of(sizes, **given):
    network = grown_learner(sizes, approach="finetuning", **given).network
    # The backbone pools into float32, whatever it is given.
    network.head.register_forward_pre_hook(lambda head, inputs: inputs[0].double())
    return network


def task_of(old_counts, new_counts):
    counts = old_counts + new_counts
    store = ImageStore(np.zeros((sum(counts), 8, 8, 3), np.uint8), "", torch.device("cpu"))
    every = Images(store, np.arange(sum(counts)), np.repeat(np.arange(len(counts)), counts))
    return Task(1, every[sum(old_counts) :], every[: sum(old_counts)], every[:0], 0)


@pytest.mark.parametrize(("name", "supervised"), [("ssil", "separated_ce"), ("icarl", "ce")])
def test_reference_losses(name, supervised):
    inputs, expected = vector(f"{name}_loss")
    approach, student = grown_learner(inputs["head_sizes"], approach=name).approach, output_of(inputs["student_logits"])
    assert_matches(approach.supervised_loss(student, inputs["labels"]), expected[supervised])
    assert_matches(approach.distillation_loss(student, output_of(inputs["teacher_logits"])), expected["distillation"])


def test_bic_reference_loss():
    inputs, expected = vector("bic_loss")

    def corrected(logits, sizes):
        """Through a head that passes its features on."""
        head, tasks = grown_learner(sizes, approach="bic").network.head, len(sizes)
        for weights, biases, rows in zip(head.weights, head.biases, torch.eye(sum(sizes)).split(sizes), strict=True):
            weights.data, biases.data = rows.double(), biases.data * 0
        head.scales, head.shifts = (
            inputs[key][:tasks].repeat_interleave(torch.tensor(sizes)) for key in ("scales", "shifts")
        )
        return output_of(head(logits)[0])

    sizes = inputs["head_sizes"]
    approach = grown_learner(sizes, approach="bic").approach
    student, teacher = corrected(inputs["student_logits"], sizes), corrected(inputs["teacher_logits"], sizes[:-1])
    distillation = approach.distillation_loss(student, teacher)
    assert_matches(student.logits, expected["corrected_logits"])
    assert_matches(distillation, expected["distillation"] * expected["distillation_weight"])
    assert_matches(approach.supervised_loss(student, inputs["labels"]) + distillation, expected["total"])


def test_il2m_reference_rectification():
    inputs, expected = vector("il2m_rectification")
    learner = grown_learner([], approach="il2m")
    for size, logits, labels in zip(inputs["head_sizes"], inputs["train_logits"], inputs["train_labels"], strict=True):
        learner.approach.grow(size)
        learner.approach.record(logits, labels)
    approach = learner.approach
    scores = approach.adjust(output_of(inputs["test_logits"]))
    assert_matches(approach.initial_means, expected["initial_means"])
    assert_matches(approach.current_means[:6], expected["current_means"])
    assert_matches(approach.confidences, np.repeat(expected["confidences"], inputs["head_sizes"]))
    assert_matches(scores, expected["rectified_logits"])
    assert scores.argmax(1).tolist() == expected["predictions"]

    approach.current_means[0] = -0.1
    assert torch.equal(approach.adjust(output_of(inputs["test_logits"]))[:, 0], inputs["test_logits"][:, 0])


def test_bic_holds_out_a_tenth_and_empties_no_class():
    trained, held = grown_learner([3, 3], approach="bic").approach.split(task_of([20, 2, 1], [100, 5, 1]))
    assert np.bincount(held.labels).tolist() == [2, 1, 1, 2, 2, 1]
    assert np.bincount(trained.labels).tolist() == [18, 1, 1, 98, 3, 1]
    assert held.labels[np.isin(held.rows, trained.rows)].tolist() == [2, 5]


def test_ssil_adds_the_same_number_of_exemplars_to_every_batch():
    learner, task = grown_learner([2, 2], approach="ssil", batch_size=8), task_of([4, 2], [15, 4])
    feed = learner.approach.main_phase(task, learner.network).feed
    batches = [drawn[1] for drawn in feed.draw(0, 0)]
    assert [((labels >= 2).sum(), (labels < 2).sum()) for labels in batches] == [(8, 2), (8, 2), (3, 2)]
    assert torch.cat(batches).bincount().tolist() == [4, 2, 15, 4]
    assert feed.steps == 3


def test_closed_form_penalty_and_path_integral(images):
    network = network_of([5])
    weights = list(network.backbone.parameters())
    stiffness = torch.rand_like(flatten(weights))
    objective, anchor = PathObjective(cross_entropy, weights, stiffness), flatten(weights)
    for weight in weights:
        weight.data += 0.01 * torch.randn_like(weight)

    loss, start = objective(network, Batch(images, LABELS)), flatten(weights)
    penalty = (stiffness * (torch.cat([weight.reshape(-1) for weight in weights]) - anchor) ** 2).sum() / 2
    plain, whole = (flatten(torch.autograd.grad(value, weights, retain_graph=True)) for value in (loss, loss + penalty))
    loss.backward()
    objective.before_update()
    assert_matches(flatten(weight.grad for weight in weights), whole)

    for weight in weights:
        weight.data -= 0.1 * weight.grad
    objective.after_update()
    assert_matches(flatten(objective.contributions), -plain * (flatten(weights) - start))


def test_lwm_attention_is_grad_cam(images):
    network = network_of([5])
    output = network(images)
    gradient = torch.autograd.grad(output.logits.gather(1, LABELS[:, None]).sum(), output.maps[-1])[0]
    grad_cam = (gradient.mean((2, 3), keepdim=True) * output.maps[-1]).sum(1).relu().flatten(1)
    ours = attention(output.maps[-1], network.head.class_vectors()[LABELS])
    assert grad_cam.any()
    torch.testing.assert_close(ours, F.normalize(grad_cam), rtol=1e-5, atol=1e-6)


def test_dmc_centres_each_teacher_on_its_own_classes(images):
    old, new, student = (network_of(sizes, seed=seed).eval() for seed, sizes in enumerate([[3], [3, 2], [3, 2]]))
    first, second = old(images).logits, new(images).logits[:, 3:]
    targets = torch.cat([first - first.sum(1, keepdim=True) / 3, second - second.sum(1, keepdim=True) / 2], 1)
    expected = ((student(images).logits - targets) ** 2).mean()
    assert_matches(DoubleDistillation(old, new)(student, Batch(images, LABELS)), expected.item())


def test_nca_replaces_the_true_logit_with_the_largest():
    loss = nca(output_of(torch.tensor([[1.0, 3.0, 0.0], [2.0, 1.0, 0.0]], dtype=torch.float64)), torch.tensor([0, 0]))
    assert_matches(loss, (math.log(2 * math.e**3 + 1) - 1 + math.log(math.e**2 + math.e + 1) - 2) / 2)


def test_dgr_distillation():
    logits, teacher = torch.randn(2, 4, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    lost = torch.tensor([30.0, 40.0, 0.0], dtype=torch.float64)
    shares, emphasis = (lost + 1e-3) / 70.003, lost / 50
    evenness = torch.special.entr(shares).sum() / math.log(3)
    plain, calibrated = (
        F.cross_entropy(each / 2, (teacher / 2).softmax(1))
        for each in (logits, emphasis * logits + (1 - emphasis) * teacher)
    )
    expected = 0.7 * 4 * (evenness * plain + (1 - evenness) * calibrated)
    assert_matches(DistributionAwareDistillation(lost, 0.7, 2)(logits, teacher), expected)
    assert_matches(DistributionAwareDistillation(0 * lost, 0.7, 2)(logits, teacher), 0.7 * 4 * plain)


def test_dgr_gradients_equal_those_of_separate_backward_passes():
    features = torch.randn(6, 64, dtype=torch.float64, generator=torch.Generator().manual_seed(0)).requires_grad_()
    network, teacher = network_of([3, 2]), network_of([3], seed=1).requires_grad_(False)
    counts, head = torch.tensor([20.0, 5, 1, 50, 9], dtype=torch.float64), network.head
    distil = DistributionAwareDistillation(torch.tensor([80.0, 0, 0], dtype=torch.float64), 0.7, 2)
    logits, teacher_output = network(features).logits, teacher(features.detach())
    teacher.forward = lambda _: teacher_output
    on_labels = F.cross_entropy(logits + (counts / 85).log(), LABELS)
    on_teacher = distil(logits[:, :3], teacher_output.logits)

    def gradients(loss):
        return [
            torch.cat(torch.autograd.grad(loss, list(part), retain_graph=True)) for part in (head.weights, head.biases)
        ]

    (rows, biases), (distilled_rows, distilled_biases) = gradients(on_labels), gradients(on_teacher)
    old, new = rows.norm(dim=1).split([3, 2])
    ratio = (new.mean() / old.mean()).item()
    weights = torch.cat([old.min() / old * min(1, ratio), new.min() / new * min(1, ratio * 0.5)])
    balance = (weights[:, None] * rows).norm() / distilled_rows.norm()

    objective = ReweightingObjective(head, counts, teacher, distil, attenuation=0.5)
    objective(network, Batch(features, LABELS)).backward()
    objective.before_update()
    assert_matches(
        torch.cat([block.grad for block in head.weights]), weights[:, None] * rows + balance * distilled_rows
    )
    assert_matches(torch.cat([block.grad for block in head.biases]), weights * biases + balance * distilled_biases)
    assert_matches(features.grad, torch.autograd.grad(on_labels + on_teacher, features)[0])


def test_gvalign_keeps_raw_features_for_a_linear_head():
    features = torch.tensor([[2.0, 0.0], [4.0, 2.0], [0.0, 7.0]])
    assert prototypes(features, torch.tensor([0, 0, 1]), 2, unit_length=False).tolist() == [[3, 1], [0, 7]]
