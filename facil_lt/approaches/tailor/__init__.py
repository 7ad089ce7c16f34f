from collections.abc import Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facil_lt.approaches.base import unused_lr_factor
from facil_lt.approaches.frozen import Frozen
from facil_lt.approaches.shared.losses import cosine_distance, soft_cross_entropy
from facil_lt.approaches.tailor.feeds import TURNS, BlendedFeed, GrowingFeed, TurnedFeed
from facil_lt.approaches.tailor.layered import LayeredBackbone, TrailingHead
from facil_lt.approaches.tailor.losses import AdjustedCrossEntropy, TurnedCrossEntropy
from facil_lt.approaches.tailor.muon import Muon, Triangle
from facil_lt.approaches.tailor.patches import VITS, WithPatches
from facil_lt.approaches.tailor.textured import TexturedBackbone
from facil_lt.core.errors import FacilError
from facil_lt.core.options import Option, options_of
from facil_lt.core.settings import Settings
from facil_lt.networks.catalog import NETWORKS, is_from_library
from facil_lt.networks.heads import CosineHead, LinearHead
from facil_lt.networks.network import Network, Output, build_backbone
from facil_lt.networks.resnet import ResNet
from facil_lt.training.features import extract_features
from facil_lt.training.feeds import Feed
from facil_lt.training.objective import Objective, SupervisedLoss
from facil_lt.training.optimisers import Sgd
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task, TaskSize

INITIAL_BRANCH_GAIN, MUON_MOMENTUM, TEMPERATURE = 0.2, 0.8, 2.0
FROM_SCRATCH: dict[str, Any] = {
    "augment": "strong-jitter",
    "lr": 0.2,
    "batch_size": 64,
    "tailor_smoothing": 0.0,
    "tailor_turned": 0.375,
    "tailor_textures": True,
    "tailor_step_epochs": 64,
    "tailor_step_scaled": True,
    "tailor_step_lr_factor": 1.0,
    "tailor_logit_weight": 1.0,
    "tailor_feature_weight": 0.5,
    "lda_mirror": True,
    "lda_debias": 0.0,
    "lda_denoise": 0.4,
}


def _novelty(settings: Settings, new_classes: int, classes: int) -> float:
    """1 when at least half of the classes are new. A backbone that knows more classes has more to lose."""
    return min(1, 2 * new_classes / classes) if settings.values["tailor_step_scaled"] else 1


def _plain(network: Network) -> Network:
    """The same weights without the further features, which training never reads."""
    head = LinearHead(network.head.width)
    head.weights, head.biases = network.head.weights, network.head.biases  # type: ignore[assignment]
    return network.around(getattr(network.backbone, "resnet", network.backbone), head)


class Tailor(Frozen):
    """Recommended: a short, class-balanced training, read out in closed form from many depths.

    A step trains on, against a teacher, for longer the more of it is new. A pretrained backbone stays frozen.
    """

    label = "Tailor"
    colour = "#7B68C8"

    preset = Option("full", "short trains no step; long is the most accurate.", choices=("full", "short", "long"))
    tailor_layers = Option(True, "Take features from many depths, and not from the last block alone.")
    tailor_textures = Option(False, "Read those depths by centre, surround and covariance.")
    tailor_patches = Option(False, "Add a ViT's mean patch to its features. On for a pretrained one.")
    tailor_kernel_lr = Option(0.06, "Muon's peak rate, for the convolutions; --lr is for the rest.", above=0)
    tailor_smoothing = Option(0.1, "Label smoothing.", at_least=0, below=1)
    tailor_grow_images = Option(True, "Train the base task on smaller images first, which is faster.")
    tailor_turned = Option(0.0, "Share of images that are turned, and count as further classes.", at_least=0, below=1)
    tailor_blended = Option(0.0, "Share of images that are blended with another.", at_least=0, at_most=1)
    tailor_step_epochs = Option(16, "Times a step's share of new images, this gives its epochs.", at_least=0)
    tailor_step_scaled = Option(False, "Train a step less, and distil more, the fewer of the classes are new.")
    tailor_least_share = Option(0.2, "A step with a smaller share of new images is not trained.", at_least=0, at_most=1)
    tailor_step_lr_factor = Option(0.3, "A step's rates, as a share of the base task's.", above=0)
    tailor_logit_weight = Option(4.0, "Weight of the logit distillation.", at_least=0)
    tailor_feature_weight = Option(2.0, "Weight of the feature distillation.", at_least=0)

    defaults = {"stage2": "lda", "lda_adaptive": True, "lda_debias": 0.4, "lda_drift": "carry"}
    presets = {
        "full": FROM_SCRATCH | {"epochs": 64, "tailor_kernel_lr": 0.03},
        "short": FROM_SCRATCH
        | {"epochs": 24, "augment": "jitter", "tailor_smoothing": 0.1, "tailor_turned": 0.0, "tailor_step_epochs": 0},
        "long": FROM_SCRATCH | {"epochs": 256, "tailor_kernel_lr": 0.02, "tailor_blended": 0.5},
    }
    fixed = {**Frozen.fixed, "milestones": [], "schedule": "steps", "optimizer": "sgd"}

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        if given["pretrained"]:
            usual = super().defaults_for(given)
            is_vit = VITS.match(given.get("network") or {**cls.defaults, **usual}["network"])
            return usual | ({"tailor_patches": True, "lda_debias": 0.8} if is_vit else {})
        defaults: dict[str, Any] = {} if given.get("tailor_layers", True) else {"tailor_textures": False}
        if given["dataset"] == "digits":
            # A mirrored or turned digit is another shape.
            defaults |= {"augment": "shift", "lda_mirror": False, "tailor_turned": 0.0, "epochs": 16, "batch_size": 32}
        return defaults | ({"tailor_turned": 0.0, "tailor_blended": 0.0} if given["stage2"] == "gvalign" else {})

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        if is_from_library(settings.network) and not settings.pretrained:
            own = ", ".join(NETWORKS)
            raise FacilError(f"{settings.approach} trains only {own}. Give one of them, or --pretrained.")
        values = settings.values
        if values["tailor_patches"] and not VITS.match(settings.network):
            raise FacilError(f"--tailor-patches needs one of timm's usual ViTs, which {settings.network} is not.")
        if values.get("gvalign_mixup") and (values["tailor_turned"] or values["tailor_blended"]):
            raise FacilError("GVAlign cannot mix images that tailor has turned or blended: give --no-gvalign-mixup.")

    @classmethod
    def unused_settings(cls, settings: Settings) -> dict[str, str]:
        unused = super().unused_settings(settings)
        if unused:
            unused |= dict.fromkeys(options_of(Tailor).keys() - {"tailor_patches"}, unused["lr"])
        else:
            unused["tailor_patches"] = "the network is not --pretrained"
            if not settings.values["tailor_layers"]:
                unused["tailor_textures"] = "--no-tailor-layers reads the last block alone"
        return unused | unused_lr_factor(settings)

    @classmethod
    def first_stage_epochs(cls, settings: Settings, size: TaskSize) -> int:
        if settings.pretrained or not size.index:
            return super().first_stage_epochs(settings, size)
        share, values = size.new_images / size.images, settings.values
        epochs = values["tailor_step_epochs"] * share * _novelty(settings, size.new_classes, size.classes)
        return round(epochs) if share >= values["tailor_least_share"] else 0

    @classmethod
    def restores_accidents(cls, settings: Settings) -> bool:
        return False

    def build(self) -> Network:
        if self.settings.pretrained:
            backbone = build_backbone(self.settings)
            backbone = WithPatches(backbone) if self.tailor_patches else backbone
            return Network(backbone, CosineHead(backbone.width), self.settings)
        resnet = build_backbone(self.settings)
        assert isinstance(resnet, ResNet)
        for block in resnet.blocks():
            nn.init.constant_(block.second.norm.weight, INITIAL_BRANCH_GAIN)
        layered = TexturedBackbone if self.tailor_textures else LayeredBackbone
        backbone = layered(resnet) if self.tailor_layers else resnet
        return Network(backbone, TrailingHead(resnet.width, backbone.width), self.settings)

    def phases(self, task: Task, teacher: Network | None) -> Iterator[Phase]:
        if self.settings.pretrained:
            yield from super().phases(task, teacher)
            return
        if teacher is not None:
            self._imprint(task)
        if self._epochs(task):
            yield self.main_phase(task, teacher)

    def _epochs(self, task: Task) -> int:
        return self.first_stage_epochs(self.settings, self.size_of(task))

    @torch.no_grad()
    def _imprint(self, task: Task) -> None:
        """New class weights point from the mean feature to their class's (Qi 2018), as long as the old ones are."""
        head, labels = self.network.head, task.images.label_tensor()
        assert isinstance(head, LinearHead)
        features = extract_features(self.network, task.images, self.test_transform)
        centre, old = features.mean(0), slice(self.old_classes)
        means = torch.stack([features[labels == label].mean(0) for label in range(self.old_classes, self.classes)])
        weights = F.normalize((means - centre)[:, -head.width :]) * head.class_vectors()[old].norm(dim=1).mean()
        head.biases[-1].copy_(head(centre[None])[0][0, old].mean() - weights @ centre[-head.width :])
        head.weights[-1].copy_(weights)

    def main_phase(self, task: Task, teacher: Network | None) -> Phase:
        settings, epochs = self.settings, self._epochs(task)
        novelty = _novelty(settings, self.classes_per_task[-1], self.classes)
        factor = self.tailor_step_lr_factor * novelty if task.index else 1
        objective = self.objective(task, teacher and _plain(teacher))
        of_loss = objective.supervised.parameters() if isinstance(objective.supervised, nn.Module) else ()
        trained = [*self.trainable(), *of_loss]
        kernels, others = ([p for p in trained if (p.ndim == 4) == wanted] for wanted in (True, False))
        rate, nesterov = Triangle(settings.lr * factor, epochs), settings.momentum > 0
        optimisers = [
            Muon(kernels, Triangle(self.tailor_kernel_lr * factor, epochs), MUON_MOMENTUM, self.network.bf16),
            Sgd(others, rate, settings.momentum, settings.weight_decay, nesterov),
        ]
        return Phase("stage 1", _plain(self.network), self._feed(task), objective, optimisers, epochs)

    def _feed(self, task: Task) -> Feed:
        growing_epochs = self._epochs(task) if self.tailor_grow_images and not task.index else 0
        feed: Feed = GrowingFeed(task.images, self.train_transform, self.settings.batch_size, growing_epochs)
        if self.tailor_turned:
            feed = TurnedFeed(feed, self.classes, self.tailor_turned)
        if self.tailor_blended:
            feed = BlendedFeed(feed, self.classes * (TURNS if self.tailor_turned else 1), self.tailor_blended)
        return feed

    def objective(self, task: Task, teacher: Network | None) -> Objective:
        # Without exemplars, an old class counts as one image.
        counts = task.images.label_tensor().bincount(minlength=self.classes).clamp(min=1)
        upright, width = AdjustedCrossEntropy(counts.log(), self.tailor_smoothing), self.network.head.width
        supervised: SupervisedLoss = TurnedCrossEntropy(upright, width) if self.tailor_turned else upright
        return Objective(supervised) if teacher is None else Objective(supervised, self.distillation_loss, teacher)

    def distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        novelty = _novelty(self.settings, self.classes_per_task[-1], self.classes)
        logits = self.tailor_logit_weight / novelty * soft_cross_entropy(output.logits, teacher.logits, TEMPERATURE)
        return logits + self.tailor_feature_weight / novelty * cosine_distance(output.features, teacher.features)
