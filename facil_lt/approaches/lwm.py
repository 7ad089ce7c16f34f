import functools

import torch
import torch.nn.functional as F
from torch import Tensor

from facil_lt.approaches.base import Approach
from facil_lt.approaches.shared.losses import soft_cross_entropy
from facil_lt.core.errors import FacilError
from facil_lt.core.options import Option
from facil_lt.networks.network import Network, Output
from facil_lt.training.objective import Objective
from facil_lt.training.task import Task

SHORTEST_MAP = 1e-2
"""Shorter attention maps are not stretched to unit length, which would make their gradient explode."""


def attention(maps: Tensor, class_vectors: Tensor) -> Tensor:
    """Unit-length Grad-CAM maps. Under average pooling and a linear head, the channel weights are the class's own."""
    pixels = maps.permute(0, 2, 3, 1).flatten(1, 2).to(class_vectors.dtype)
    return F.normalize((pixels @ class_vectors[:, :, None])[:, :, 0].relu(), eps=SHORTEST_MAP)


class Lwm(Approach):
    """Learning without Memorizing (Dhar 2019): LwF, and distillation of where the network looks.

    The attention term is the paper's. FACIL computes it without a gradient, so that there it changes nothing.
    """

    label = "LwM"

    lwm_beta = Option(1.0, "Weight of the distillation of probabilities.", at_least=0)
    lwm_gamma = Option(1.0, "Weight of the distillation of attention.", at_least=0)
    lwm_temperature = Option(2.0, "Softmax temperature of the distillation.", above=0)

    isolates_heads = True
    tradeoff = "lwm_beta"

    @torch.no_grad()
    def build(self) -> Network:
        network, size = super().build(), self.settings.image_size
        features, maps, *_ = network.frozen().backbone(torch.linspace(-1, 1, 3 * size**2).view(1, 3, size, size))
        spatial = bool(maps) and maps[-1].ndim == 4 and maps[-1].shape[:2] == features.shape
        if not (spatial and maps[-1][0, 0].numel() > 1 and torch.allclose(maps[-1].mean((2, 3)), features, atol=1e-4)):
            raise FacilError(
                f"lwm needs features that average a last map of several pixels, which --network "
                f"{self.settings.network} does not give at --image-size {size}. Try larger images, or resnet32."
            )
        return network

    def distil(self, teacher_vectors: Tensor, output: Output, teacher: Output) -> Tensor:
        """Both maps explain the old class that the student ranks first."""
        classes = output.logits[:, : self.old_classes].argmax(1)
        ours = attention(output.maps[-1], self.network.head.class_vectors()[classes])
        distance = (ours - attention(teacher.maps[-1], teacher_vectors[classes])).abs().sum(1).mean()
        probabilities = soft_cross_entropy(output.logits, teacher.logits, self.lwm_temperature)
        return self.lwm_beta * probabilities + self.lwm_gamma * distance

    def objective(self, task: Task, teacher: Network | None) -> Objective:
        if teacher is None:
            return Objective()
        return Objective(self.supervised_loss, functools.partial(self.distil, teacher.head.class_vectors()), teacher)
