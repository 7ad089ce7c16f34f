"""What approaches and second stages have in common: each class describes itself."""

from collections.abc import Mapping
from typing import Any

from torch import nn

from facil_lt.core.settings import Settings


class Method(nn.Module):
    label = ""
    """Its name in tables and figures, if not the file's name. Like `colour` and `aliases`, it is not inherited."""
    colour = ""
    aliases: tuple[str, ...] = ()
    defaults: dict[str, Any] = {}
    """Its defaults for any setting."""
    dataset_defaults: dict[str, dict[str, Any]] = {}
    """Weaker ones, by dataset."""
    fixed: dict[str, Any] = {}
    """Settings that have no other meaningful value."""
    needs_exemplars = False

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.settings = settings

    @property
    def values(self) -> Mapping[str, Any]:
        return self.settings.values

    @classmethod
    def check_settings(cls, settings: Settings) -> None:
        """Raise `FacilError` for settings that cannot work."""

    @classmethod
    def unused_settings(cls, settings: Settings) -> dict[str, str]:
        """Settings that would have no effect here, each with the reason. Changing one is refused."""
        return {}

    @classmethod
    def step_cost(cls, settings: Settings) -> float:
        """Its factor on the time of a main phase, for estimates."""
        return 1.0
