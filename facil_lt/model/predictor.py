"""Class names and probabilities for new images, from a finished run."""

import itertools
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from facil_lt.core.devices import choose_device
from facil_lt.core.errors import FacilError
from facil_lt.core.text import printable
from facil_lt.data.decoding import decode_all
from facil_lt.data.listing import files_under, is_image
from facil_lt.runner.saved_model import model_file, read_model
from facil_lt.training.features import encoding_batch_size

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Prediction:
    image: str
    classes: list[str]
    """Likeliest first. Empty if the image could not be read."""
    probabilities: list[float]
    problem: str | None = None


def find_images(paths: PathLike | Iterable[PathLike]) -> list[str]:
    """Files as they are given, and the images under each folder."""
    found = []
    for path in [paths] if isinstance(paths, str | os.PathLike) else paths:
        inside = list(filter(is_image, files_under(os.fspath(path)))) if os.path.isdir(path) else [os.fspath(path)]
        if not inside:
            raise FacilError(f"{path} has no images.")
        found += inside
    return found


class Predictor:
    """The model in a run's folder. It needs neither the dataset nor the hub."""

    def __init__(
        self, run: PathLike, device: str = "auto", approach: str | None = None, stage2: str | None = None
    ) -> None:
        """`approach` and `stage2` are the files of the plug-ins that trained the run, if any did."""
        self._model = read_model(model_file(Path(run)), choose_device(device), approach, stage2)
        self._encoder = self._model.learner.network.frozen()
        self.class_names = self._model.class_names

    def predict(self, images: PathLike | Iterable[PathLike], top: int = 3) -> list[Prediction]:
        """The `top` likeliest classes of each image file, and of each image under a folder."""
        predictions = list(self.stream(find_images(images), top))
        if problems := [prediction.problem for prediction in predictions if prediction.problem]:
            raise FacilError("\n".join(problems))
        return predictions

    def stream(self, files: list[str], top: int) -> Iterator[Prediction]:
        """As `predict`, but one at a time, and going on past an unreadable file."""
        if top < 1:
            raise FacilError(f"top must be at least 1, not {top}.")
        learner = self._model.learner
        decoded = zip(map(printable, files), decode_all(files, self._model.preprocessing), strict=True)
        while batch := list(
            itertools.islice(decoded, encoding_batch_size(learner.device, learner.settings.image_size))
        ):
            readable = [pixels for _, pixels in batch if not isinstance(pixels, str)]
            rows = iter(self._probabilities(np.stack(readable)) if readable else ())
            for name, pixels in batch:
                if isinstance(pixels, str):
                    yield Prediction(name, [], [], f"Cannot read {name}: {pixels}.")
                else:
                    best = np.argsort(-(row := next(rows)), kind="stable")[:top]
                    yield Prediction(name, [self.class_names[label] for label in best], row[best].tolist())

    @torch.no_grad()
    def _probabilities(self, pixels: np.ndarray) -> np.ndarray:
        learner = self._model.learner
        inputs = learner.approach.test_transform(torch.from_numpy(pixels).to(learner.device), torch.empty(0))
        scores = learner.scores(self._encoder.encode(inputs)[0])
        return (self._model.scale * scores.cpu().double()).softmax(1).numpy()
