"""What is refused before a run starts: faulty declarations, settings that conflict, and settings with no effect."""

import difflib
import functools
from typing import Any

from facil_lt.approaches.base import Approach
from facil_lt.config.parts import REGISTRIES, Part
from facil_lt.core.errors import FacilError
from facil_lt.core.options import flag, spell
from facil_lt.core.settings import CORE_OPTIONS, Settings
from facil_lt.data.catalog import DatasetSpec
from facil_lt.networks.catalog import check_network
from facil_lt.stages.base import Stage


@functools.lru_cache(256)
def check_declarations(part: Part[Any]) -> None:
    """A method may have defaults for the shared settings, its own, and those of any method that it can pair with."""
    if taken := sorted(part.options.keys() & CORE_OPTIONS.keys()):
        raise FacilError(f"{part.name} declares {flag(taken[0])}, which facil-lt has already: rename it.")
    others = (other for kind in REGISTRIES if not issubclass(part.cls, kind.root) for other in kind.built_in.values())
    options = {name: option for other in others for name, option in other.options.items()} | CORE_OPTIONS | part.options
    tables = {"defaults": part.cls.defaults, "fixed": part.cls.fixed}
    for group in ("dataset_defaults", "presets"):
        tables |= {f"{group}[{key!r}]": table for key, table in getattr(part.cls, group, {}).items()}
    for title, table in tables.items():
        try:
            for name, value in table.items():
                if name in ("dataset", "approach"):
                    raise FacilError(f"{name} is chosen before the method is read.")
                if name == "protocol":
                    raise FacilError("protocol is only shorthand: give base_classes and tasks.")
                if name not in options:
                    near = "".join(f" Did you mean '{n}'?" for n in difflib.get_close_matches(str(name), options, 1))
                    raise FacilError(f"there is no setting '{name}'.{near}")
                options[name].convert(value)
        except FacilError as error:
            raise FacilError(f"In {part.name}'s {title}: {error}") from error


def check_pair(approach: Part[Approach], stage: Part[Stage]) -> None:
    if both := sorted(approach.options.keys() & stage.options.keys()):
        raise FacilError(f"{approach.name} and {stage.name} both declare {flag(both[0])}: rename one.")


def unused_settings(
    settings: Settings, dataset: DatasetSpec, approach: Part[Approach], stage: Part[Stage]
) -> dict[str, str]:
    """The settings whose values cannot matter to this run, each with the reason."""
    unused = {}
    if settings.lt in ("conventional", "natural"):
        unused["rho"] = f"--lt {settings.lt} keeps every image. To impose a tail, give --lt ordered or shuffled"
        unused["subsample_seed"] = unused["rho"]
    if settings.schedule != "steps":
        unused["milestones"] = f"--schedule {settings.schedule} has no milestones"
    if settings.schedule != "plateau":
        unused |= dict.fromkeys(("lr_patience", "lr_min"), f"this run has --schedule {settings.schedule}")
    if not settings.keeps_exemplars:
        unused["selection"] = "no exemplars are chosen"
    if not settings.pretrained:
        unused["raw_pixels"] = "the network is not --pretrained"
    if not settings.warmup_epochs:
        unused["warmup_lr_factor"] = "there are no --warmup-epochs"
    if not settings.search_tasks:
        unused |= {name: "there are no --search-tasks" for name in CORE_OPTIONS if name.startswith("search_")}
    if settings.class_order:
        unused["order_seed"] = "--class-order sets the order"
    elif settings.lt == "ordered" and dataset.tail_rule == "by-size":
        unused["order_seed"] = "--lt ordered learns the commonest classes first"
    for part in (stage, approach):
        unused |= part.cls.unused_settings(settings)
        unused |= {name: f"{part.name} always has {spell(name, value)}" for name, value in part.cls.fixed.items()}
    return unused


def check_settings(settings: Settings, approach: Part[Approach], stage: Part[Stage]) -> None:
    check_network(settings.network, settings.pretrained)
    for part in (approach, stage):
        if part.cls.needs_exemplars and not (settings.keeps_exemplars or approach.cls.keeps_all_images):
            raise FacilError(f"{part.name} needs images of old classes: give --exemplars or --memory above 0.")
        part.cls.check_settings(settings)
    if (sizes := settings.task_sizes) and (settings.base_classes, settings.tasks) != (sizes[0], len(sizes) - 1):
        raise FacilError(f"A method's default {spell('task_sizes', sizes)} needs base_classes and tasks to match.")
    if settings.stop_after_task > settings.tasks:
        raise FacilError(f"--stop-after-task {settings.stop_after_task} is past the last task, {settings.tasks}.")
    if settings.search_tasks and not (settings.holdout and settings.search_lr_factors):
        raise FacilError("--search-tasks needs --holdout above 0 and at least one of --search-lr-factors.")
    if settings.schedule == "plateau" and (settings.lr_factor == 1 or settings.epochs < settings.lr_patience + 2):
        raise FacilError(
            "--schedule plateau would never lower the rate: it needs --lr-factor above 1, and at least "
            f"{settings.lr_patience + 2} epochs with --lr-patience {settings.lr_patience}."
        )
    if settings.skip_tiny_tasks and not settings.has_stage:
        raise FacilError("--skip-tiny-tasks needs a second stage, or nothing would learn the skipped classes.")
