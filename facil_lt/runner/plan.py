"""A run before it trains: its settings, its data, its tasks and its folder."""

import dataclasses
import functools
import itertools
import os
import re
import sys
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from facil_lt.config.identity import identity, matching_preset, run_key
from facil_lt.config.parts import Part
from facil_lt.config.setup import Setup, resolve, restore
from facil_lt.core.code import PACKAGE, digest_of, file_of, reached_from
from facil_lt.core.devices import choose_device, native_precision
from facil_lt.core.errors import FacilError
from facil_lt.core.options import flag
from facil_lt.core.records import RECORD_NAME, Record, read_record
from facil_lt.core.workspace import Workspace
from facil_lt.data.assembly import refuse_a_draw
from facil_lt.data.auxiliary import load_auxiliary
from facil_lt.data.choices import CHOICE_NAMES
from facil_lt.data.dataset import Dataset
from facil_lt.data.decoding import Preprocessing
from facil_lt.data.scenario import Scenario, build_scenario, split_classes
from facil_lt.networks.catalog import is_from_library, usual_size
from facil_lt.networks.libraries import find_model
from facil_lt.papers.published import paper_cells
from facil_lt.training.task import TaskSize

_SCORING_AND_TRAINING = ("experiment", "learner", "exemplars", "search", "evaluator", "metrics")


class RunFolders:
    """A results folder's runs, listed once. A record says what it is: its folder may be named by another release."""

    def __init__(self, results: Path) -> None:
        self.root = Path(results) / "runs"
        self._records: dict[Path, Record | None] = {}

    @functools.cached_property
    def _by_title(self) -> dict[str, list[Path]]:
        folders = defaultdict(list)
        for name in sorted(os.listdir(self.root)) if self.root.is_dir() else ():
            folders[name.rpartition("_")[0]].append(self.root / name)
        return folders

    def folder_of(self, plan: "Plan") -> Path:
        own = self.root / f"{plan.title}_{run_key(plan.settings, plan.scenario.digest)}"
        others = () if own.exists() else self._by_title.get(plan.title, ())
        return next((folder for folder in others if (found := self._record(folder)) and plan.made(found)), own)

    def _record(self, folder: Path) -> Record | None:
        if folder not in self._records:
            self._records[folder] = None
            with suppress(FacilError):
                record = read_record(folder / RECORD_NAME)
                self._records[folder] = {name: record[name] for name in ("settings", "data_digest")}
        return self._records[folder]


@dataclass(frozen=True)
class Plan:
    settings: Setup
    workspace: Workspace
    device: torch.device
    dataset: Dataset
    scenario: Scenario
    folders: RunFolders
    auxiliary: Dataset | None = None
    """The images of `--aux-dataset`, all in the training split and all labelled 0."""

    @property
    def title(self) -> str:
        """The readable part of the run's name."""
        s = self.settings
        method = f"{s.approach}+{s.stage2}" if s.has_stage else s.approach
        tail = s.lt if s.rho == 1 else f"{s.lt}{s.rho:g}"
        length = f"{s.epochs}ep" if self.trained_tasks else "pretrained"
        return re.sub(r"[^\w.+-]", "-", f"{s.dataset[:40]}_{tail}_{s.tasks}steps_{method[:40]}_{length}_seed{s.seed}")

    @functools.cached_property
    def folder(self) -> Path:
        return self.folders.folder_of(self)

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def code_digest(self) -> str:
        """Of the package's code that trains and scores this method. A plug-in's own is among the settings."""
        return _code_digest(self.settings.approach_part, self.settings.stage_part)

    @property
    def skipped_tasks(self) -> list[int]:
        """The steps too small for a first stage."""
        sizes = zip(self.scenario.images_per_task, self.scenario.classes_per_task, strict=True)
        limit = self.settings.skip_tiny_tasks
        return [task for task, (images, classes) in enumerate(sizes) if task and images <= limit * classes]

    @property
    def trained_tasks(self) -> list[int]:
        """The tasks that have a first stage."""
        return [task for task, epochs in enumerate(self.epochs_per_task) if epochs]

    @functools.cached_property
    def epochs_per_task(self) -> list[int]:
        classes, skipped = self.scenario.classes_per_task, self.skipped_tasks
        counts = self.scenario.images_per_task, self.training_images(), classes, itertools.accumulate(classes)
        epochs = functools.partial(self.settings.approach_part.cls.first_stage_epochs, self.settings)
        return [0 if size.index in skipped else epochs(size) for size in map(TaskSize, itertools.count(), *counts)]

    def training_images(self) -> list[int]:
        """Images in an epoch of each task, exemplars included."""
        settings, scenario = self.settings, self.scenario
        totals = []
        for task, new in enumerate(scenario.images_per_task):
            old = [len(rows) for rows in scenario.train[: scenario.classes_of(task).start]]
            if old and not settings.approach_part.cls.keeps_all_images:
                old = [min(count, settings.exemplars_per_class(len(old))) for count in old]
            totals.append(new + sum(old))
        return totals

    def made(self, record: Record) -> bool:
        """Whether the record is of this very run."""
        ours = self.settings
        if record["data_digest"] != self.scenario.digest:
            return False
        return identity(restore(record["settings"], ours.approach_part, ours.stage_part)) == self._identity

    @functools.cached_property
    def _identity(self) -> object:
        return identity(self.settings)

    def finished_record(self) -> Record | None:
        path = self.folder / RECORD_NAME
        if not path.exists():
            return None
        record = read_record(path)
        if not self.made(record):
            raise FacilError(f"{path} holds a run with other settings. Move it, or replace it with --force.")
        return record

    def describe(self) -> dict[str, Any]:
        """What `--dry-run --json` prints, and how a record begins."""
        scenario = self.scenario
        return {
            "name": self.name,
            "settings": dict(self.settings.values),
            "preset": matching_preset(self.settings),
            "method": _looks(self.settings),
            "paper_cells": paper_cells(self.settings),
            "data_digest": scenario.digest,
            "class_order": scenario.class_order,
            "class_names": [self.dataset.class_names[label] for label in scenario.class_order],
            "classes_per_task": scenario.classes_per_task,
            "images_per_class": scenario.images_per_class,
            "images_per_task": scenario.images_per_task,
            "test_images_per_class": [len(rows) for rows in scenario.test],
            "labels_from": self.dataset.labels_from,
            "test_from": self.dataset.test_from,
            "copies_left_out": scenario.copies_left_out,
            "skipped_tasks": self.skipped_tasks,
            **({"skipped_problems": list(self.dataset.skipped)} if self.dataset.skipped else {}),
        }


def check_steps(settings: Setup, classes_per_step: list[int]) -> None:
    """A softmax over a step's own classes has nothing to learn from when there is only one."""
    approach = settings.approach_part.cls
    isolated = approach.isolates_heads and not settings.keeps_exemplars
    if 1 in classes_per_step and (approach.separates_new_classes or isolated):
        fewer = sum(classes_per_step) // 2
        raise FacilError(
            f"{settings.approach}{' without exemplars' if isolated else ''} learns new classes only against one "
            f"another, so every step needs at least two{f': give --tasks {fewer} or fewer' if fewer else ''}."
        )


def _looks(settings: Setup) -> dict[str, str]:
    """Kept in the record, since a report never opens a plug-in."""
    approach, stage = settings.approach_part, settings.stage_part
    return {"approach": approach.label, "stage2": stage.label, "colour": approach.colour}


@functools.cache
def _code_digest(*parts: Part[Any]) -> str:
    files = {file_of(sys.modules.get(cls.__module__)) for part in parts for cls in part.cls.__mro__}
    shared = [PACKAGE / "runner" / f"{name}.py" for name in _SCORING_AND_TRAINING] + [PACKAGE / "data" / "scenario.py"]
    return digest_of(reached_from([*shared, *(file for file in files if file.is_relative_to(PACKAGE))]))


def preprocessing_for(settings: Setup) -> Preprocessing:
    """How image files are scaled for this run: as the pretrained model expects, or else by ImageNet's rule."""
    if not settings.pretrained:
        return dataclasses.replace(Preprocessing.around(settings.image_size), bit_depth=settings.bit_depth)
    if settings.raw_pixels:
        return Preprocessing(settings.image_size, "bicubic", squash=True, bit_depth=settings.bit_depth)
    model = find_model(settings.network)
    return Preprocessing(model.scaled_side(settings.image_size), model.interpolation, model.squash, settings.bit_depth)


def make_plan(
    given: Mapping[str, Any], workspace: Workspace, folders: RunFolders | None = None, dataset: Dataset | None = None
) -> Plan:
    """Many plans can share their `folders`. A `dataset` stands in for the one that the settings name."""
    settings, device = resolve(given), choose_device(workspace.device)
    if not settings.dataset_spec.is_own:
        refuse_a_draw(settings, settings.dataset)
        if name := next((name for name in CHOICE_NAMES if settings.values[name]), None):
            raise FacilError(
                f"{flag(name)} is for your own images: give --dataset their folder, not {settings.dataset}."
            )
    model = find_model(settings.network) if is_from_library(settings.network) else None
    if model and settings.dataset_spec.is_own and "image_size" not in {**settings.approach_part.cls.defaults, **given}:
        given = {**given, "image_size": usual_size(settings.network, model.size)}
        settings = settings.replace(image_size=given["image_size"])
    dataset = dataset or settings.dataset_spec.load(workspace.data_dir, settings, preprocessing_for(settings))
    if settings.dataset_spec.is_own:
        settings = resolve(given, len(dataset.class_names))
    if settings.precision == "auto":
        settings = settings.replace(precision=native_precision(device))
    if settings.image_size > (side := dataset.preprocessing.side) and not model:
        raise FacilError(f"--image-size {settings.image_size} is larger than {settings.dataset}'s {side} pixels.")

    auxiliary = None
    if path := settings.files.get("aux_dataset"):
        auxiliary = load_auxiliary(path, dataset, settings.skip_problems)
        settings = settings.replace(aux_dataset=f"{settings.values['aux_dataset']}@{auxiliary.digest[:12]}")
    scenario = build_scenario(dataset, settings)
    if settings.task_sizes == split_classes(len(dataset.class_names), settings.base_classes, settings.tasks):
        settings = settings.replace(task_sizes=[])
    check_steps(settings, scenario.classes_per_task[1:])
    return Plan(settings, workspace, device, dataset, scenario, folders or RunFolders(workspace.results), auxiliary)
