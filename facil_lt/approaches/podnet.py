import math
from collections.abc import Iterable, Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facil_lt.approaches.base import Approach
from facil_lt.approaches.shared.balanced import balanced_subset
from facil_lt.approaches.shared.losses import cosine_distance
from facil_lt.core.errors import FacilError
from facil_lt.core.options import Option
from facil_lt.core.settings import Settings
from facil_lt.networks.heads import CosineHead
from facil_lt.networks.network import Network, Output, build_backbone
from facil_lt.training.feeds import EncodedFeed
from facil_lt.training.objective import Objective, SupervisedLoss, cross_entropy
from facil_lt.training.optimisers import Steps
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task


class ProxyHead(CosineHead):
    """Douillard 2020's local similarity classifier: a softmax-weighted mean of cosines to several proxies a class."""

    def __init__(self, width: int, proxies: int) -> None:
        super().__init__(width)
        self.proxies = proxies

    def add_classes(self, count: int) -> None:
        self.weights.append(self._initial(count, self.proxies, self.width))

    def _unit_proxies(self) -> Tensor:
        return F.normalize(torch.cat(list(self.weights)), dim=2)

    def class_vectors(self) -> Tensor:
        return self._unit_proxies().mean(1)

    def similarities(self, unit_features: Tensor) -> Tensor:
        cosines = torch.einsum("nd,ckd->nkc", unit_features, self._unit_proxies())
        return (cosines.softmax(1) * cosines).sum(1)


def pooled_outputs(maps: Tensor) -> Tensor:
    """Squared activations summed over width and over height, joined and normalised."""
    # In memory order, and summed before the conversion to float32: both spare a pass over the maps.
    pixels = maps.permute(0, 2, 3, 1)
    squared = pixels * pixels
    pooled = torch.cat([squared.sum(1).flatten(1), squared.sum(2).flatten(1)], dim=1)
    return F.normalize(pooled.to(torch.promote_types(maps.dtype, torch.float32)))


def spatial_distance(maps: list[Tensor], teacher_maps: list[Tensor]) -> Tensor:
    pairs = zip(maps, teacher_maps, strict=True)
    return torch.stack([(pooled_outputs(ours) - pooled_outputs(theirs)).norm(dim=1) for ours, theirs in pairs]).mean()


def nca(output: Output, labels: Tensor) -> Tensor:
    """As Douillard's code computes it: the margin cancels, and the largest logit takes the true one's place below."""
    logits, true = output.logits, labels[:, None]
    rivals = logits.scatter(1, true, logits.amax(1, keepdim=True))
    return (rivals.logsumexp(1, keepdim=True) - logits.gather(1, true)).mean()


class Podnet(Approach):
    """PODNet (Douillard 2020): several proxies a class, and distillation of pooled feature maps.

    As in Liu 2022's code, there is no imprinting, and by default no NCA loss or fine-tuning either.
    """

    label = "PODNet"
    colour = "#E69F00"

    podnet_flat_weight = Option(1.0, "Weight of the final-feature distillation.", at_least=0)
    podnet_spatial_weight = Option(3.0, "Weight of the pooled-map distillation.", at_least=0)
    podnet_proxies = Option(10, "Proxies a class.", at_least=1, at_most=1000)
    podnet_nca = Option(False, "Use the original's NCA loss in place of cross-entropy.")
    podnet_finetune_epochs = Option(0, "Epochs that tune the proxies on a balanced set; the original: 20.", at_least=0)
    podnet_finetune_lr = Option(0.05, "Rate of that fine-tuning.", above=0)

    distills_mixed = True
    tradeoff = "podnet_spatial_weight"

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        if settings.values["podnet_finetune_epochs"] and not settings.keeps_exemplars:
            raise FacilError("--podnet-finetune-epochs needs images of old classes: give --exemplars or --memory.")

    def build(self) -> Network:
        backbone = build_backbone(self.settings, "signed-maps")
        return Network(backbone, ProxyHead(backbone.width, self.podnet_proxies), self.settings)

    def trainable_head(self) -> Iterable[nn.Parameter]:
        return self.network.head.newest_parameters()

    @property
    def label_loss(self) -> SupervisedLoss:
        return nca if self.podnet_nca else cross_entropy

    def supervised_loss(self, output: Output, labels: Tensor) -> Tensor:
        return self.label_loss(output, labels)

    def objective(self, task: Task, teacher: Network | None) -> Objective:
        return Objective(self.label_loss) if teacher is None else super().objective(task, teacher)

    def phases(self, task: Task, teacher: Network | None) -> Iterator[Phase]:
        yield self.main_phase(task, teacher)
        if self.podnet_finetune_epochs and len(task.old):
            network, epochs = self.network, self.podnet_finetune_epochs
            feed = EncodedFeed(self.feed(balanced_subset(task)), network)
            optimiser = self.sgd(network.head.weights, Steps(self.podnet_finetune_lr))
            yield Phase("fine-tuning", network, feed, Objective(self.label_loss), [optimiser], epochs, main=False)

    def distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        flat = self.podnet_flat_weight * cosine_distance(output.features, teacher.features)
        spatial = self.podnet_spatial_weight * spatial_distance(output.maps, teacher.maps)
        return math.sqrt(self.classes / self.new_classes) * (flat + spatial)
