import dataclasses

from facil_lt.approaches.base import Approach
from facil_lt.core.options import Option
from facil_lt.networks.network import Network
from facil_lt.training.feeds import EncodedFeed
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task


class Freezing(Approach):
    """Freezes the backbone and its statistics after the base task, and trains only the head."""

    label = "Freezing"

    freezing_after = Option(0, "Last task that trains the backbone.", at_least=0)

    isolates_heads = True

    def main_phase(self, task: Task, teacher: Network | None) -> Phase:
        phase = super().main_phase(task, teacher)
        if task.index <= self.freezing_after:
            return phase
        optimisers = self.optimisers([*self.trainable_head(), *self.added_parameters()])
        return dataclasses.replace(phase, feed=EncodedFeed(phase.feed, self.network), optimisers=optimisers)
