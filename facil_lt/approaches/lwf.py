from torch import Tensor

from facil_lt.approaches.base import Approach
from facil_lt.approaches.shared.losses import soft_cross_entropy
from facil_lt.core.options import Option
from facil_lt.networks.network import Output


class Lwf(Approach):
    """Learning without Forgetting (Li and Hoiem 2017): distils the old classes' probabilities."""

    label = "LwF"
    colour = "#AA3377"

    lwf_lambda = Option(1.0, "Weight of the distillation.", at_least=0)
    lwf_temperature = Option(2.0, "Softmax temperature of the distillation.", above=0)

    isolates_heads = True
    tradeoff = "lwf_lambda"

    def distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        return self.lwf_lambda * soft_cross_entropy(output.logits, teacher.logits, self.lwf_temperature)
