"""How datasets, methods and settings are named for a reader."""

from collections.abc import Iterable, Mapping
from typing import Any

from facil_lt.config.parts import REGISTRIES
from facil_lt.core.options import spell
from facil_lt.core.text import plural, printable
from facil_lt.papers.grids import VARIANTS

_DATASETS = {"cifar100": "CIFAR-100", "imagenet-subset": "ImageNet-Subset", "inaturalist": "iNaturalist"}
_PRETRAINING = {"lvd142m": "LVD-142M", "in21k": "ImageNet-21k", "in22k": "ImageNet-21k", "in1k": "ImageNet-1k"}
_VARIANTS = {
    "old_heads_trained_no_scaling": "+LWS, old heads trained, no scaling",
    "old_heads_fixed_no_scaling": "+LWS, old heads fixed, no scaling",
    "old_heads_trained": "+LWS, old heads trained",
    "mixup": "+mixup, no alignment",
}


def dataset_name(dataset: str) -> str:
    return _DATASETS.get(dataset, printable(dataset))


def pretraining_data(values: Mapping[str, Any]) -> str:
    """As far as the weights' name tells: timm's tags name their data, and torchvision's classifiers all use one set."""
    if not values["pretrained"] or values["weights"]:
        return ""
    library, _, model = values["network"].partition("/")
    tags = ["in1k"] if library == "torchvision" else model.partition(".")[2].split("_")
    return " and ".join(_PRETRAINING[tag] for tag in tags if tag in _PRETRAINING)


def method_name(values: Mapping[str, Any]) -> str:
    parts = [kind.recorded(values[kind.setting]) for kind in REGISTRIES if values[kind.setting] != "none"]
    return "+".join(printable(part.label) for part in parts)


def variant_name(given: Mapping[str, Any]) -> str:
    """The method's name, or that of the papers' ablation of it."""
    for name, variant in VARIANTS.items():
        if all(given.get(setting) == value for setting, value in variant.items()):
            return method_name({**given, "stage2": "none"}) + _VARIANTS[name]
    return method_name(given)


def axis_name(given: Mapping[str, Any], axis: str) -> str:
    """A run's place on one axis of a table or figure."""
    match axis:
        case "method":
            return variant_name(given)
        case "approach":
            return method_name({**given, "stage2": "none"})
        case "tasks":
            return plural(given["tasks"], "step")
        case "rho":
            return f"ρ = {given['rho']:g}"
    return str(given[axis]).capitalize()


def place_name(given: Mapping[str, Any], axes: Iterable[str]) -> str:
    return ", ".join(axis_name(given, axis) for axis in axes)


def flags(values: Mapping[str, Any]) -> str:
    return printable(" ".join(spell(name, value) for name, value in values.items()))


def train_command(given: Mapping[str, Any]) -> str:
    return f"facil-lt train {flags(given)}"


def sweep_command(grid: str) -> str:
    return f"facil-lt sweep --grid {grid}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
