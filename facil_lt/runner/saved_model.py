"""A run's final model: all that `predict` and `learn` need, as two safetensors files that hold no code."""

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.torch
import torch
from torch import Tensor

from facil_lt.config.parts import APPROACHES, STAGES, Part, Registry
from facil_lt.config.setup import restore
from facil_lt.core.devices import native_precision
from facil_lt.core.errors import FacilError
from facil_lt.core.files import write_atomically
from facil_lt.data.dataset import Pixels
from facil_lt.data.decoding import Preprocessing
from facil_lt.runner.learner import Learner
from facil_lt.training.feature_cache import SharedFeatures
from facil_lt.training.features import FeatureStore
from facil_lt.training.observer import Observer

MODEL_NAME, EXEMPLARS_NAME = "model.safetensors", "exemplars.safetensors"
MODEL_FORMAT = 2
"""Format 1 has no checksums, threshold or list of images, and its exemplars are always pixels."""


def _checksum(tensors: Mapping[str, Tensor], text: str = "") -> str:
    digest = hashlib.sha256(text.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(ascii((name, tuple(tensor.shape))).encode())
        if tensor.numel():
            digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _on_host(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.cpu().clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}


@dataclass(frozen=True)
class SavedModel:
    learner: Learner
    class_names: list[str]
    preprocessing: Preprocessing
    scale: float = 1.0
    """The factor that makes the learner's scores log-probabilities."""
    threshold: float | None = None
    """An image is unfamiliar if its cosine with every class mean is below this."""
    seen: np.ndarray = field(default_factory=lambda: np.empty((0, 2), np.int64))
    """The digest and the label of each image that it trained on."""
    lists_all_seen: bool = True
    """False for a model of format 1, and for those that extend one."""
    exemplars_checksum: str | None = None

    @property
    def refits(self) -> bool:
        """Whether its exemplars are the features of every image in `seen`."""
        return self.lists_all_seen and self.learner.refits

    def has_seen(self, digests: np.ndarray) -> np.ndarray:
        return np.isin(digests, self.seen[:, 0])

    def reading(self, bit_depth: int) -> Preprocessing:
        """Its preprocessing, for files whose bit depth may differ from that of its training images."""
        return dataclasses.replace(self.preprocessing, bit_depth=bit_depth or self.preprocessing.bit_depth)

    def store(self, pixels: Pixels, name: str, observer: Observer) -> FeatureStore:
        """Further images, whose features are shared with runs if the backbone is as they have it."""
        fixed = self.learner.refits and self.learner.settings.pretrained
        return FeatureStore(pixels, name, self.learner.device, observer, SharedFeatures(name) if fixed else None, fixed)

    def read_out(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Log-probabilities less a constant, and whether each image is unfamiliar. Without a threshold, none is."""
        cosines = self.learner.nearest_mean_scores(features).amax(1)
        return self.scale * self.learner.scores(features), cosines < (-2 if self.threshold is None else self.threshold)

    def write(self, folder: Path, exemplars: Mapping[str, Tensor]) -> None:
        if exemplars := _on_host(exemplars):
            write_atomically(folder / EXEMPLARS_NAME, safetensors.torch.save(exemplars))
        description = {
            "format": MODEL_FORMAT,
            "settings": dict(self.learner.settings.values),
            "class_names": self.class_names,
            "classes_per_task": self.learner.approach.classes_per_task,
            "preprocessing": dataclasses.asdict(self.preprocessing),
            "scale": self.scale,
            "threshold": self.threshold,
            "lists_all_seen": self.lists_all_seen,
            "exemplars_checksum": _checksum(exemplars),
            "seen": self.seen.astype("<i8").tobytes().hex(),
        }
        tensors, text = _on_host(self.learner.state_dict()), json.dumps(description)
        metadata = {"facil_lt": text, "checksum": _checksum(tensors, text)}
        write_atomically(folder / MODEL_NAME, safetensors.torch.save(tensors, metadata))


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


def stated_checksum(path: Path) -> str:
    """What tells one model from another, without reading its weights. Empty for format 1."""
    with _reading(path), safetensors.safe_open(path, "pt") as file:
        return file.metadata().get("checksum", "")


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
            metadata = file.metadata()
        description, tensors = json.loads(metadata["facil_lt"]), safetensors.torch.load_file(path)
        if description["format"] > MODEL_FORMAT:
            raise FacilError(f"{path} has format {description['format']}, which needs a newer facil-lt.")
        if description["format"] != 1 and metadata["checksum"] != _checksum(tensors, metadata["facil_lt"]):
            raise ValueError("its checksum does not match")
        values = description["settings"]
        settings = restore(values, _part_of(values, APPROACHES, approach), _part_of(values, STAGES, stage2))
        if native_precision(device) == "fp32":
            settings = settings.replace(precision="fp32")
        learner = Learner(settings, device)
        learner.restore(description["classes_per_task"], tensors)
        return SavedModel(
            learner,
            description["class_names"],
            Preprocessing(**description["preprocessing"]),
            description["scale"],
            description.get("threshold"),
            np.frombuffer(bytes.fromhex(description.get("seen", "")), "<i8").reshape(-1, 2),
            description.get("lists_all_seen", False),
            description.get("exemplars_checksum"),
        )


def read_exemplars(model_path: Path, model: SavedModel) -> dict[str, Tensor]:
    """Their `labels`, with their `features` by image and view if the model refits, and else their `images`."""
    side, path = model.preprocessing.side, model_path.with_name(EXEMPLARS_NAME)
    if not (model.refits or model.learner.settings.keeps_exemplars):
        return {"images": torch.empty(0, side, side, 3, dtype=torch.uint8), "labels": torch.empty(0, dtype=torch.int64)}
    if not path.is_file():
        raise FacilError(f"{path} is missing. It holds what this model keeps of its training images.")
    with _reading(path):
        exemplars = safetensors.torch.load_file(path)
        if model.exemplars_checksum:
            fits = model.exemplars_checksum == _checksum(exemplars)
        else:
            labels, classes = exemplars["labels"].tolist(), set(range(len(model.class_names)))
            fits = exemplars["images"].shape == (len(labels), side, side, 3) and set(labels) == classes
    if not fits:
        raise FacilError(f"{path} is damaged, or belongs to another model.")
    return exemplars
