from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facil_lt.approaches.base import Approach
from facil_lt.core.options import Option
from facil_lt.core.settings import Settings
from facil_lt.networks.network import Output
from facil_lt.stages.base import Stage
from facil_lt.training.feeds import EncodedFeed
from facil_lt.training.objective import Objective
from facil_lt.training.optimisers import Cosine
from facil_lt.training.phase import Phase
from facil_lt.training.samplers import class_balanced
from facil_lt.training.task import Task


@dataclass(frozen=True)
class MultiplierRate:
    """The head's rate in the first epoch, and a share of it afterwards."""

    head: Cosine
    share: float

    def __call__(self, epochs_done: float) -> float:
        return self.head(epochs_done) * (self.share if epochs_done >= 1 else 1)


@dataclass(frozen=True)
class ScaledCrossEntropy:
    multipliers: Tensor

    def __call__(self, output: Output, labels: Tensor) -> Tensor:
        return F.cross_entropy(output.logits * self.multipliers, labels)


class Lws(Stage):
    """Learnable weight scaling (Liu 2022): retrains the newest head and one multiplier a class on balanced batches."""

    label = "LWS"

    lws_epochs = Option(30, "Epochs of the second stage.", at_least=1, scales_with_epochs=True)
    lws_lr = Option(0.1, "Rate at the start of the cosine schedule.", above=0)
    lws_multiplier_lr_factor = Option(0.1, "Multipliers' rate as a share of the head's, after epoch 1.", at_least=0)
    lws_images_per_visit = Option(4, "Consecutive images that the sampler takes from a class.", at_least=1)
    lws_fix_old_heads = Option(True, "Keep the old classes' weights fixed (Liu's Table 2).")
    lws_scaling = Option(True, "Learn the multipliers (Liu's Table 2).")
    lws_reset = Option(False, "Start the multipliers at 1 in every task, as the paper says; its code keeps them.")

    dataset_defaults = {"digits": {"lws_epochs": 6}}
    needs_exemplars = True

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any], approach: type[Approach]) -> dict[str, Any]:
        as_in_paper = given["dataset"] in ("cifar100", "imagenet-subset") and not given["pretrained"]
        return {"skip_tiny_tasks": 10} if approach.skips_tiny_tasks and as_in_paper else {}

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.multipliers = nn.Parameter(torch.ones(0))

    def grow(self, new_classes: int) -> None:
        grown = F.pad(self.multipliers.detach(), (0, new_classes), value=1.0)
        self.multipliers = nn.Parameter(torch.ones_like(grown) if self.lws_reset else grown, requires_grad=False)

    def phases(self, task: Task, approach: Approach) -> Iterator[Phase]:
        network, rate = approach.network, Cosine(self.lws_lr, self.lws_epochs)
        weights = network.head.newest_parameters() if self.lws_fix_old_heads else network.head.parameters()
        optimisers = [approach.sgd(weights, rate)]
        if self.lws_scaling:
            optimisers.append(approach.sgd([self.multipliers], MultiplierRate(rate, self.lws_multiplier_lr_factor)))
        feed = EncodedFeed(approach.feed(task.images, class_balanced(self.lws_images_per_visit)), network)
        yield Phase("LWS", network, feed, Objective(ScaledCrossEntropy(self.multipliers)), optimisers, self.lws_epochs)

    def adjust(self, output: Output) -> Tensor:
        """Eq. 3."""
        return output.logits * self.multipliers

    def analysis(self) -> dict[str, Any]:
        return {"lws_multipliers": [round(value, 3) for value in self.multipliers.tolist()]}
