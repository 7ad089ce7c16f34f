"""The base class of every second stage."""

from collections.abc import Iterator, Mapping
from typing import Any

from torch import Tensor

from facil_lt.approaches.base import Approach
from facil_lt.core.method import Method
from facil_lt.networks.network import Output
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task


class Stage(Method):
    """Follows any approach in every task, the base task included. It never changes the backbone."""

    replaces_head = False
    """Whether the stage has a classifier of its own, to which an approach's corrections of the head do not apply."""
    is_calibrated = False
    """Whether its logits are log-probabilities already."""

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any], approach: type[Approach]) -> dict[str, Any]:
        """Defaults that depend on the approach, or on what the user gave. They beat the approach's."""
        return {}

    def grow(self, new_classes: int) -> None:
        """Make room for a task's classes. Replayed, without data, before saved weights are loaded."""

    def prepare(self, task: Task, approach: Approach) -> None:
        """Look at the task before its first stage changes the network."""

    def amend(self, phase: Phase, approach: Approach) -> Phase:
        """Change each of the approach's main phases."""
        return phase

    def phases(self, task: Task, approach: Approach) -> Iterator[Phase]:
        return iter(())

    def adjust(self, output: Output) -> Tensor:
        """The logits to predict from."""
        return output.logits

    def analysis(self) -> dict[str, Any]:
        """Values for the record after each task."""
        return {}
