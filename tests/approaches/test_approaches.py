"""What must hold for every approach in the registry."""

import copy
import functools

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from support import offline, outcome, quick_plan, same_state, trained, trained_with_interruptions

from facil_lt.config import parts
from facil_lt.core.errors import FacilError
from facil_lt.data.transforms import Transform
from facil_lt.runner.experiment import discard_progress
from facil_lt.runner.learner import Learner
from facil_lt.training.images import Images

APPROACHES = parts.APPROACHES.built_in
TOY = [40, 20, 9, 5, 2, 1]
COLOURS = [(220, 30, 30), (30, 220, 30), (30, 30, 220), (220, 220, 30), (30, 220, 220), (220, 30, 220)]
SMALL = {"rho": 0.02, "exemplars": 6}
SHORTER = {"bic_steps": 8, "der_classifier_epochs": 3, "der_views": 2, "tailor_step_epochs": 3}
LOSS_WEIGHTS = {
    "aanets": ["lucir_lambda", "lucir_ranking_weight", "aanets_lr"],
    "bic": ["bic_lambda"],
    "der": ["der_auxiliary_weight"],
    "dgr": ["dgr_lambda", "dgr_gamma"],
    "dualprompt": ["dualprompt_pull"],
    "eeil": ["eeil_lambda"],
    "ewc": ["ewc_lambda"],
    "foster": ["foster_lambda", "foster_beta1", "foster_beta2"],
    "icarl": ["icarl_lambda"],
    "l2p": ["l2p_pull"],
    "lucir": ["lucir_lambda", "lucir_ranking_weight"],
    "lwf": ["lwf_lambda"],
    "lwm": ["lwm_beta", "lwm_gamma"],
    "mas": ["mas_lambda"],
    "pathint": ["pathint_lambda"],
    "podnet": ["podnet_flat_weight", "podnet_spatial_weight"],
    "rwalk": ["rwalk_lambda"],
    "ssil": ["ssil_lambda"],
    "tailor": ["tailor_logit_weight", "tailor_feature_weight"],
    "wa": ["wa_lambda"],
}
PROMPTS = ("coda", "dualprompt", "l2p")
READ_OUTS = ("air", "fecam", "ranpac", "simplecil")
FOR_A_VIT = PROMPTS + READ_OUTS
every_approach = pytest.mark.parametrize("name", APPROACHES)


def save_images(folder, images):
    folder.mkdir(parents=True)
    for number, pixels in enumerate(images):
        Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(folder / f"{number}.png")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Holds `toy`, auxiliary images, and the base tasks that these tests share."""
    folder, random = tmp_path_factory.mktemp("approaches"), np.random.default_rng(0)
    for split, counts in (("train", TOY), ("test", [2] * 6)):
        for label, (count, colour) in enumerate(zip(counts, COLOURS, strict=True)):
            save_images(folder / "toy" / split / f"colour{label}", random.normal(colour, 10, (count, 16, 16, 3)))
    # Blends of two digits: like the data, yet of no class.
    pairs = load_digits().images[random.integers(0, 1000, (2, 768))]
    save_images(folder / "blends" / "blend", pairs.mean(0) * 16)
    save_images(folder / "noise" / "noise", random.uniform(0, 255, (8, 16, 16, 3)))
    return folder


def plan_for(folder, name, results=None, aux="noise", **given):
    options = APPROACHES[name].options
    extra = {key: value for key, value in (SHORTER | {"aux_dataset": folder / aux}).items() if key in options}
    weights = {"weights": given["weights"]} if "weights" in given else {}
    given = SMALL | extra | given | offline(name) | weights | APPROACHES[name].cls.fixed
    if name in FOR_A_VIT and "stage2" not in given:
        given["exemplars"] = 0
    return quick_plan(results or folder / "results", approach=name, **given)


NEED_TWO_NEW_CLASSES = ("dmc", "ssil", *PROMPTS)


def toy_plan(folder, name, **given):
    protocol = {"lt": "ordered", "rho": 1, "base_classes": 3, "tasks": 2, "epochs": 1, "holdout": 0}
    if name in NEED_TWO_NEW_CLASSES:
        protocol["base_classes"] = 2
    network = {"network": "resnet8", "image_size": 32, "batch_size": 16, "lr": 0.01, "exemplars": 2}
    return plan_for(folder, name, dataset=folder / "toy", **protocol | network | given)


def finished(plan):
    """Trains afresh, but for the shared base task."""
    experiment, record = trained(plan)
    discard_progress(plan.folder)
    return experiment, record


@pytest.fixture(scope="module")
def run(folder):
    return functools.cache(lambda name, **given: finished(plan_for(folder, name, **given)))


def features_of_test_images(experiment, learner):
    rows = experiment.plan.scenario.test
    return learner.features(Images.of_classes(experiment.evaluator.test, rows, range(len(rows))))


@functools.cache
def vit_that_knows_digits(folder):
    """Prompts need features worth steering."""
    train = quick_plan(folder).dataset.train
    images, labels = 2 * Transform(32)(torch.tensor(train.images[:]), None) - 1, torch.tensor(train.labels)
    torch.manual_seed(0)
    model = pytest.importorskip("timm").create_model("test_vit", img_size=32, num_classes=10)
    optimiser = torch.optim.Adam(model.parameters(), 1e-3)
    for rows in torch.randint(len(labels), (150, 32)):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
        optimiser.step()
    torch.save(model.state_dict(), folder / "vit.pt")
    return folder / "vit.pt"


@every_approach
def test_learns_new_classes_and_keeps_old_ones(folder, run, name):
    longer = {key: APPROACHES[name].options[key].default for key in SHORTER if key in APPROACHES[name].options}
    longer |= (
        {"lr": 0.01, "epochs": 3, "augment": "none", "weights": vit_that_knows_digits(folder)}
        if name in PROMPTS
        else {"epochs": 8}
    )
    _, record = run(name, tasks=1, base_classes=5, rho=0.3, exemplars=20, aux="blends", **longer)
    # Chance is 10. Either task alone could bring the whole to 50 at most.
    assert record["accuracy"][-1] > 50
    assert min(record["task_agnostic_matrix"][-1]) > 25


@every_approach
def test_resumes_exactly(folder, tmp_path, run, name):
    experiment, record = run(name)
    # Prime, so that stops fall inside epochs as well as between them.
    resumed, resumed_record = trained_with_interruptions(plan_for(folder, name, results=tmp_path), every=11)
    # These train nothing after the base task, whose progress lies in the shared cache.
    assert resumed_record["resumed_from"] is not None or name in ("frozen", *READ_OUTS)
    assert same_state(experiment.learner, resumed.learner)
    assert outcome(record) == outcome(resumed_record)


@every_approach
def test_restores_from_its_state(run, name):
    experiment, record = run(name)
    learner, restored = experiment.learner, Learner(experiment.plan.settings, torch.device("cpu"))
    restored.restore(record["classes_per_task"], learner.state_dict())
    assert torch.equal(*(each.scores(features_of_test_images(experiment, each)) for each in (learner, restored)))


@pytest.mark.parametrize(("name", "weight"), [(name, weight) for name, own in LOSS_WEIGHTS.items() for weight in own])
def test_every_loss_term_has_a_gradient(run, name, weight):
    assert not same_state(run(name)[0].learner.network, run(name, **{weight: 0})[0].learner.network)


@every_approach
def test_no_loss_weight_is_left_untested(name):
    part = APPROACHES[name]
    weights = {key for key, option in part.options.items() if option.help.startswith(("Weight of", "Factor on"))}
    assert weights | {part.cls.tradeoff} - {""} <= set(LOSS_WEIGHTS.get(name, []))


@every_approach
@pytest.mark.parametrize(("stage", "size"), [("lws", 64), ("gvalign", 32)])
def test_second_stage_decides_the_scores_on_tiny_classes(folder, monkeypatch, name, stage, size):
    """`toy` ends with a task of one image."""
    before, second_stage = [], Learner.second_stage

    def watched(learner, task, train):
        before[:] = copy.deepcopy([learner.network.head.state_dict(), list(learner.stage.parameters())])
        second_stage(learner, task, train)

    monkeypatch.setattr(Learner, "second_stage", watched)
    steps = {"gvalign_steps": 5} if stage == "gvalign" else {"lws_lr": 0.01}
    experiment, record = finished(toy_plan(folder, name, stage2=stage, image_size=size, **steps))
    assert record["images_per_class"] == TOY and record["images_per_task"][-1] == (
        3 if name in NEED_TWO_NEW_CLASSES else 1
    )

    learner = experiment.learner
    features = features_of_test_images(experiment, learner)
    scores = learner.scores(features)
    learner.network.head.load_state_dict(before[0])
    for parameter, earlier in zip(learner.stage.parameters(), before[1], strict=True):
        parameter.data = earlier.data
    assert scores.isfinite().all()
    assert not torch.allclose(scores, learner.scores(features))


@every_approach
def test_runs_without_exemplars_or_is_refused(run, name):
    if APPROACHES[name].cls.needs_exemplars:
        with pytest.raises(FacilError, match=f"{name} needs images of old classes"):
            run(name, exemplars=0)
    else:
        assert run(name, exemplars=0)[1]["exemplars_stored"] == [0, 0, 0]


@pytest.mark.parametrize("name", ["ewc", "mas", "pathint", "rwalk", "lwf", "lwm"])
def test_regulariser_forgets_less_than_finetuning(run, name):
    def forgetting(name, **given):
        records = (run(name, exemplars=0, epochs=6, lt="conventional", seed=seed, **given)[1] for seed in (0, 1, 2))
        return np.mean([record["task_aware_forgetting"][-1] for record in records])

    # So short a path gives little importance: at the default weight, the CPU's rounding decides who wins.
    stronger = {f"{name}_lambda": 10} if name in ("pathint", "rwalk") else {}
    assert forgetting(name, **stronger) < forgetting("finetuning")


@pytest.mark.parametrize(
    "names",
    [
        [
            "finetuning",
            "bic",
            "der",
            "dmc",
            "eeil",
            "ewc",
            "foster",
            "freezing",
            "icarl",
            "il2m",
            "lwf",
            "lwm",
            "mas",
            "ssil",
            "wa",
        ],
        ["lucir", "aanets"],
        ["pathint", "rwalk"],
    ],
    ids=lambda names: names[0],
)
def test_base_task_is_trained_once(run, names):
    cached = [run(name)[1]["phases"][0]["cached"] for name in names]
    assert cached.count(False) <= 1


def test_bic_with_one_exemplar_a_class(folder):
    experiment, record = finished(toy_plan(folder, "bic", memory=6, exemplars=0))
    head = experiment.learner.network.head
    assert record["exemplars_stored"][-1] == 6
    assert head.scales.isfinite().all() and head.shifts.isfinite().all()
    assert (head.scales[:3] == 1).all() and (head.scales[3:] != 1).all()
    with pytest.raises(FacilError, match="give at least 6"):
        toy_plan(folder, "bic", memory=3, exemplars=0)


@pytest.mark.parametrize("name", ["der", "dmc", "foster", "lwm", "rwalk"])
def test_runs_on_a_library_backbone(folder, name):
    """The approaches that copy a backbone, or look inside it."""
    pytest.importorskip("timm")
    given = {"network": "timm/test_resnet", "image_size": 64, "stop_after_task": 1}
    experiment, _ = finished(toy_plan(folder, name, **given))
    assert experiment.learner.scores(features_of_test_images(experiment, experiment.learner)).isfinite().all()


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("aanets", {"network": "torchvision/shufflenet_v2_x0_5"}, "built-in ResNet"),
        ("tailor", {"network": "torchvision/resnet18"}, "or --pretrained"),
        ("lwm", {"network": "resnet18"}, "last map of several pixels"),
        ("dmc", {"aux_dataset": ""}, "needs --aux-dataset"),
        ("dmc", {"freeze_batchnorm": True}, "--no-dmc-from-scratch"),
        ("podnet", {"podnet_finetune_epochs": 2, "exemplars": 0}, "needs images of old classes"),
    ],
)
def test_what_a_method_cannot_do_is_refused_before_training(folder, name, given, message):
    with pytest.raises(FacilError, match=message):
        Learner(toy_plan(folder, name, **given).settings, torch.device("cpu"))


@pytest.mark.parametrize(
    ("name", "given"),
    [
        ("podnet", {"podnet_nca": True}),
        ("podnet", {"podnet_finetune_epochs": 1}),
        ("dmc", {"dmc_from_scratch": False}),
        ("ewc", {"ewc_labels": "true"}),
        ("rwalk", {"rwalk_labels": "sampled"}),
        ("freezing", {"freezing_after": 1}),
    ],
)
def test_switch_changes_the_training(run, name, given):
    assert not same_state(run(name)[0].learner.network, run(name, **given)[0].learner.network)


@pytest.mark.parametrize("name", ["freezing", "der", "aanets"])
def test_frozen_parts_stay_as_the_base_task_left_them(run, name):
    base, last = (run(name, **given)[0].learner.network for given in ({"stop_after_task": 0}, {}))
    if name == "freezing":
        assert same_state(base.backbone, last.backbone)
    elif name == "der":
        assert same_state(base.frozen().backbone, last.backbone.retired[0])
    else:
        kernels = [[w for w in each.parameters() if w.ndim == 4] for each in (base.backbone, last.backbone.stable)]
        assert all(torch.equal(*pair) for pair in zip(*kernels, strict=True))
        assert (last.backbone.stable_shares != 0.5).all()


@pytest.mark.parametrize("name", ["der", "aanets"])
def test_folded_copy_of_a_grown_backbone_is_equal(run, name):
    network = copy.deepcopy(run(name)[0].learner.network).eval()
    images = torch.rand(4, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(network.frozen()(images).logits, network(images).logits, rtol=1e-4, atol=1e-4)


def test_foster_compresses_with_the_chosen_optimiser(run):
    given = {"epochs": 6, "tasks": 1, "base_classes": 5, "rho": 0.3, "exemplars": 20, "optimizer": "adam", "lr": 0.002}
    assert min(run("foster", **given)[1]["task_agnostic_matrix"][-1]) > 40


def test_wa_leaves_new_and_old_weights_equally_long(run):
    old, new = run("wa")[0].learner.network.head.class_vectors().norm(dim=1).split([7, 3])
    torch.testing.assert_close(old.mean(), new.mean())


def test_icarl_predicts_the_nearest_mean(run):
    record = run("icarl")[1]
    assert record["accuracy"] == record["ncm_accuracy"]


def test_il2m_takes_its_statistics_after_lws(run):
    experiment = run("il2m", stage2="lws", augment="none", stop_after_task=0, exemplars=200)[0]
    learner, images = experiment.learner, experiment.kept
    scaled = learner.stage.adjust(learner.network(learner.features(images)))
    expected = torch.stack([scaled[images.labels == label, label].mean() for label in range(4)])
    torch.testing.assert_close(learner.approach.initial_means, expected)
