"""Adding classes to a saved model: one more task, with the model's exemplars in place of its dataset."""

import hashlib
import json
import math
import os
import re
import time
from pathlib import Path
from typing import Any

import numpy as np

from facil_lt.core.devices import choose_device, tune_process
from facil_lt.core.errors import FacilError
from facil_lt.core.files import write_atomically
from facil_lt.core.provenance import provenance
from facil_lt.core.records import to_json
from facil_lt.core.text import printable
from facil_lt.data.assembly import assemble
from facil_lt.data.dataset import Dataset, Pixels
from facil_lt.data.layouts import read_listing
from facil_lt.model.predictor import PathLike
from facil_lt.runner.experiment import discard_phases, own_cache
from facil_lt.runner.learner import Learner
from facil_lt.runner.metrics import percent
from facil_lt.runner.plan import check_steps
from facil_lt.runner.saved_model import SavedModel, calibrate, model_file, read_exemplars, read_model
from facil_lt.training.features import FeatureStore
from facil_lt.training.images import Images
from facil_lt.training.loop import Trainer, holding
from facil_lt.training.observer import Observer
from facil_lt.training.task import Task

SUMMARY_NAME = "learned.json"


class _Joined:
    """The exemplars and then the new images, indexed by rows as one array."""

    def __init__(self, first: np.ndarray, second: Pixels) -> None:
        self.first, self.second = first, second
        self.shape = (len(first) + len(second), *second.shape[1:])
        self.nbytes = math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, chosen: Any) -> np.ndarray:
        rows = np.arange(len(self))[chosen]
        pixels, early = np.empty((len(rows), *self.shape[1:]), np.uint8), rows < len(self.first)
        pixels[early], pixels[~early] = self.first[rows[early]], self.second[rows[~early] - len(self.first)]
        return pixels


def _new_classes(model: SavedModel, path: Path, skip_problems: bool) -> Dataset:
    settings, approach = model.learner.settings, model.learner.approach
    if approach.keeps_all_images or settings.values.get("aux_dataset"):
        raise FacilError(f"{settings.approach} needs images that a saved model does not hold. Use `train` instead.")
    if not path.exists():
        raise FacilError(f"{path}: no such folder or file.")
    listing = read_listing(path)
    labels = {entry.label.casefold() for entry in listing.entries}
    if known := [name for name in model.class_names if name.casefold() in labels]:
        raise FacilError(f"The model knows {', '.join(known)} already. {path} must hold new classes only.")
    dataset = assemble(listing, path, settings.replace(skip_problems=skip_problems), model.preprocessing, False)
    if 0 < settings.memory < approach.classes + len(dataset.class_names):
        raise FacilError(f"The model's memory of {settings.memory} images cannot hold one of each class any more.")
    check_steps(settings, [len(dataset.class_names)])
    return dataset


def _accuracy(learner: Learner, images: Images) -> float | None:
    if not len(images):
        return None
    return percent(np.mean(learner.scores(learner.features(images)).argmax(1).cpu().numpy() == images.labels))


def _extend(model: SavedModel, source: Path, dataset: Dataset, folder: Path, observer: Observer) -> dict[str, Any]:
    learner, started, first = model.learner, time.perf_counter(), len(model.class_names)
    device, seed, index = learner.device, learner.settings.seed, len(learner.approach.classes_per_task)
    exemplars, labels = read_exemplars(source, model)
    store = FeatureStore(_Joined(exemplars, dataset.train.images), folder.name, device, observer)
    everything = Images(store, np.arange(len(store.pixels)), np.concatenate([labels, first + dataset.train.labels]))
    old, new = everything[: len(labels)], everything[len(labels) :]
    task = Task(index, new, old, new[:0], seed)
    trainer = Trainer(device, seed, folder.name, own_cache(folder), None, observer)

    def train(phase: Any) -> None:
        trainer.train(index, phase)

    for phase in learner.first_stage(task, len(dataset.class_names)):
        train(phase)
    kept = learner.remember(task)
    learner.second_stage(task, train)
    scale = calibrate(learner, task.validation, kept if len(kept) else new)
    SavedModel(learner, model.class_names + dataset.class_names, model.preprocessing, scale).write(folder, kept)

    test_store = FeatureStore(dataset.test.images, f"{folder.name}/test", device, observer)
    test = Images(test_store, np.arange(len(dataset.test.labels)), first + dataset.test.labels)
    return {
        "name": folder.name,
        "extends": source.absolute().parent.name,
        "old_classes": model.class_names,
        "new_classes": dataset.class_names,
        "images_per_new_class": np.bincount(dataset.train.labels).tolist(),
        "skipped_problems": list(dataset.skipped),
        "data_digest": dataset.digest[:16],
        "old_exemplar_accuracy": _accuracy(learner, old),
        "new_test_accuracy": _accuracy(learner, test),
        "seconds": round(time.perf_counter() - started, 2),
        **provenance(device),
    }


def learn(
    run: PathLike,
    images: PathLike,
    results: PathLike = "results",
    device: str = "auto",
    approach: str | None = None,
    skip_problems: bool = False,
    observer: Observer | None = None,
    stage2: str | None = None,
) -> Path:
    """Add the classes in `images` to a run's model. Returns the new model's folder; the run is only read."""
    observer, source, path = observer or Observer(), model_file(Path(run)), Path(os.path.abspath(images))
    model = read_model(source, choose_device(device), approach, stage2)
    dataset = _new_classes(model, path, skip_problems)
    for remark in (*dataset.notes, *(f"Skipped: {problem}" for problem in dataset.skipped)):
        observer.message(remark)
    with source.open("rb") as file:
        identity = hashlib.file_digest(file, lambda: hashlib.sha256(dataset.digest.encode())).hexdigest()[:8]
    title = re.sub(r"[^\w.+-]", "-", f"{model.learner.settings.dataset[:40]}+{printable(path.name)[:40]}")
    folder = Path(results) / "learned" / f"{title}_{identity}"

    with holding(folder / "lock", observer, "Waiting for another process that is learning these classes."):
        if not (folder / SUMMARY_NAME).exists():
            tune_process(model.learner.device, None)
            summary = _extend(model, source, dataset, folder, observer)
            write_atomically(folder / SUMMARY_NAME, to_json(summary))
            discard_phases(folder)
    return folder


def read_summary(folder: Path) -> dict[str, Any]:
    return json.loads((folder / SUMMARY_NAME).read_bytes())
