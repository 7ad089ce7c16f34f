"""Adding images to a saved model, with its exemplars in place of its dataset."""

import dataclasses
import functools
import hashlib
import itertools
import math
import os
import re
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from facil_lt.core.devices import choose_device, tune_process
from facil_lt.core.errors import FacilError
from facil_lt.core.files import write_atomically
from facil_lt.core.provenance import provenance
from facil_lt.core.records import to_json
from facil_lt.core.text import plural, printable
from facil_lt.data.assembly import assemble, stop_on
from facil_lt.data.cache import digests_of
from facil_lt.data.choices import NO_CHOICES, LabelChoices
from facil_lt.data.dataset import Dataset, Pixels
from facil_lt.data.layouts import read_listing
from facil_lt.data.layouts.merging import FROM_FOLDERS
from facil_lt.data.listing import class_name
from facil_lt.model.lineage import SUMMARY_NAME, model_file, read_summary, results_of
from facil_lt.model.predictor import PathLike
from facil_lt.runner.evaluator import predicted
from facil_lt.runner.experiment import discard_phases, own_cache
from facil_lt.runner.finishing import save_model
from facil_lt.runner.metrics import percent
from facil_lt.runner.plan import check_steps
from facil_lt.runner.saved_model import MODEL_NAME, SavedModel, read_exemplars, read_model, stated_checksum
from facil_lt.training.images import Images
from facil_lt.training.loop import Trainer, holding
from facil_lt.training.observer import Observer
from facil_lt.training.task import Task


class _Joined:
    """The exemplars and then the new images, indexed by rows as one array."""

    def __init__(self, first: np.ndarray, first_digests: np.ndarray, second: Pixels) -> None:
        self.first, self.second = first, second
        self.digests = np.concatenate([first_digests, digests_of(second, np.arange(len(second)))])
        self.shape = (len(first) + len(second), *second.shape[1:])
        self.nbytes = math.prod(self.shape)
        self.keep = getattr(second, "keep", None)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: Any) -> np.ndarray:
        rows = np.arange(len(self))[chosen]
        pixels, early = np.empty((len(rows), *self.shape[1:]), np.uint8), rows < len(self.first)
        pixels[early], pixels[~early] = self.first[rows[early]], self.second[rows[~early] - len(self.first)]
        return pixels


@dataclasses.dataclass(frozen=True)
class _Lesson:
    """What a folder has to teach a model."""

    dataset: Dataset
    new_classes: list[str]
    label_of: np.ndarray
    """The model's label for each of the dataset's."""
    rows: np.ndarray
    """The training images that the model has not seen."""
    skipped: list[str]

    @property
    def labels(self) -> np.ndarray:
        return self.label_of[self.dataset.train.labels[self.rows]]


def _check_not_subfolders(dataset: Dataset, path: Path, known: set[str]) -> None:
    """Alone in a folder, cat/april/ reads as the class april, although the model knows cats."""
    for entry in dataset.train.entries if dataset.labels_from == FROM_FOLDERS else ():
        names = map(class_name, Path(os.path.relpath(entry.path, path.parent)).parts[:-1])
        above = itertools.takewhile(entry.label.__ne__, names)
        if entry.label not in known and (name := next(filter(known.__contains__, above), None)):
            raise FacilError(
                f"The model knows '{name}', and the folder '{entry.label}' inside it would become a new class. "
                f"Move its images up into '{name}', or move it out of '{name}' if it is a class."
            )


def _lesson(model: SavedModel, path: Path, choices: LabelChoices, skip_problems: bool) -> _Lesson:
    if not path.exists():
        raise FacilError(f"{path}: no such folder or file.")
    settings = model.learner.settings.replace(skip_problems=skip_problems)
    dataset = assemble(read_listing(path, choices), path, settings, model.reading(choices.bit_depth), False)
    known, spellings = set(model.class_names), {name.casefold(): name for name in model.class_names}
    _check_not_subfolders(dataset, path, known)
    new_classes = [name for name in dataset.class_names if name not in known]
    if alike := next((name for name in new_classes if name.casefold() in spellings), None):
        raise FacilError(
            f"The model knows '{spellings[alike.casefold()]}', and {path} has '{alike}'. Rename the latter."
        )

    train, seen = dataset.train, {(digest, model.class_names[label]) for digest, label in model.seen.tolist()}
    learned_as, rows, problems = dict(seen), [], []
    for row, digest in enumerate(digests_of(train.images, np.arange(len(train.labels))).tolist()):
        if digest not in learned_as:
            rows.append(row)
        elif (digest, dataset.class_names[train.labels[row]]) not in seen:
            file = "/".join(Path(train.entries[row].path).parts[-2:])
            problems.append(printable(f"{file} was learned as '{learned_as[digest]}'. To relabel it, train again."))
    stop_on(problems, path, skip_problems, True)

    taught = {dataset.class_names[label] for label in train.labels[rows]}
    new_classes = [name for name in new_classes if name in taught]
    numbers = {name: label for label, name in enumerate(model.class_names + new_classes)}
    label_of = np.array([numbers.get(name, -1) for name in dataset.class_names])
    return _Lesson(dataset, new_classes, label_of, np.array(rows, np.int64), [*dataset.skipped, *problems])


def _check_method(model: SavedModel, lesson: _Lesson) -> None:
    """Other than a model that refits, it learns the images as one more task."""
    settings, approach = model.learner.settings, model.learner.approach
    if approach.keeps_all_images or settings.values.get("aux_dataset"):
        raise FacilError(f"{settings.approach} needs images that a saved model does not hold. Use `train` instead.")
    if known := [model.class_names[label] for label in np.unique(lesson.labels) if label < approach.classes]:
        reason = (
            "It was saved by an earlier release, without its features: train it again with --force"
            if model.learner.refits
            else f"{settings.approach} with --stage2 {settings.stage2} can only add classes. More images of known "
            "classes need a frozen backbone with --stage2 lda or none, as own data has by default"
        )
        raise FacilError(f"The model knows {', '.join(known)} already. {reason}.")
    if 0 < settings.memory < approach.classes + len(lesson.new_classes):
        raise FacilError(f"The model's memory of {settings.memory} images cannot hold one of each class any more.")
    check_steps(settings, [len(lesson.new_classes)])


def _extend(model: SavedModel, exemplars: dict[str, Tensor], lesson: _Lesson, folder: Path, observer: Observer) -> None:
    learner, labels, pixels = model.learner, exemplars["labels"].numpy(), lesson.dataset.train.images
    if model.refits:
        # No pixel of these is ever read: their features are put in below.
        joined = _Joined(np.broadcast_to(np.uint8(0), (len(labels), *pixels.shape[1:])), model.seen[:, 0], pixels)
    else:
        joined = _Joined(images := exemplars["images"].numpy(), digests_of(images, np.arange(len(labels))), pixels)
    store = model.store(joined, folder.name, observer)
    old, new = Images(store, np.arange(len(labels)), labels), Images(store, len(labels) + lesson.rows, lesson.labels)
    extended = dataclasses.replace(model, class_names=model.class_names + lesson.new_classes)

    if model.refits:
        if lesson.new_classes:
            learner.grow(len(lesson.new_classes))
        for transform, features in zip(learner.refit_transforms, exemplars["features"].unbind(1), strict=True):
            store.table(learner.network, transform).put(old.rows, features)
        save_model(folder, dataclasses.replace(extended, seen=model.seen[:0]), old + new, new[:0], new[:0], refit=True)
        return
    task = Task(len(learner.approach.classes_per_task), new, old, new[:0], learner.settings.seed)
    trainer = Trainer(learner.device, task.seed, folder.name, own_cache(folder), None, observer)

    def train(phase: Any) -> None:
        trainer.train(task.index, phase)

    for phase in learner.first_stage(task, len(lesson.new_classes)):
        train(phase)
    kept = learner.remember(task)
    learner.second_stage(task, train)
    save_model(folder, extended, new, new[:0], kept, refit=False)


def _summary(model: SavedModel, lesson: _Lesson, observer: Observer) -> dict[str, Any]:
    """`model` is as it was read, but for its learner."""
    learner, test, old = model.learner, lesson.dataset.test, len(model.class_names)
    counts = np.bincount(lesson.labels, minlength=learner.approach.classes).tolist()
    rows, accuracy = np.arange(len(test.labels)), None
    if len(rows := rows[~model.has_seen(digests_of(test.images, rows))]):
        images = Images(model.store(test.images, "test", observer), rows, lesson.label_of[test.labels[rows]])
        accuracy = percent(np.mean(predicted(learner.scores, len(counts), learner.features(images)) == images.labels))
    return {
        "old_classes": model.class_names,
        "new_classes": lesson.new_classes,
        "images_per_new_class": counts[old:],
        "images_added_per_old_class": counts[:old],
        "skipped_problems": lesson.skipped,
        "data_digest": lesson.dataset.digest[:16],
        "new_test_accuracy": accuracy,
        "finished": datetime.now(UTC).isoformat(timespec="microseconds"),
        **provenance(learner.device),
    }


def _is_whole(folder: Path) -> bool:
    with suppress(FacilError, FileNotFoundError):
        return bool(read_summary(folder)) and (folder / MODEL_NAME).exists()
    return False


def learn(
    run: PathLike,
    images: PathLike,
    results: PathLike | None = None,
    device: str = "auto",
    approach: str | None = None,
    skip_problems: bool = False,
    observer: Observer | None = None,
    stage2: str | None = None,
    choices: LabelChoices = NO_CHOICES,
) -> Path:
    """Add labelled images to a model, which is only read. Returns the new model's folder, or its own if none is new."""
    observer, source, path = observer or Observer(), model_file(Path(run)), Path(os.path.abspath(images))
    model = read_model(source, choose_device(device), approach, stage2)
    lesson = _lesson(model, path, choices, skip_problems)
    dataset = lesson.dataset
    for remark in (*dataset.notes, *(f"Skipped: {problem}" for problem in lesson.skipped)):
        observer.message(remark)
    if seen := len(dataset.train.labels) - len(lesson.rows):
        observer.message(f"Left out: {plural(seen, 'image')} that the model has learned already.")
    if not len(lesson.rows):
        return source.parent
    if not model.refits:
        _check_method(model, lesson)
    exemplars = read_exemplars(source, model)
    with source.open("rb") as file:
        identity = hashlib.file_digest(file, functools.partial(hashlib.sha256, dataset.digest.encode())).hexdigest()
    title = re.sub(r"[^\w.+-]", "-", f"{model.learner.settings.dataset[:40]}+{printable(path.name)[:40]}")
    folder = Path(results_of(source) if results is None else results) / "learned" / f"{title}_{identity[:8]}"

    with holding(folder / "lock", observer, "Waiting for another process that is learning these images."):
        if not _is_whole(folder):
            started = time.perf_counter()
            tune_process(model.learner.device, None)
            _extend(model, exemplars, lesson, folder, observer)
            summary = {
                "name": folder.name,
                "extends": source.resolve().parent.name,
                "extends_checksum": stated_checksum(source),
                **_summary(model, lesson, observer),
            }
            write_atomically(
                folder / SUMMARY_NAME, to_json(summary | {"seconds": round(time.perf_counter() - started, 2)})
            )
            discard_phases(folder)
    return folder
