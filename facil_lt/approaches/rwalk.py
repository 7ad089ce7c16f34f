import torch
from torch import Tensor

from facil_lt.approaches.shared.importance import PathRegulariser
from facil_lt.core.options import Option
from facil_lt.core.seeds import derive_seed
from facil_lt.core.settings import Settings
from facil_lt.training.task import Task


class Rwalk(PathRegulariser):
    """Riemannian Walk (Chaudhry 2018): Fisher information plus a path integral measured in its metric.

    As in FACIL, both are brought up to date once a task, and neither is normalised.
    """

    label = "RWalk"

    rwalk_lambda = Option(1.0, "Weight of the penalty.", at_least=0)
    rwalk_alpha = Option(0.5, "Share of the earlier Fisher information that each task keeps.", at_least=0, below=1)
    rwalk_damping = Option(0.1, "Added to the distance that divides a weight's path score.", above=0)
    rwalk_labels = Option("predicted", "Labels of the Fisher estimate.", choices=("predicted", "true", "sampled"))

    tradeoff = "rwalk_lambda"
    path_scores: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.register_buffer("path_scores", torch.zeros_like(self.importance))

    def stiffness(self) -> Tensor:
        return 2 * self.rwalk_lambda * (self.importance + self.path_scores)

    def absorb_path(self, task: Task, contributions: Tensor, travelled: Tensor) -> None:
        torch.manual_seed(derive_seed(task.seed, task.index, "fisher"))
        self.importance.lerp_(self.fisher(task, self.rwalk_labels), 1 - self.rwalk_alpha)
        scores = contributions / (self.importance * travelled**2 + self.rwalk_damping)
        self.path_scores.lerp_(scores.relu(), 0.5)
