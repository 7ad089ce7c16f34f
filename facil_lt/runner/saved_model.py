"""A run's final model: all that `predict` and `learn` need, as two safetensors files that hold no code."""

import dataclasses
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import safetensors.torch
import torch

from facil_lt.config.parts import APPROACHES, STAGES, Part, Registry
from facil_lt.config.setup import restore
from facil_lt.core.devices import native_precision
from facil_lt.core.errors import FacilError
from facil_lt.core.files import write_atomically
from facil_lt.data.decoding import Preprocessing
from facil_lt.runner.learner import Learner
from facil_lt.runner.plan import Plan
from facil_lt.training.calibration import fit_scale
from facil_lt.training.images import Images

MODEL_NAME, EXEMPLARS_NAME = "model.safetensors", "exemplars.safetensors"
MODEL_FORMAT = 1
CALIBRATION_IMAGES = 1000


@dataclass(frozen=True)
class SavedModel:
    learner: Learner
    class_names: list[str]
    preprocessing: Preprocessing
    scale: float
    """The factor that makes the learner's scores log-probabilities."""

    def write(self, folder: Path, kept: Images) -> None:
        learner = self.learner
        # Joint training's memory is the whole dataset.
        if len(kept) and not learner.approach.keeps_all_images:
            exemplars = {"images": np.ascontiguousarray(kept.store.pixels[kept.rows]), "labels": kept.labels.copy()}
            write_atomically(folder / EXEMPLARS_NAME, safetensors.numpy.save(exemplars))
        description = {
            "format": MODEL_FORMAT,
            "settings": dict(learner.settings.values),
            "class_names": self.class_names,
            "classes_per_task": learner.approach.classes_per_task,
            "preprocessing": dataclasses.asdict(self.preprocessing),
            "scale": self.scale,
        }
        tensors = {name: tensor.cpu().contiguous().clone() for name, tensor in learner.state_dict().items()}
        write_atomically(folder / MODEL_NAME, safetensors.torch.save(tensors, {"facil_lt": json.dumps(description)}))


def calibrate(learner: Learner, held_out: Images, trained_on: Images) -> float:
    """Read-outs differ in scale, so each is fitted: on held-out images, or failing those on training images."""
    if not len(held_out) and learner.stage.is_calibrated:
        return 1.0
    images = held_out if len(held_out) else trained_on
    images = images[:: -(-len(images) // CALIBRATION_IMAGES)]
    return fit_scale(learner.scores(learner.features(images)), images.label_tensor())


def save_model(plan: Plan, learner: Learner, kept: Images) -> None:
    scenario = plan.scenario
    held_out = Images.of_classes(kept.store, scenario.validation, range(len(scenario.class_order)))
    last_task = Images.of_classes(kept.store, scenario.train, scenario.classes_of(len(scenario.classes_per_task) - 1))
    scale = calibrate(learner, held_out, kept if len(kept) else last_task)
    names = [plan.dataset.class_names[label] for label in scenario.class_order]
    SavedModel(learner, names, plan.dataset.preprocessing, scale).write(plan.folder, kept)


def model_file(run: Path) -> Path:
    """In a run's folder, or in a results folder that holds only one model."""
    if run.is_file():
        return run if run.suffix == ".safetensors" else run.with_name(MODEL_NAME)
    found = [path for pattern in ("", "*/", "runs/*/", "learned/*/") for path in sorted(run.glob(pattern + MODEL_NAME))]
    if not found:
        raise FacilError(f"{run} has no {MODEL_NAME}. Give the folder of a finished run, as `train` prints it.")
    if len(found) > 1 and found[0].parent != run:
        raise FacilError(f"{run} holds several models. Give one of them:" + "".join(f"\n  {p.parent}" for p in found))
    return found[0]


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        cause = " ".join(str(error).split())[:200]
        raise FacilError(f"{path} is damaged, or was not written by this version of facil-lt ({cause}).") from error


def _part_of(values: dict[str, str], kind: Registry[Any], plug_in: str | None) -> Part[Any]:
    """A name in a model file is looked up among the built-in methods only: it must never lead to code."""
    name, digest = values[kind.setting], values.get(f"{kind.setting}_source")
    if not digest:
        if plug_in:
            raise FacilError(f"This model's {kind.noun}, {name}, is built in. Leave --{kind.setting} out.")
        return kind.built_in[name]
    if not plug_in:
        raise FacilError(f"This model was trained by the plug-in {name}. Name its file with --{kind.setting}.")
    if not ((source := (part := kind.find(plug_in)).source) and digest in (source.digest, source.format1_digest)):
        raise FacilError(f"{plug_in} is not the code of {name} that this model was trained with.")
    return part


def read_model(path: Path, device: torch.device, approach: str | None = None, stage2: str | None = None) -> SavedModel:
    with _reading(path):
        with safetensors.safe_open(path, "pt") as file:
            description = json.loads(file.metadata()["facil_lt"])
        if description["format"] > MODEL_FORMAT:
            raise FacilError(f"{path} has format {description['format']}, which needs a newer facil-lt.")
        values = description["settings"]
        settings = restore(values, _part_of(values, APPROACHES, approach), _part_of(values, STAGES, stage2))
        if native_precision(device) == "fp32":
            settings = settings.replace(precision="fp32")
        learner = Learner(settings, device)
        learner.restore(description["classes_per_task"], safetensors.torch.load_file(path))
        preprocessing = Preprocessing(**description["preprocessing"])
        return SavedModel(learner, description["class_names"], preprocessing, description["scale"])


def read_exemplars(model_path: Path, model: SavedModel) -> tuple[np.ndarray, np.ndarray]:
    """Their pixels and labels."""
    settings, side, path = model.learner.settings, model.preprocessing.side, model_path.with_name(EXEMPLARS_NAME)
    if not settings.keeps_exemplars:
        return np.empty((0, side, side, 3), np.uint8), np.empty(0, np.int64)
    if not path.is_file():
        raise FacilError(f"{path} is missing. It holds the images that this model keeps of its classes.")
    with _reading(path):
        exemplars = safetensors.numpy.load_file(path)
        images, labels = exemplars["images"], exemplars["labels"]
        if images.shape != (len(labels), side, side, 3) or set(labels.tolist()) != set(range(len(model.class_names))):
            raise ValueError("it belongs to another model")
        return images, labels
