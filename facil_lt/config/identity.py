"""What a run is. Its folder, "already finished", its paper cell and its row in a report all follow from `identity`."""

import functools
import hashlib
import json
from collections.abc import Mapping
from typing import Any

from facil_lt.config.setup import Setup, resolve, with_defaults

Identity = frozenset[tuple[str, Any]]

REPEATS = ("seed", "precision")
"""Runs that differ only in these are repeats of one experiment."""
TRAINING_SETTINGS = ("epochs", "lr", "momentum", "weight_decay", "batch_size", "augment", "freeze_batchnorm")


def effective(setup: Setup) -> dict[str, Any]:
    """The values, with one spelling for those that give the same run."""
    values = dict(setup.values)
    if "approach_source" not in values and not setup.approach_part.cls.restores_accidents(setup):
        values["as_published"] = False
    for name, part in (("approach_source", setup.approach_part), ("stage2_source", setup.stage_part)):
        if part.source and part.source.format1_is_whole and values.get(name) == part.source.format1_digest:
            values[name] = part.source.digest
    return values


def identity(setup: Setup, apart_from: tuple[str, ...] = ()) -> Identity:
    """Equal for runs that are the same, if their images are the same too."""
    values = ((name, value) for name, value in effective(setup).items() if name not in apart_from)
    return frozenset((name, tuple(value) if isinstance(value, list) else value) for name, value in values)


def run_key(setup: Setup, data_digest: str) -> str:
    return hashlib.sha256(json.dumps([sorted(identity(setup)), data_digest]).encode()).hexdigest()[:12]


def experiment_of(given: Mapping[str, Any]) -> Identity:
    """The identity that the repeats of these flags share."""
    return _experiment_of(json.dumps(dict(given), sort_keys=True))


@functools.cache
def _experiment_of(given: str) -> Identity:
    return identity(resolve(json.loads(given)), REPEATS)


def departures(setup: Setup, preset: str | None = None) -> dict[str, Any]:
    """The flags that give these settings, besides the dataset and the method. For people: no run is known by them."""
    steering = ("pretrained", "epochs", "lt", "schedule", "network", "memory")
    given = {name: setup.values[name] for name in steering} | ({"preset": preset} if preset else {})
    defaults = with_defaults(given, setup.dataset_spec, setup.approach_part, setup.stage_part)[1]
    unnamed = ("dataset", "approach", "stage2", "approach_source", "stage2_source")
    return {n: value for n, value in effective(setup).items() if n not in unnamed and defaults.get(n) != value}


def nearest_preset(setup: Setup) -> tuple[str, dict[str, Any]]:
    """The approach's preset that these settings are closest to, and the method's values that differ from it."""
    presets = {} if setup.pretrained else setup.approach_part.cls.presets
    method = {*TRAINING_SETTINGS, *setup.approach_part.options, *setup.stage_part.options}.union(*presets.values())
    changes = [(preset, {n: v for n, v in departures(setup, preset).items() if n in method}) for preset in presets]
    return min(changes, key=lambda pair: ("epochs" in pair[1], len(pair[1])), default=("", {}))


def matching_preset(setup: Setup) -> str | None:
    """The preset that these settings are, unless any value of the method is overridden."""
    preset, changes = nearest_preset(setup)
    usual_stage = setup.stage2 == setup.approach_part.cls.defaults.get("stage2", "none")
    return preset if preset and usual_stage and not changes else None
