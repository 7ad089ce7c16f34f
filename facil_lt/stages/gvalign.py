import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.approaches.base import Approach
from facil_lt.core.options import Option
from facil_lt.core.seeds import derive_seed, stream
from facil_lt.core.settings import Settings
from facil_lt.data.catalog import IMAGENET_SIZED
from facil_lt.networks.heads import CosineHead
from facil_lt.stages.base import Stage
from facil_lt.training.features import class_means, extract_features
from facil_lt.training.feeds import Batch, Drawn, EncodedFeed, Feed, FeedWrapper
from facil_lt.training.objective import Objective
from facil_lt.training.optimisers import Steps
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task


class MixupFeed(FeedWrapper):
    """Eq. 1 and 2. Each batch is followed by its mixed copy, so that one forward pass covers both."""

    def __init__(self, inner: Feed, classes: int, concentration: float) -> None:
        super().__init__(inner)
        self.classes, self.concentration = classes, concentration

    def draw(self, seed: int, epoch: int, first_step: int = 0) -> Iterator[Drawn]:
        random = stream(seed, "mixup", epoch)
        shares = torch.tensor(random.beta(self.concentration, self.concentration, self.steps), dtype=torch.float32)
        sizes = [min(self.batch_size, self.size - start) for start in range(0, self.size, self.batch_size)]
        partners = torch.tensor(np.concatenate([random.permutation(size) for size in sizes]))
        for step, drawn in enumerate(self.inner.draw(seed, epoch, first_step), first_step):
            shares, partners = shares.to(drawn[0].device), partners.to(drawn[0].device)
            yield *drawn, shares[step], partners[step * self.batch_size :][: sizes[step]]

    def assemble(self, drawn: Drawn) -> Batch:
        batch, share, partners = self.inner.assemble(drawn[:-2]), drawn[-2], drawn[-1]
        classes = torch.arange(self.classes, device=partners.device)
        targets = (batch.labels[:, None] == classes).to(share.dtype)
        mixed, mixed_labels = (share * own + (1 - share) * own[partners] for own in (batch.inputs, targets))
        return dataclasses.replace(batch, inputs=torch.cat([batch.inputs, mixed]), mixed_labels=mixed_labels)


class GaussianFeed(Feed):
    """One fresh sample around each prototype a step. The paper calls such a step an epoch."""

    def __init__(self, prototypes: Tensor, covariance: Tensor) -> None:
        # Cholesky would fail on the singular covariance of a small class or of dead units.
        variances, axes = torch.linalg.eigh(covariance.cpu().double())
        self.root = ((axes * variances.clamp(min=0).sqrt()) @ axes.T).to(prototypes)
        self.prototypes, self.size, self.batch_size = prototypes, len(prototypes), len(prototypes)

    def draw(self, seed: int, epoch: int, first_step: int = 0) -> Iterator[Drawn]:
        noise = stream(seed, "noise", epoch).standard_normal(tuple(self.prototypes.shape))
        yield (torch.tensor(noise).to(self.prototypes),)

    def assemble(self, drawn: Drawn) -> Batch:
        return Batch(self.prototypes + drawn[0] @ self.root, torch.arange(self.size, device=self.root.device))


def prototypes(features: Tensor, labels: Tensor, classes: int, unit_length: bool) -> Tensor:
    if unit_length:
        return class_means(features, labels, classes)
    return F.normalize(F.one_hot(labels, classes).T.to(features.dtype), p=1) @ features


def global_covariance(features: Tensor, labels: Tensor, unit_length: bool = True) -> Tensor:
    """Eq. 5, on the largest class; on a tie, the earliest."""
    largest = features[labels == labels.bincount().argmax()]
    largest = F.normalize(largest) if unit_length else largest
    return torch.cov(largest.T, correction=min(1, len(largest) - 1))


class Gvalign(Stage):
    """GVAlign (Kalla 2024): mixup in stage 1, then aligns all heads on Gaussians that share one covariance.

    On CIFAR-100 it trains for 500 epochs a task, as in the paper.
    """

    label = "GVAlign"

    gvalign_mixup = Option(True, "Add the mixup loss to stage 1.")
    gvalign_mixup_alpha = Option(1.0, "Both parameters of mixup's Beta distribution.", above=0)
    gvalign_align = Option(True, "Align the classifiers; off leaves mixup alone (Kalla's Table 3).")
    gvalign_steps = Option(100, "Alignment steps, of one sample a class.", at_least=1)
    gvalign_lr = Option(0.1, "Rate of the alignment.", above=0)
    gvalign_milestones = Option[list[int]]([], "Alignment steps after which its rate falls.", at_least=1)

    dataset_defaults = {name: {"gvalign_milestones": [30, 60]} for name in IMAGENET_SIZED}
    needs_exemplars = True
    covariance: Tensor

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any], approach: type[Approach]) -> dict[str, Any]:
        as_in_paper: dict[str, dict[str, Any]] = {
            "cifar100": {"epochs": 500, "milestones": [250, 350, 450]},
            "imagenet-subset": {"lucir_lambda": 5.0},
        }
        return {} if given["pretrained"] else as_in_paper.get(given["dataset"], {})

    @classmethod
    def step_cost(cls, settings: Settings) -> float:
        return 2.0 if settings.values["gvalign_mixup"] else 1.0

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.register_buffer("covariance", torch.empty(0))

    def amend(self, phase: Phase, approach: Approach) -> Phase:
        if not self.gvalign_mixup:
            return phase
        if isinstance(phase.feed, EncodedFeed):
            # The images are mixed, and not the features that a frozen backbone makes of them.
            encoded = copy.copy(phase.feed)
            encoded.inner = MixupFeed(encoded.inner, approach.classes, self.gvalign_mixup_alpha)
            return dataclasses.replace(phase, feed=encoded)
        return dataclasses.replace(phase, feed=MixupFeed(phase.feed, approach.classes, self.gvalign_mixup_alpha))

    def phases(self, task: Task, approach: Approach) -> Iterator[Phase]:
        if not self.gvalign_align:
            return
        network, images = approach.network, task.images
        seed = derive_seed(task.seed, task.index, "prototypes")
        features, labels = extract_features(network, images, approach.train_transform, seed), images.label_tensor()
        # The authors normalise the features, as their cosine heads do. A linear head must see them as it will later.
        unit_length = isinstance(network.head, CosineHead)
        # Estimated on the base task, and again only if an approach has widened the features.
        if len(self.covariance) != features.shape[1]:
            self.covariance = global_covariance(features, labels, unit_length)
        feed = GaussianFeed(prototypes(features, labels, approach.classes, unit_length), self.covariance)
        rate = Steps(self.gvalign_lr, self.gvalign_milestones, self.settings.lr_factor)
        optimiser = approach.sgd(network.head.parameters(), rate)
        yield Phase("alignment", network, feed, Objective(), [optimiser], self.gvalign_steps)
