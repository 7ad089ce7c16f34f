"""The classifier that follows from class means and one shared covariance."""

import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.training.moments import Moments

SMALLEST_VARIANCE = 1e-4
"""As a share of the mean variance. A unit that was silent on all training images must not decide a prediction."""
LEAST_SHRINKAGE = 1e-10
"""Any less is lost in rounding."""
LARGEST_BOOST = 2.0


def fit_discriminant(
    moments: Moments, shrinkage: float, debias: float = 0.0, denoise: float = 0.0
) -> tuple[Tensor, Tensor, Tensor]:
    """The centre of the class means, the matrix that whitens features, and each whitened mean's direction.

    Sampling noise lengthens a rare class's mean, and so lowers every cosine with it. `debias` is the share of that
    noise which is left out of the length. With `denoise`, the noise is filtered out instead.
    """
    means, covariance = moments.means, moments.scatter / moments.counts.sum()
    centre = means.mean(0)
    variances = covariance.diagonal() + (means - centre).square().mean(0)
    deviations = variances.clamp(min=SMALLEST_VARIANCE * float(variances.mean()) + 1e-12).sqrt()
    whitening, variance = _whitening(covariance / deviations / deviations[:, None], shrinkage)
    whitening = whitening / deviations[:, None]
    whitened, noise = (means - centre) @ whitening, variance / moments.counts
    if denoise:
        whitened, boosts = denoised(whitened, noise / len(centre), denoise), (1 + 1 / moments.counts).sqrt()
    else:
        boosts = (1 - debias * noise / whitened.square().sum(1).clamp(min=1e-24)).clamp(min=LARGEST_BOOST**-2).rsqrt()
    return centre, whitening, F.normalize(whitened) * boosts[:, None]


def _whitening(covariance: Tensor, shrinkage: float) -> tuple[Tensor, Tensor]:
    """The matrix, and the total variance that is left after it."""
    identity = torch.eye(len(covariance), dtype=covariance.dtype)

    def ridge() -> Tensor:
        return max(shrinkage, LEAST_SHRINKAGE) * covariance.diagonal().mean().clamp(min=1e-6) * identity

    # Taking images out of carried statistics can leave negative variances. Only then is the slow way needed.
    if torch.linalg.cholesky_ex((1 - shrinkage) * covariance + ridge() / 2).info:
        spreads, axes = torch.linalg.eigh(covariance)
        covariance = axes * spreads.clamp(min=0) @ axes.T
    factor = torch.linalg.cholesky((1 - shrinkage) * covariance + ridge(), upper=True)
    whitening = torch.linalg.solve_triangular(factor, identity, upper=True)
    return whitening, (covariance @ whitening * whitening).sum().clamp(min=0)


def denoised(means: Tensor, noise: Tensor, share: float) -> Tensor:
    """The likeliest true means, given each one's `noise` variance a feature (a Wiener filter).

    A class is expected to differ from the centre as the other classes do, for `share` of its variance, and in any
    direction for the rest. Its own mean is left out of that prior, or its noise would vouch for itself.
    """
    _, values, axes = torch.linalg.svd(means, full_matrices=False)
    along, weight, noise = means @ axes.T, share / len(means), noise[:, None]
    solved = along / (weight * values.square() + (1 - share) * means.square().mean() + noise + 1e-24)
    without_own = solved / (1 - weight * (along * solved).sum(1, keepdim=True))
    return (along - noise * without_own) @ axes


def cosines(features: Tensor, centre: Tensor, whitening: Tensor, directions: Tensor) -> Tensor:
    return F.normalize((features - centre) @ whitening) @ directions.T
