"""Turning scores of any scale into probabilities."""

import math

import torch
from torch import Tensor

LOG_SCALE_RANGE = 6.0
SCORES_AT_ONCE = 2**24


def images_at_once(classes: int) -> int:
    """How many images' scores may be held together, so that memory does not grow with the square of the classes."""
    return max(1, SCORES_AT_ONCE // classes)


def fit_scale(scores: Tensor, labels: Tensor) -> float:
    """The factor on the scores with the lowest class-balanced log loss: temperature scaling (Guo 2017).

    Targets are softened by one image's worth (Platt 1999), or scores without a mistake would be scaled without end.
    """
    # Slow to import, and predicting never needs it.
    from scipy.optimize import minimize_scalar

    scores, labels = scores.cpu().double(), labels.cpu()
    scores = scores - scores.mean(1, keepdim=True)
    if not (spread := float(scores.abs().mean())) > 0:
        return 1.0
    weights = 1 / labels.bincount()[labels].double()
    weights /= weights.sum()
    doubt = 1 / (1 / float(weights.square().sum()) + 2)
    target = (1 - doubt) * scores.gather(1, labels[:, None])[:, 0]

    def loss(log_scale: float) -> float:
        scale = math.exp(log_scale) / spread
        return float(weights @ (torch.logsumexp(scale * scores, 1) - scale * target))

    return math.exp(minimize_scalar(loss, bounds=(-LOG_SCALE_RANGE, LOG_SCALE_RANGE), method="bounded").x) / spread
