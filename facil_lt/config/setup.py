"""From what a user gave to a run's settings."""

import dataclasses
import functools
import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from facil_lt.approaches.base import Approach
from facil_lt.config.checks import check_declarations, check_pair, check_settings, unused_settings
from facil_lt.config.parts import APPROACHES, STAGES, Part
from facil_lt.config.protocols import split_of
from facil_lt.core.errors import FacilError
from facil_lt.core.options import Option, flag, spell
from facil_lt.core.settings import CORE_OPTIONS, FILE_SETTINGS, Settings
from facil_lt.core.text import printable
from facil_lt.data.catalog import DATASETS, DatasetSpec, find_dataset, own_dataset, with_tasks_for
from facil_lt.networks.catalog import PRETRAINED_DEFAULTS, is_from_library
from facil_lt.stages.base import Stage


@dataclass(frozen=True, kw_only=True)
class Setup(Settings):
    """Settings, with the dataset and the classes that they name."""

    dataset_spec: DatasetSpec
    approach_part: Part[Approach]
    stage_part: Part[Stage]

    @property
    def options(self) -> dict[str, Option[Any]]:
        return CORE_OPTIONS | self.approach_part.options | self.stage_part.options

    @property
    def is_built_in(self) -> bool:
        return not (self.approach_part.source or self.stage_part.source)

    def before_scoring(self) -> Mapping[str, Any]:
        source = self.approach_part.source
        later = {"stage2", "stage2_source", "score_on", "stop_after_task", *self.stage_part.options}
        hidden = {name for name in later - self.approach_part.options.keys() if not (source and source.mentions(name))}
        return {name: value for name, value in self.values.items() if name not in hidden}


def resolve(given: Mapping[str, Any], classes: int | None = None) -> Setup:
    """Checked settings from the values that a user gave, keyed by flag name with underscores.

    Own data's default tasks follow from its number of `classes`, so they are final only once that is passed.
    """
    setup, unused = draft(given, classes)
    if unused:
        raise FacilError("\n".join(unused.values()))
    check_settings(setup, setup.approach_part, setup.stage_part)
    files = {name: _existing(name, path) for name in FILE_SETTINGS if (path := setup.values.get(name))}
    setup = setup.replace(**{name: _name_and_digest(name, path) for name, path in files.items()})
    if setup.dataset_spec.is_own:
        files["dataset"] = _existing("dataset", str(given["dataset"]))
    return dataclasses.replace(setup, files=files)


def draft(given: Mapping[str, Any], classes: int | None = None) -> tuple[Setup, dict[str, str]]:
    """The settings before their combination is checked, and why each given value that they cannot use is refused."""
    early = {name: CORE_OPTIONS[name].convert(value) for name, value in given.items() if name in CORE_OPTIONS}
    if early.get("weights") and not early.setdefault("pretrained", True):
        raise FacilError("--weights and --no-pretrained conflict: give one of them.")
    if sizes := early.get("task_sizes"):
        for name, value in {"base_classes": sizes[0], "tasks": len(sizes) - 1}.items():
            if early.setdefault(name, value) != value:
                raise FacilError(f"{spell('task_sizes', sizes)} and {spell(name, early[name])} conflict: give one.")
    dataset = find_dataset(str(given.get("dataset", CORE_OPTIONS["dataset"].default)))
    if protocol := early.get("protocol"):
        if sizes:
            raise FacilError("--protocol and --task-sizes conflict: give one.")
        for name, value in split_of(protocol, dataset.classes or classes).items():
            if early.setdefault(name, value) != value:
                raise FacilError(f"--protocol {protocol} and {spell(name, early[name])} conflict: give one.")
    if dataset.is_own and classes:
        dataset = with_tasks_for(dataset, classes, early.get("base_classes"), early.get("tasks"))
    usual = {**dataset.defaults, **(dataset.pretrained_defaults if early.get("pretrained") else {}), **early}
    approach = APPROACHES.find(usual.get("approach", CORE_OPTIONS["approach"].default))
    check_declarations(approach)
    stage = STAGES.find(early.get("stage2", {**approach.cls.defaults, **approach.cls.fixed}.get("stage2", "none")))
    check_declarations(stage)
    check_pair(approach, stage)

    options = CORE_OPTIONS | approach.options | stage.options
    lacking = f"no such setting for --approach {approach.name} --stage2 {stage.name}."
    unused = {name: f"{flag(name)}: {lacking}" for name in given if name not in options}
    chosen = {name: options[name].convert(value) for name, value in given.items() if name in options} | early
    setup, defaults = with_defaults(chosen, dataset, approach, stage)
    for name, reason in unused_settings(setup, dataset, approach, stage).items():
        if name in chosen and chosen[name] != defaults.get(name):
            unused[name] = f"{spell(name, chosen[name])} would have no effect: {reason}."
    return setup, unused


def with_defaults(
    given: Mapping[str, Any], dataset: DatasetSpec, approach: Part[Approach], stage: Part[Stage]
) -> tuple[Setup, dict[str, Any]]:
    """The given values over their defaults, and the defaults alone. Some of those follow from what is given."""
    options = CORE_OPTIONS | approach.options | stage.options
    given = {**given, "dataset": dataset.name, "approach": approach.name, "stage2": stage.name}
    # Shorthand for other settings, and no setting itself.
    given.pop(options.pop("protocol").name, None)
    fixed = {name: value for name, value in (stage.cls.fixed | approach.cls.fixed).items() if name in options}
    own = stage.cls.defaults | approach.cls.defaults | fixed
    pretrained = given.setdefault("pretrained", bool(own.get("pretrained")))
    of_dataset = {**dataset.defaults}
    for part in (stage, approach):
        of_dataset |= part.cls.dataset_defaults.get(dataset.name, {})
    declared = of_dataset | ({**PRETRAINED_DEFAULTS, **dataset.pretrained_defaults} if pretrained else {})
    declared |= own
    if approach.cls.presets:
        # A preset is shorthand for other settings, and no setting itself.
        if "preset" in given and pretrained:
            raise FacilError(f"--preset and --pretrained conflict: {approach.name}'s presets train from scratch.")
        preset = given.pop("preset", options.pop("preset").default)
        declared |= {} if pretrained else approach.cls.presets[preset]
    declared |= approach.cls.defaults_for(given) | stage.cls.defaults_for(given, approach.cls)
    if dataset.is_own and not pretrained and (network := given.get("network", "resnet18")) != "resnet18":
        declared["image_size"] = own.get("image_size", 224 if is_from_library(network) else 32)
    defaults = {name: option.default for name, option in options.items()}
    defaults |= {name: options[name].convert(value) for name, value in declared.items() if name in options}

    epochs = fixed.get("epochs", given.get("epochs", defaults["epochs"]))
    usual = ({} if dataset.is_own else dataset.defaults).get("epochs", options["epochs"].default)
    is_methods_own = epochs == own.get("epochs")
    if epochs != defaults["epochs"] or pretrained or dataset.is_own or (is_methods_own and epochs != usual):
        # Other phases' lengths are declared for the papers' schedules.
        lengths = (name for name, option in options.items() if option.scales_with_epochs)
        scaled: dict[str, Any] = {name: math.ceil(defaults[name] * epochs / usual) for name in lengths}
        scaled["milestones"] = [math.ceil(epochs * share) for share in (0.5, 0.75)]
        defaults |= {name: value for name, value in scaled.items() if not (is_methods_own and name in own)}
    if given.get("memory"):
        if given.get("exemplars"):
            raise FacilError("--exemplars (a class) and --memory (in all) conflict: give one of them.")
        defaults["exemplars"] = 0
    elif given.get("exemplars") and "memory" not in given:
        defaults["memory"] = 0
    if given.get("lt", defaults["lt"]) in ("conventional", "natural"):
        fixed["rho"] = 1.0
    if given.get("schedule", defaults["schedule"]) != "steps":
        fixed["milestones"] = []

    sources = {f"{name}_source": part.source for name, part in (("approach", approach), ("stage2", stage))}
    values = defaults | given | fixed | {"stage2": stage.name}
    values |= {name: source.digest for name, source in sources.items() if source}
    facts = {"normalisation": (dataset.mean, dataset.std), "tail_rule": dataset.tail_rule}
    setup = Setup(values, **facts, dataset_spec=dataset, approach_part=approach, stage_part=stage)  # type: ignore[arg-type]
    return setup, defaults | fixed


def restore(
    values: Mapping[str, Any], approach: Part[Approach] | None = None, stage: Part[Stage] | None = None
) -> Setup:
    """A finished run's settings, with no need of its data or files.

    A setting that it predates takes its declared default, which must therefore be what happened before it existed.
    """
    dataset = DATASETS.get(values["dataset"]) or own_dataset(values["dataset"])
    parts = approach or APPROACHES.recorded(values["approach"]), stage or STAGES.recorded(values["stage2"])
    usual = _usual(dataset, *parts, bool(values.get("pretrained")))
    return dataclasses.replace(usual, values={**usual.values, **values}, restored=True)


@functools.lru_cache(1024)
def _usual(dataset: DatasetSpec, approach: Part[Approach], stage: Part[Stage], pretrained: bool) -> Setup:
    setup = with_defaults({"pretrained": pretrained}, dataset, approach, stage)[0]
    return setup.replace(**{name: option.default for name, option in setup.options.items() if name in setup.values})


def _existing(name: str, written: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(written)))
    takes_folder = name.endswith("dataset")
    if not (path.exists() if takes_folder else path.is_file()):
        raise FacilError(f"{flag(name)} {written}: no such {'folder or file' if takes_folder else 'file'}.")
    return path


def _name_and_digest(name: str, path: Path) -> str:
    if name.endswith("dataset"):
        # The plan adds the digest of its images, once they are read.
        return printable(path.name)
    with path.open("rb") as file:
        return f"{printable(path.name)}@{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"
