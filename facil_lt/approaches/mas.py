from torch import Tensor

from facil_lt.approaches.shared.importance import Regulariser
from facil_lt.core.options import Option
from facil_lt.training.task import Task


def output_length(logits: Tensor, labels: Tensor) -> Tensor:
    return logits.norm(dim=1).mean()


class Mas(Regulariser):
    """Memory Aware Synapses (Aljundi 2018): holds in place the weights that the output's length is sensitive to.

    As in FACIL, the length is not squared and the penalty is halved.
    """

    label = "MAS"

    mas_lambda = Option(1.0, "Weight of the penalty.", at_least=0)
    mas_alpha = Option(0.5, "Share of the earlier importance that each task keeps.", at_least=0, below=1)

    tradeoff = "mas_lambda"

    def stiffness(self) -> Tensor:
        return self.mas_lambda * self.importance

    def consolidate(self, task: Task) -> None:
        self.importance.lerp_(self.mean_gradient(task, output_length, power=1), 1 - self.mas_alpha)
