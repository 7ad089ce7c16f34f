"""The closed-form classifier, the frozen approach, and calibration."""

import numpy as np
import pytest
import torch
from sklearn.covariance import shrunk_covariance
from support import quick_plan, same_state, trained, trained_with_interruptions

from facil_lt.config.setup import resolve
from facil_lt.core.errors import FacilError
from facil_lt.stages.lda.discriminant import cosines, denoised, fit_discriminant
from facil_lt.training.calibration import fit_scale
from facil_lt.training.images import Images
from facil_lt.training.moments import Moments


@pytest.mark.parametrize("seed", range(3))
def test_scores_equal_the_plain_formula(seed):
    random = np.random.default_rng(seed)
    labels = np.repeat(range(4), [30, 9, 2, 1])
    features = (random.normal(size=(42, 6)) + random.normal(size=(4, 6))[labels]) @ random.normal(size=(6, 6)) + 5
    means = np.stack([features[labels == label].mean(0) for label in range(4)])
    residuals, centre = features - means[labels], means.mean(0)
    deviations = np.sqrt(residuals.var(0) + means.var(0))
    precision = np.linalg.inv(shrunk_covariance(np.cov((residuals / deviations).T, bias=True), 0.2))
    x, m = (features - centre) / deviations, (means - centre) / deviations
    expected = x @ precision @ m.T / np.sqrt(np.outer(np.diag(x @ precision @ x.T), np.diag(m @ precision @ m.T)))

    moments = Moments.of(torch.tensor(features), torch.tensor(labels), 4)
    np.testing.assert_allclose(cosines(torch.tensor(features), *fit_discriminant(moments, 0.2)), expected, atol=1e-9)


@pytest.mark.parametrize("features", [torch.eye(3), torch.zeros(3, 3), torch.tensor([[1.0, 0], [2, 0], [4, 0]])])
@pytest.mark.parametrize("denoise", [0, 0.4])
def test_one_image_a_class_and_dead_units_stay_finite(features, denoise):
    scores = cosines(features.double(), *fit_discriminant(Moments.of(features, torch.arange(3), 3), 0.2, 0, denoise))
    assert scores.isfinite().all() and np.isfinite(fit_scale(scores, torch.arange(3)))


@pytest.mark.parametrize("exemplars", [0, 2])
def test_a_frozen_backbone_gives_the_classifier_of_all_images_at_once(tmp_path, exemplars):
    plan = quick_plan(tmp_path, approach="frozen", exemplars=exemplars)
    experiment, record = trained(plan)
    learner, images = experiment.learner, Images.of_classes(experiment.store, plan.scenario.train, range(10))
    features = learner.features(images)
    joint = cosines(features.double(), *fit_discriminant(Moments.of(features, images.label_tensor(), 10), 0.2))
    scores = learner.scores(features).double()
    torch.testing.assert_close(scores / scores.norm(), joint / joint.norm(), atol=1e-5, rtol=1e-3)
    assert [phase["task"] for phase in record["phases"]] == plan.trained_tasks == [0]


def test_a_moving_backbone_takes_its_statistics_again(tmp_path):
    plan = quick_plan(tmp_path, approach="finetuning", stage2="lda", exemplars=3)
    experiment, record = trained(plan)
    assert experiment.learner.stage.counts.tolist() == [3] * 7 + [len(rows) for rows in plan.scenario.train[7:]]
    assert record["accuracy"][-1] > record["accuracy_before_stage2"][-1]


def test_a_resumed_frozen_run_equals_an_unbroken_one(tmp_path):
    unbroken, _ = trained(quick_plan(tmp_path / "a", approach="frozen"))
    resumed, _ = trained_with_interruptions(quick_plan(tmp_path / "b", approach="frozen"), every=5)
    assert same_state(unbroken.learner, resumed.learner)


@pytest.mark.parametrize("factor", [0.02, 1, 50])
def test_calibration_recovers_the_scale_of_true_logits(factor):
    torch.manual_seed(0)
    logits = 2 * torch.randn(4000, 5)
    labels = torch.distributions.Categorical(logits=logits).sample()
    assert fit_scale(logits * factor - 3, labels) * factor == pytest.approx(1, abs=0.06)


def test_a_few_images_without_a_mistake_do_not_give_certainty():
    scores = torch.eye(4).repeat(2, 1)
    assert 0.85 < (scores * fit_scale(scores, scores.argmax(1))).softmax(1)[0, 0] < 0.95


def clusters(counts, width, seed=0):
    torch.manual_seed(seed)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    centres = torch.randn(len(counts), width, dtype=torch.float64)
    return centres[labels] + torch.randn(len(labels), width, dtype=torch.float64), labels


def test_views_count_as_one_image():
    views, labels = clusters([5, 3], 8)
    both, apart = (
        Moments.of(views.view(8, 2, 4), labels, 2),
        Moments.of(views.view(16, 4), labels.repeat_interleave(2), 2),
    )
    assert both.counts.tolist() == [5, 3]
    torch.testing.assert_close((both.means, 2 * both.scatter), (apart.means, apart.scatter))


def test_debiasing_evens_out_the_own_class_cosine_of_rare_and_common_classes():
    features, labels = clusters([1200] * 20, 100)
    rank = torch.arange(len(labels)) % 1200
    train, test = rank < torch.where(labels < 10, 1000, 2), rank >= 1000
    moments = Moments.of(features[train], labels[train], 20)

    def rare_over_common(debias):
        own = cosines(features[test], *fit_discriminant(moments, 0.2, debias)).gather(1, labels[test, None])
        return own[labels[test] >= 10].mean() / own[labels[test] < 10].mean()

    assert rare_over_common(0) < 0.85 and rare_over_common(1) == pytest.approx(1, abs=0.04)


@pytest.mark.parametrize(("classes", "width"), [(5, 12), (12, 5)])
def test_denoising_is_the_posterior_mean_under_the_other_classes_prior(classes, width):
    torch.manual_seed(0)
    means, noise, identity = torch.randn(classes, width).double(), torch.rand(classes).double(), torch.eye(width)
    for own, ours in enumerate(denoised(means, noise, 0.4)):
        others = means[torch.arange(classes) != own]
        prior = 0.4 * others.T @ others / classes + 0.6 * means.square().mean() * identity.double()
        torch.testing.assert_close(ours, prior @ torch.linalg.solve(prior + noise[own] * identity.double(), means[own]))


def test_denoising_finds_more_of_the_rare_classes_when_classes_differ_in_few_directions():
    torch.manual_seed(0)
    labels, centres = torch.arange(40).repeat_interleave(150), torch.randn(40, 8) @ torch.randn(8, 200) / 8
    features, rank = (centres[labels] + torch.randn(6000, 200)).double(), torch.arange(6000) % 150
    train, test = rank < torch.where(labels < 30, 100, 3), (rank >= 100) & (labels >= 30)
    moments = Moments.of(features[train], labels[train], 40)
    plain, filtered = (
        (cosines(features[test], *fit_discriminant(moments, 0.2, 0, share)).argmax(1) == labels[test]).double().mean()
        for share in (0, 0.4)
    )
    assert filtered > 2 * plain


def test_a_tiny_shrinkage_survives_a_scatter_that_was_stored_as_float32():
    features, labels = clusters([4, 4], 50)
    exact = Moments.of(features, labels, 2)
    stored = Moments.around(exact.counts, exact.means, exact.scatter.float().double())
    assert torch.equal(cosines(features, *fit_discriminant(stored, 1e-12)).argmax(1), labels)


def test_negative_variances_count_as_none():
    counts, means = torch.tensor([5.0, 5.0]).double(), torch.tensor([[1.0, 1], [-1, -1]]).double()
    scatter = torch.tensor([[10.0, 30], [30, 10]]).double()
    whitening = fit_discriminant(Moments.around(counts, means, scatter), 0.2)[1]
    # The covariance has variances of 4 and -2 along the diagonals, so 2 is left in every cell.
    torch.testing.assert_close((whitening @ whitening.T).inverse(), torch.tensor([[2, 1.6], [1.6, 2]]).double())


def test_asking_for_one_correction_turns_the_other_off_and_both_are_refused():
    def corrections(**given):
        values = resolve({"approach": "tailor"} | given).values
        return values["lda_debias"], values["lda_denoise"]

    assert corrections() == (0, 0.4) and corrections(lda_debias=0.4) == (0.4, 0)
    assert corrections(pretrained=True, lda_denoise=0.2) == (0, 0.2)
    with pytest.raises(FacilError, match="give one of them"):
        corrections(lda_debias=0.1, lda_denoise=0.1)


@pytest.mark.parametrize("wider", [0, 2])
@pytest.mark.parametrize("first_class_seen", [0, 2])
def test_statistics_follow_an_affine_drift(monkeypatch, wider, first_class_seen):
    """Classes 0 and 1 are old. From class 2 on, the drift is seen on new images alone."""
    monkeypatch.setattr("facil_lt.training.moments.DRIFT_RIDGE", 0)
    before, labels = clusters([60, 9, 30], 5)
    after, old = before @ torch.randn(5, 5 + wider, dtype=torch.float64) + 3, labels < 2
    seen = (labels >= first_class_seen) & (torch.arange(99) % 3 == 0)
    carried = Moments.of(before[old], labels[old], 2).drifted(before[seen], after[seen], labels[seen])
    exact = Moments.of(after[old], labels[old], 2)
    torch.testing.assert_close((carried.means, carried.scatter), (exact.means, exact.scatter))


def test_carried_statistics_keep_counting_every_image_of_a_widening_backbone(tmp_path):
    plan = quick_plan(tmp_path, approach="der", stage2="lda", lda_drift="carry", exemplars=3, der_classifier_epochs=1)
    experiment, record = trained(plan)
    assert experiment.learner.stage.counts.tolist() == [len(rows) for rows in plan.scenario.train]
    assert record["accuracy"][-1] > record["accuracy_before_stage2"][-1]


def test_adaptive_shrinkage_is_the_features_share_of_features_and_images(tmp_path):
    given = {"approach": "frozen", "stop_after_task": 0}
    plan = quick_plan(tmp_path, lda_adaptive=True, **given)
    share = 64 / (64 + plan.scenario.images_per_task[0])
    fixed = quick_plan(tmp_path, lda_shrinkage=share, **given)
    assert share > 0.2 and torch.equal(*(trained(each)[0].learner.stage.whitening for each in (plan, fixed)))


def test_scores_are_held_a_few_images_at_a_time_and_give_the_same_record(tmp_path, monkeypatch):
    given = {"approach": "frozen", "exemplars": 3}
    _, whole = trained(quick_plan(tmp_path / "a", **given))
    monkeypatch.setattr("facil_lt.training.calibration.SCORES_AT_ONCE", 300)
    sizes = []
    monkeypatch.setattr("facil_lt.stages.lda.cosines", lambda *a: sizes.append((s := cosines(*a)).numel()) or s)
    _, parts = trained(quick_plan(tmp_path / "b", **given))
    assert max(sizes) <= 300
    for name in ("per_class_accuracy", "task_aware_matrix", "ncm_accuracy", "confusions", "accuracy_before_stage2"):
        assert parts[name] == whole[name]
