from torch import Tensor

from facil_lt.approaches.shared.importance import Regulariser
from facil_lt.core.options import Option
from facil_lt.training.task import Task


class Ewc(Regulariser):
    """Elastic Weight Consolidation (Kirkpatrick 2017): holds weights in place by their Fisher information.

    As in FACIL, one running Fisher estimate and one anchor serve for all earlier tasks.
    """

    label = "EWC"

    ewc_lambda = Option(5000.0, "Weight of the penalty.", at_least=0)
    ewc_alpha = Option(0.5, "Share of the earlier importance that each task keeps.", at_least=0, below=1)
    ewc_labels = Option("predicted", "Labels of the Fisher estimate.", choices=("predicted", "true", "sampled"))

    tradeoff = "ewc_lambda"

    def stiffness(self) -> Tensor:
        """Eq. 3."""
        return self.ewc_lambda * self.importance

    def consolidate(self, task: Task) -> None:
        self.importance.lerp_(self.fisher(task, self.ewc_labels), 1 - self.ewc_alpha)
