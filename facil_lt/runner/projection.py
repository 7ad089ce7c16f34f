"""A plane through one task's features and classifiers, for Kalla 2024's Figure 4."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

MOST_POINTS = 300


def project(features: Tensor, labels: np.ndarray, before: Tensor, after: Tensor) -> dict[str, Any]:
    """Unit features and class vectors on the features' two principal axes.

    Features and classifiers are each centred on their own mean; the two sets of classifiers share one centre.
    """
    features, before, after = (F.normalize(vectors.detach().cpu().double()) for vectors in (features, before, after))
    features = features - features.mean(0)
    axes = torch.linalg.eigh(features.T @ features).eigenvectors[:, [-1, -2]]
    centre = torch.cat([before, after]).mean(0)
    shown = np.linspace(0, len(labels) - 1, min(MOST_POINTS, len(labels))).astype(int)
    points = {"features": features[shown], "classifiers_before": before - centre, "classifiers_after": after - centre}  # type: ignore[index]
    return {
        "classes": np.unique(labels).tolist(),
        "labels": labels[shown].tolist(),
        **{name: (vectors @ axes).numpy().round(3).tolist() for name, vectors in points.items()},
    }
