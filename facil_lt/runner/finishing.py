"""From a trained learner to a saved model. No test image enters its probabilities or its threshold."""

import dataclasses
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.data.cache import digests_of
from facil_lt.runner.learner import Learner
from facil_lt.runner.saved_model import SavedModel
from facil_lt.training.calibration import fit_scale, images_at_once
from facil_lt.training.features import extract_features
from facil_lt.training.images import Images

CALIBRATION_IMAGES = 1000
SHARE_MARKED_UNFAMILIAR = 0.05


def _scale(learner: Learner, held_out: Images, trained_on: Images) -> float:
    """Read-outs differ in scale, so each is fitted: on held-out images, or failing those on training images."""
    if not len(held_out) and learner.stage.is_calibrated:
        return 1.0
    images = held_out if len(held_out) else trained_on
    images = images[:: -(-len(images) // CALIBRATION_IMAGES)]
    return fit_scale(learner.scores(learner.features(images)), images.label_tensor())


def left_out_cosines(features: Tensor, labels: Tensor) -> Tensor:
    """Each image's cosine with the nearest class mean, as if it were new. An image alone in its class has none."""
    unit, counts = F.normalize(features), labels.bincount()
    sums = unit.new_zeros(len(counts), unit.shape[1]).index_add_(0, labels, unit)
    own, means = F.cosine_similarity(unit, sums[labels] - unit), F.normalize(sums)
    parts = zip(*(tensor.split(images_at_once(len(counts))) for tensor in (unit, labels, own)), strict=True)
    nearest = [(some @ means.T).scatter(1, label[:, None], cosine[:, None]).amax(1) for some, label, cosine in parts]
    return torch.cat(nearest)[counts[labels] > 1]


def _threshold(learner: Learner, held_out: Images, trained_on: Images) -> float | None:
    """From images that the backbone has not trained on: it would find those too familiar."""
    if learner.refits and learner.settings.pretrained:
        distinct = trained_on[np.unique(digests_of(trained_on.store.pixels, trained_on.rows), return_index=True)[1]]
        cosines = left_out_cosines(learner.features(distinct).cpu(), torch.tensor(distinct.labels))
    elif len(held_out):
        parts = learner.features(held_out).split(images_at_once(learner.approach.classes))
        cosines = torch.cat([learner.nearest_mean_scores(part).amax(1) for part in parts]).cpu()
    else:
        return None
    # A new image of a known class is as likely to take any rank among these.
    rank = math.floor(SHARE_MARKED_UNFAMILIAR * (len(cosines) + 1))
    return float(cosines.kthvalue(rank).values) if rank else None


def save_model(folder: Path, model: SavedModel, images: Images, held_out: Images, kept: Images, refit: bool) -> None:
    """`images` are the training images that the model does not list yet, and `kept` the learner's exemplars.

    With `refit`, a model that can is learned once more from all of them, so that it depends on them alone.
    """
    learner = model.learner
    # In an order that depends on neither names nor tasks.
    order = (digests := digests_of(images.store.pixels, images.rows)).argsort(kind="stable")
    images, seen = images[order], np.column_stack([digests, images.labels])[order]
    exemplars = {}
    if model.refits:
        if refit:
            learner.refit(images)
        views = [extract_features(learner.network, images, transform) for transform in learner.refit_transforms]
        exemplars, kept = {"features": torch.stack(views, 1), "labels": torch.tensor(images.labels)}, images
    # Joint training's memory is the whole dataset.
    elif len(kept) and not learner.approach.keeps_all_images:
        exemplars = {"images": torch.tensor(kept.store.pixels[kept.rows]), "labels": torch.tensor(kept.labels)}

    last_task = images[images.labels >= learner.approach.old_classes]
    scale = _scale(learner, held_out, kept if len(kept) else last_task)
    threshold = _threshold(learner, held_out, images) if model.lists_all_seen else None
    seen = np.concatenate([model.seen, seen])
    dataclasses.replace(model, scale=scale, threshold=threshold, seen=seen).write(folder, exemplars)
