from torch import Tensor

from facil_lt.approaches.shared.importance import PathRegulariser
from facil_lt.core.options import Option
from facil_lt.training.task import Task


class Pathint(PathRegulariser):
    """Path Integral, or Synaptic Intelligence (Zenke 2017): holds in place the weights that lowered the loss."""

    label = "PathInt"

    pathint_lambda = Option(0.1, "Weight of the penalty.", at_least=0)
    pathint_damping = Option(0.1, "Added to a weight's squared travel, which divides its importance.", above=0)

    tradeoff = "pathint_lambda"

    def stiffness(self) -> Tensor:
        """Eq. 4."""
        return 2 * self.pathint_lambda * self.importance

    def absorb_path(self, task: Task, contributions: Tensor, travelled: Tensor) -> None:
        """Eq. 5."""
        self.importance += contributions / (travelled**2 + self.pathint_damping)
