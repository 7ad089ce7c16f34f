"""Class statistics under one shared covariance, and the classifier that follows from them."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

ROWS_AT_ONCE = 4096
SMALLEST_VARIANCE = 1e-4
"""As a share of the mean variance. A unit that was silent on all training images must not decide a prediction."""
LARGEST_BOOST = 2.0
DRIFT_RIDGE = 0.3
"""Pull of the drift map toward the identity, in units of the features' mean variance."""


@dataclass(frozen=True)
class Moments:
    """Sums over images, in float64 on the host. They add up, so classes may arrive in any order."""

    counts: Tensor
    sums: Tensor
    products: Tensor

    @classmethod
    def of(cls, features: Tensor, labels: Tensor, classes: int) -> "Moments":
        """Features are (image, width) or (image, view, width). An image's views share its one count."""
        views = features[:, None] if features.ndim == 2 else features
        width = views.shape[2]
        sums, products = (torch.zeros(rows, width, dtype=torch.float64) for rows in (classes, width))
        for some, some_labels in zip(views.split(ROWS_AT_ONCE), labels.split(ROWS_AT_ONCE), strict=True):
            rows = some.cpu().double()
            sums.index_add_(0, some_labels, rows.mean(1))
            products += rows.flatten(0, 1).T @ rows.flatten(0, 1) / views.shape[1]
        return cls(labels.bincount(minlength=classes).double(), sums, products)

    @classmethod
    def around(cls, counts: Tensor, means: Tensor, scatter: Tensor) -> "Moments":
        sums = means * counts[:, None]
        return cls(counts, sums, scatter + means.T @ sums)

    def plus(self, other: "Moments", sign: int = 1) -> "Moments":
        return Moments(
            *(ours + sign * theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )

    def padded(self, classes: int, width: int) -> "Moments":
        """With zeros for new classes, and for features that an approach has added."""
        more, wider = classes - len(self.counts), width - len(self.products)
        sums, products = F.pad(self.sums, (0, wider, 0, more)), F.pad(self.products, (0, wider, 0, wider))
        return Moments(F.pad(self.counts, (0, more)), sums, products)

    @property
    def means(self) -> Tensor:
        return self.sums / self.counts[:, None]

    @property
    def scatter(self) -> Tensor:
        """Around each image's own class mean."""
        return self.products - self.means.T @ self.sums

    def drifted(self, before: Tensor, after: Tensor, labels: Tensor) -> "Moments":
        """These moments in a backbone's new features, judged by images that were encoded before and after it moved.

        One affine map carries the means and the scatter. A class that is among the images also moves by what the map
        misses of them.
        """
        classes, width = len(self.counts), before.shape[-1]
        paired = Moments.of(torch.cat([before, after], -1), labels, max(classes, int(labels.max()) + 1))
        centre = paired.sums.sum(0) / len(labels)
        joint = paired.products / len(labels) - centre.outer(centre)
        own, cross, moved = joint[:width, :width], joint[:width, width:], joint[width:, width:]
        ridge = (DRIFT_RIDGE * own.diagonal().mean() + 1e-12) * torch.eye(*cross.shape, dtype=torch.float64)
        matrix = torch.linalg.solve(own + ridge[:, :width], cross + ridge)

        present = paired.counts[:classes, None] > 0
        anchors = torch.where(present, paired.means[:classes], centre)
        means = anchors[:, width:] + (self.means - anchors[:, :width]) @ matrix
        unexplained = moved - matrix.T @ cross - cross.T @ matrix + matrix.T @ own @ matrix
        return Moments.around(self.counts, means, matrix.T @ self.scatter @ matrix + unexplained * self.counts.sum())


def fit_discriminant(moments: Moments, shrinkage: float, debias: float = 0.0) -> tuple[Tensor, Tensor, Tensor]:
    """The centre of the class means, the matrix that whitens features, and each whitened mean's direction.

    Sampling noise lengthens a rare class's mean, and so lowers every cosine with it. `debias` is the share of that
    noise which is left out of the length.
    """
    means, covariance = moments.means, moments.scatter / moments.counts.sum()
    centre = means.mean(0)
    variances = covariance.diagonal() + (means - centre).square().mean(0)
    deviations = variances.clamp(min=SMALLEST_VARIANCE * float(variances.mean()) + 1e-12).sqrt()
    spreads, axes = torch.linalg.eigh(covariance / deviations / deviations[:, None])
    spreads = spreads.clamp(min=0)
    shrunk = (1 - shrinkage) * spreads + shrinkage * spreads.mean().clamp(min=1e-6)
    whitening = axes / deviations[:, None] / shrunk.sqrt()
    whitened = (means - centre) @ whitening
    noise_shares = (spreads / shrunk).sum() / moments.counts / whitened.square().sum(1).clamp(min=1e-24)
    boosts = (1 - debias * noise_shares).clamp(min=LARGEST_BOOST**-2).rsqrt()
    return centre, whitening, F.normalize(whitened) * boosts[:, None]


def cosines(features: Tensor, centre: Tensor, whitening: Tensor, directions: Tensor) -> Tensor:
    return F.normalize((features - centre) @ whitening) @ directions.T
