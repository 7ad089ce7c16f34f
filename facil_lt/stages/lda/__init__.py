import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facil_lt.approaches.base import Approach
from facil_lt.core.errors import FacilError
from facil_lt.core.options import Option, options_of
from facil_lt.core.settings import Settings
from facil_lt.data.transforms import Mirror, Transform
from facil_lt.networks.network import Output
from facil_lt.stages.base import Stage
from facil_lt.stages.lda.discriminant import cosines, fit_discriminant
from facil_lt.training.calibration import fit_scale, images_at_once
from facil_lt.training.features import extract_features
from facil_lt.training.fingerprint import Fingerprint
from facil_lt.training.images import Images
from facil_lt.training.moments import Moments
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task

FOLDS, CALIBRATION_IMAGES_PER_CLASS = 3, 12
CORRECTIONS = ("lda_debias", "lda_denoise")


def _rows_by_class(images: Images) -> list[np.ndarray]:
    return [np.flatnonzero(images.labels == label) for label in np.unique(images.labels)]


class Lda(Stage):
    """Closed form: the nearest class mean, by cosine, after whitening by one shrunk covariance (Hayes 2020).

    While the backbone stays as it is, the statistics cover every image so far. Once it has moved they are stale, and
    are either taken again from the new images and the exemplars, or carried over to the new features.
    """

    label = "LDA"

    lda_shrinkage = Option(0.2, "Weight of the identity in the shared covariance.", above=0, at_most=1)
    lda_adaptive = Option(False, "With few images, raise the shrinkage to features / (features + images).")
    lda_mirror = Option(False, "Take the statistics from mirrored training images too.")
    lda_debias = Option(0.0, "Share of a mean's sampling noise to discount; favours rare classes.", at_least=0, below=1)
    lda_denoise = Option(0.0, "Weight of the other classes in filtering a rare class's mean.", at_least=0, below=1)
    lda_drift = Option("retake", "What becomes of old statistics when the backbone moves.", choices=("retake", "carry"))

    replaces_head = True
    is_calibrated = True

    counts: Tensor
    means: Tensor
    scatter: Tensor
    backbone_digest: Tensor
    centre: Tensor
    whitening: Tensor
    directions: Tensor

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any], approach: type[Approach]) -> dict[str, Any]:
        """A shrinkage or a debiasing that the user chose is used as it is."""
        usual = approach.defaults.get("lda_shrinkage", options_of(cls)["lda_shrinkage"].default)
        defaults: dict[str, Any] = {} if given.get("lda_shrinkage", usual) == usual else {"lda_adaptive": False}
        for one, other in itertools.permutations(CORRECTIONS):
            if given.get(one):
                defaults[other] = 0.0
        return defaults

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        if all(settings.values[name] for name in CORRECTIONS):
            raise FacilError("--lda-debias and --lda-denoise correct the same noise: give one of them.")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        for name in ("counts", "means", "scatter", "backbone_digest", "centre", "whitening", "directions"):
            self.register_buffer(name, torch.empty(0))
        self._before: Tensor | None = None

    def prepare(self, task: Task, approach: Approach) -> None:
        if task.index and self.lda_drift == "carry":
            self._before = self._views(task.images, approach)

    def phases(self, task: Task, approach: Approach) -> Iterator[Phase]:
        views, labels = self._views(task.images, approach), torch.tensor(task.images.labels)
        key = Fingerprint(list(approach.network.backbone.state_dict().values())).key
        digest = torch.tensor(list(bytes.fromhex(key)), dtype=torch.uint8, device=views.device)
        moved = self.backbone_digest.tolist() != digest.tolist()
        before, self._before = self._before, None

        if not task.index or (moved and before is None and len(task.old)):
            moments = Moments.of(views, labels, approach.classes)
        else:
            old = Moments.around(*(tensor.cpu().double() for tensor in (self.counts, self.means, self.scatter)))
            if moved and before is not None:
                old = old.drifted(before, views, labels)
            new = Moments.of(views[: len(task.new)], labels[: len(task.new)], approach.classes)
            moments = new.plus(old.padded(approach.classes, views.shape[2]))
        random = task.random("calibration")
        self._fit(moments, views, labels, [random.permutation(rows) for rows in _rows_by_class(task.images)])
        self.backbone_digest = digest
        return iter(())

    def refit(self, images: Images, approach: Approach) -> None:
        """From all images at once. Their order picks those that calibrate, whatever the classes' order."""
        views, labels = self._views(images, approach), torch.tensor(images.labels)
        self._fit(Moments.of(views, labels, approach.classes), views, labels, sorted(_rows_by_class(images), key=min))

    def _fit(self, moments: Moments, views: Tensor, labels: Tensor, by_class: list[np.ndarray]) -> None:
        centre, whitening, directions = self._classifier(moments)
        directions = directions * self._scale(moments, views, labels, by_class)
        self.counts, self.means, self.scatter, self.centre, self.whitening, self.directions = (
            tensor.to(views)
            for tensor in (moments.counts, moments.means, moments.scatter, centre, whitening, directions)
        )

    def transforms(self, approach: Approach) -> list[Transform]:
        return [approach.test_transform, *([Mirror(**vars(approach.test_transform))] if self.lda_mirror else [])]

    def _views(self, images: Images, approach: Approach) -> Tensor:
        """Features by image and view, the plain view first."""
        return torch.stack([extract_features(approach.network, images, each) for each in self.transforms(approach)], 1)

    def _classifier(self, moments: Moments) -> tuple[Tensor, Tensor, Tensor]:
        width = len(moments.products)
        least = width / (width + float(moments.counts.sum())) if self.lda_adaptive else 0
        return fit_discriminant(moments, max(self.lda_shrinkage, least), self.lda_debias, self.lda_denoise)

    def _scale(self, moments: Moments, views: Tensor, labels: Tensor, by_class: list[np.ndarray]) -> float:
        """What makes the cosines log-probabilities, judged on images that are left out of the statistics in turn."""
        spare = [rows[:CALIBRATION_IMAGES_PER_CLASS] for rows in by_class if len(rows) > 1]
        most = images_at_once(len(moments.counts))
        if not spare:
            return fit_scale(cosines(views[:most, 0].cpu().double(), *self._classifier(moments)), labels[:most])
        spare = spare[:: -(-sum(map(len, spare)) // most)]
        folds = [np.concatenate([rows[fold::FOLDS] for rows in spare]) for fold in range(FOLDS)]
        scores = []
        for rows in folds:
            without = moments.plus(Moments.of(views[rows], labels[rows], len(moments.counts)), sign=-1)
            scores.append(cosines(views[rows, 0].cpu().double(), *self._classifier(without)))
        return fit_scale(torch.cat(scores), labels[np.concatenate(folds)])

    def adjust(self, output: Output) -> Tensor:
        return cosines(output.features, self.centre, self.whitening, self.directions)
