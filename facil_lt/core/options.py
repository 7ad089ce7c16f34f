"""A setting declared once, beside its owner, that serves as flag, validator and attribute."""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import click

from facil_lt.core.errors import FacilError

LARGEST = {int: 2**63 - 1, float: 3.4e38}
"""What a tensor can hold."""


class HasValues(Protocol):
    @property
    def values(self) -> Mapping[str, Any]: ...


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def spell(name: str, value: object) -> str:
    """A setting as it is typed on the command line."""
    if isinstance(value, bool):
        return flag(name if value else f"no_{name}")
    if isinstance(value, list | tuple):
        return f"{flag(name)} {','.join(map(str, value)) or 'none'}"
    return f"{flag(name)} {value}"


@dataclass
class Option[T]:
    """Declared as a class attribute; read from an instance, it gives the run's value."""

    default: T
    help: str
    choices: tuple[str, ...] = ()
    at_least: float | None = None
    above: float | None = None
    at_most: float | None = None
    below: float | None = None
    scales_with_epochs: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.default, int | float | str | list):
            raise TypeError(f"an Option's default is a bool, a number, text or a list of numbers, not {self.default!r}")

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, instance: HasValues | None, owner: type) -> T:
        value: Any = self if instance is None else instance.values[self.name]
        return value

    @property
    def type(self) -> click.ParamType:
        if isinstance(self.default, bool):
            return click.BOOL
        if self.choices:
            return click.Choice(self.choices, case_sensitive=False)
        if isinstance(self.default, str):
            return click.STRING
        low: Any = self.at_least if self.above is None else self.above
        high: Any = self.at_most if self.below is None else self.below
        examples = self.default if isinstance(self.default, list) else [self.default]
        fractional = any(isinstance(example, float) for example in examples)
        if low is None and high is None:
            return click.FLOAT if fractional else click.INT
        bounded = click.FloatRange if fractional else click.IntRange
        return bounded(low, high, min_open=self.above is not None, max_open=self.below is not None)

    def convert(self, value: object) -> Any:
        """The checked value, from text or from a Python value."""
        if not isinstance(self.default, list):
            return self._convert_one(value)
        items = value if isinstance(value, list | tuple) else str(value).replace(",", " ").split()
        return [self._convert_one(item) for item in items if item != "none"]

    def _convert_one(self, value: object) -> Any:
        try:
            # Through text, so that 2.5 is refused as a count instead of being cut to 2.
            converted = self.type.convert(str(value).strip(), None, None)
        except click.BadParameter as error:
            raise FacilError(f"{flag(self.name)}: {error.message}") from error
        if isinstance(converted, float) and not math.isfinite(converted):
            raise FacilError(f"{flag(self.name)}: {value} is not a finite number.")
        if (limit := LARGEST.get(type(converted))) and abs(converted) > limit:
            raise FacilError(f"{flag(self.name)}: {value} is too large; the limit is {limit:.2g}.")
        return converted


def options_of(owner: type) -> dict[str, Option[Any]]:
    """A class's options, inherited ones first, in the order written."""
    names = (name for ancestor in reversed(inspect.getmro(owner)) for name in vars(ancestor))
    return {name: option for name in names if isinstance(option := getattr(owner, name, None), Option)}
