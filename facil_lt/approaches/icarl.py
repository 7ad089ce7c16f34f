import torch.nn.functional as F
from torch import Tensor

from facil_lt.approaches.base import Approach
from facil_lt.core.options import Option
from facil_lt.networks.network import Output


class Icarl(Approach):
    """iCaRL (Rebuffi 2017): distils each old class's sigmoid, and predicts the nearest mean of exemplars.

    As in FACIL, the labels are learned by softmax cross-entropy. A second stage trains the head, so with one the head
    predicts, and the nearest mean is recorded beside it.
    """

    label = "iCaRL"

    icarl_lambda = Option(1.0, "Weight of the distillation.", at_least=0)

    needs_exemplars = True
    tradeoff = "icarl_lambda"

    def distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        """Algorithm 3: summed over the old classes."""
        old = output.logits[:, : self.old_classes]
        total = F.binary_cross_entropy_with_logits(old, teacher.logits.sigmoid(), reduction="sum")
        return self.icarl_lambda * total / len(old)

    def adjust(self, output: Output) -> Tensor:
        """Algorithm 1."""
        if self.settings.stage2 != "none":
            return output.logits
        return F.normalize(output.features) @ self.class_means.T
