import math
from collections.abc import Iterable

from torch import Tensor, nn

from facil_lt.approaches.base import Approach
from facil_lt.approaches.shared.losses import cosine_distance, masked_mean
from facil_lt.core.options import Option
from facil_lt.core.settings import Settings
from facil_lt.data.catalog import IMAGENET_SIZED
from facil_lt.networks.heads import CosineHead
from facil_lt.networks.network import Network, Output, build_backbone
from facil_lt.training.objective import cross_entropy


class Lucir(Approach):
    """LUCIR, also called UCIR (Hou 2019): a cosine head, feature distillation and margin ranking.

    As in Liu 2022's code, new class weights start at random and there is no balanced fine-tuning.
    """

    label = "LUCIR"
    colour = "#56B4E9"
    aliases = ("ucir",)

    lucir_lambda = Option(5.0, "Weight of the feature distillation, before the class-count factor.", at_least=0)
    lucir_ranking_weight = Option(1.0, "Weight of the margin ranking.", at_least=0)
    lucir_margin = Option(0.5, "Margin between an old class and the new ones.", at_least=0)
    lucir_negatives = Option(2, "New classes that each old image is ranked against.", at_least=1)

    dataset_defaults = {name: {"lucir_lambda": 10.0} for name in IMAGENET_SIZED}
    skips_tiny_tasks = True
    tradeoff = "lucir_lambda"

    @classmethod
    def restores_accidents(cls, settings: Settings) -> bool:
        return settings.network == "resnet18"

    def build(self) -> Network:
        backbone = build_backbone(self.settings, "signed-features")
        return Network(backbone, CosineHead(backbone.width), self.settings)

    def trainable_head(self) -> Iterable[nn.Parameter]:
        return self.network.head.newest_parameters()

    def margin_ranking(self, cosines: Tensor, labels: Tensor) -> Tensor:
        """Eq. 8, averaged over the batch's old-class images."""
        hardest = cosines[:, self.old_classes :].topk(min(self.lucir_negatives, self.new_classes)).values
        violations = (self.lucir_margin - cosines.gather(1, labels[:, None]) + hardest).relu().mean(1)
        return masked_mean(violations, labels < self.old_classes)

    def supervised_loss(self, output: Output, labels: Tensor) -> Tensor:
        ranking = self.margin_ranking(output.similarities, labels)
        return cross_entropy(output, labels) + self.lucir_ranking_weight * ranking

    def distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        """Eq. 6 and 7, with the ratio of old to new classes that the authors' code uses."""
        weight = self.lucir_lambda * math.sqrt(self.old_classes / self.new_classes)
        return weight * cosine_distance(output.features, teacher.features)
