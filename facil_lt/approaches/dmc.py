from collections.abc import Iterator

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facil_lt.approaches.base import Approach
from facil_lt.core.errors import FacilError
from facil_lt.core.options import Option
from facil_lt.core.seeds import derive_seed
from facil_lt.core.settings import Settings
from facil_lt.networks.network import Network
from facil_lt.training.feeds import Batch
from facil_lt.training.objective import Objective
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task


class DoubleDistillation(Objective):
    """Eq. 3 and 4: regression on the logits of both teachers, each centred over its own classes."""

    def __init__(self, old: Network, new: Network) -> None:
        super().__init__()
        self.teachers = nn.ModuleList([old, new])

    def forward(self, network: Network, batch: Batch) -> Tensor:
        old, new = (teacher(batch.inputs).logits for teacher in self.teachers)
        targets = [logits - logits.mean(1, keepdim=True) for logits in (old, new[:, old.shape[1] :])]
        return F.mse_loss(network(batch.inputs).logits, torch.cat(targets, 1))


class Dmc(Approach):
    """Deep Model Consolidation (Zhang 2020): merges the old network and a new specialist on unlabelled images.

    It replays nothing: exemplars serve only a second stage and the nearest-mean accuracy.
    """

    label = "DMC"

    aux_dataset = Option("", "Unlabelled images for the consolidation, of other classes than those being learned.")
    dmc_from_scratch = Option(True, "Start the specialist and the merged network afresh, not from the old network.")

    separates_new_classes = True

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        if not settings.values["aux_dataset"]:
            raise FacilError("dmc needs --aux-dataset: unlabelled images of other classes than those being learned.")
        if settings.freeze_batchnorm and settings.values["dmc_from_scratch"]:
            raise FacilError("--freeze-batchnorm needs --no-dmc-from-scratch: a fresh network has no statistics.")

    def specialist(self, task: Task) -> Network:
        """Starts where the merged network does. Its old classes' logits stay at zero."""
        torch.manual_seed(derive_seed(task.seed, task.index, "specialist"))
        specialist = self.build()
        for count in self.classes_per_task:
            specialist.head.add_classes(count)
        specialist.to(task.new.store.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        source, target = (specialist, self.network) if self.dmc_from_scratch else (self.network, specialist)
        target.load_state_dict(source.state_dict())
        for parameter in set(specialist.head.parameters()) - set(specialist.head.newest_parameters()):
            nn.init.zeros_(parameter)
        return specialist

    def phases(self, task: Task, teacher: Network | None) -> Iterator[Phase]:
        if teacher is None:
            yield self.main_phase(task, teacher)
            return
        assert task.auxiliary is not None
        specialist, epochs = self.specialist(task), self.settings.epochs
        weights = [*specialist.backbone.parameters(), *specialist.head.newest_parameters()]
        objective = Objective(self.newest_head_loss)
        yield Phase("stage 1", specialist, self.feed(task.new), objective, self.optimisers(weights), epochs)

        objective = DoubleDistillation(teacher, specialist.frozen())
        feed, optimisers = self.feed(task.auxiliary), self.optimisers(self.trainable())
        yield Phase("consolidation", self.network, feed, objective, optimisers, epochs, main=False)
