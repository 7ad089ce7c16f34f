"""The registry of approaches and second stages."""

import functools
import importlib
import pkgutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facil_lt.approaches.base import Approach
from facil_lt.config import plugins
from facil_lt.core.errors import FacilError
from facil_lt.core.method import Method
from facil_lt.core.options import Option, options_of
from facil_lt.stages.base import Stage


@dataclass(frozen=True)
class Part[M: Method]:
    """An approach or a second stage, under its name."""

    name: str
    cls: type[M]
    source: plugins.Source | None = None
    """The code of a part from outside the package."""

    @property
    def summary(self) -> str:
        return (self.cls.__doc__ or "").strip().split("\n")[0]

    @property
    def label(self) -> str:
        return self._own("label") or self.name

    @property
    def colour(self) -> str:
        return self._own("colour")

    def _own(self, attribute: str) -> str:
        return value if isinstance(value := vars(self.cls).get(attribute), str) else ""

    @functools.cached_property
    def options(self) -> dict[str, Option[Any]]:
        return options_of(self.cls)


@dataclass(frozen=True)
class Registry[M: Method]:
    root: type[M]
    setting: str
    noun: str
    package: str
    """Holds the built-in ones, a module each. It is the entry points' group too."""

    @functools.cached_property
    def built_in(self) -> dict[str, Part[M]]:
        found = pkgutil.iter_modules(importlib.import_module(self.package).__path__)
        modules = {each.name: importlib.import_module(f"{self.package}.{each.name}") for each in found}
        return {name: Part(name, cls) for name in modules for cls in plugins.defined_in(modules[name], self.root)}

    @functools.cached_property
    def _spellings(self) -> dict[str, Part[M]]:
        parts = self.built_in.values()
        return {name: part for part in parts for name in (part.name, *vars(part.cls).get("aliases", ()))}

    def find(self, name: str) -> Part[M]:
        """A built-in one, a .py file or an installed entry point."""
        if part := self._spellings.get(name.lower()):
            return part
        if name.lower().endswith(".py"):
            path = Path(name).expanduser()
            if not path.is_file():
                raise FacilError(f"--{self.setting} {path}: no such file.")
            if path.stem.lower() in self._spellings:
                raise FacilError(f"'{path.stem}' is the name of a built-in {self.noun}: give your file another name.")
            return Part(path.stem, *plugins.load_file(path.resolve(), self.root))
        if point := plugins.entry_points(self.package).get(name.lower()):
            return Part(name.lower(), *plugins.load_entry_point(point, self.root))  # type: ignore[arg-type]
        raise FacilError(f"Unknown {self.noun} '{name}'. Choose from: {', '.join(self.built_in)}.")

    def recorded(self, name: str) -> Part[M]:
        """For a name from a file, which must never lead to code. The base class stands in for a plug-in."""
        return self.built_in.get(name) or Part(name, self.root)


APPROACHES = Registry(Approach, "approach", "approach", "facil_lt.approaches")
STAGES = Registry(Stage, "stage2", "second stage", "facil_lt.stages")
REGISTRIES: tuple[Registry[Any], ...] = (APPROACHES, STAGES)
