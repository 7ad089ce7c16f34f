"""Class names and probabilities for new images, from a finished run."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps

from facil_lt.core.devices import choose_device
from facil_lt.core.errors import FacilError
from facil_lt.core.text import printable
from facil_lt.data.cache import short_digest
from facil_lt.data.decoding import Source, decode_all
from facil_lt.data.listing import files_under, is_image
from facil_lt.model.lineage import model_file
from facil_lt.runner.saved_model import read_model
from facil_lt.training.features import encoding_batch_size

PathLike = str | os.PathLike[str]
Given = PathLike | Image.Image | np.ndarray


@dataclass(frozen=True)
class Prediction:
    image: str
    """The file, or for an image in memory its position, such as `image 0`."""
    classes: list[str]
    """Likeliest first. Empty if the image could not be read."""
    probabilities: list[float]
    problem: str | None = None
    unfamiliar: bool | None = None
    """Whether it is far from every class. None if the model has no threshold for that."""
    trained_on: bool = False


def _expanded(images: Given | Iterable[Given]) -> Iterator[Given]:
    """With each folder's images in its place, and each image of a batch."""
    if isinstance(images, str | os.PathLike) and os.path.isdir(images):
        if not (inside := list(filter(is_image, files_under(os.fspath(images))))):
            raise FacilError(f"{images} has no images.")
        yield from inside
    elif isinstance(images, str | os.PathLike | Image.Image):
        yield images
    elif isinstance(images, np.ndarray) and images.dtype.kind in "biuf":
        yield from images if images.ndim == 4 else [images]
    elif isinstance(images, Iterable) and not isinstance(images, torch.Tensor):
        yield from itertools.chain.from_iterable(map(_expanded, images))
    else:
        raise FacilError(f"An image is a path, a PIL image or a NumPy array, not {type(images).__name__}.")


def _source(image: Given) -> Source:
    """An image in memory becomes a lossless file, so that it is prepared exactly as a file is."""
    if isinstance(image, str | os.PathLike):
        return os.fspath(image)
    if isinstance(image, np.ndarray):
        if image.dtype != np.uint8 or image.ndim < 2 or not image.size or image.shape[2:] not in ((), (3,), (4,)):
            raise FacilError(f"An array must be uint8, as height × width × RGB, not {image.dtype} of {image.shape}.")
        image = Image.fromarray(image)
    upright = ImageOps.exif_transpose(image)
    upright.save(file := io.BytesIO(), "PNG" if upright.has_transparency_data else "TIFF", compression="raw")
    file.seek(0)
    return file


class Predictor:
    """The model in a run's folder. It needs neither the dataset nor the hub."""

    def __init__(
        self,
        run: PathLike,
        device: str = "auto",
        approach: str | None = None,
        stage2: str | None = None,
        bit_depth: int = 0,
    ) -> None:
        """`approach` and `stage2` are the files of the plug-ins that trained the run, if any did."""
        self.folder = (file := model_file(Path(run))).parent
        self.model = read_model(file, choose_device(device), approach, stage2)
        self.class_names = self.model.class_names
        self._encoder, self._preprocessing = self.model.learner.network.frozen(), self.model.reading(bit_depth)

    def predict(self, images: Given | Iterable[Given], top: int = 3) -> list[Prediction]:
        """The `top` likeliest classes of each file, image under a folder, PIL image and array."""
        predictions = list(self.stream(list(_expanded(images)), top))
        if problems := [prediction.problem for prediction in predictions if prediction.problem]:
            raise FacilError("\n".join(problems))
        return predictions

    def stream(self, images: Sequence[Given], top: int) -> Iterator[Prediction]:
        """As `predict`, but one at a time, and going on past an unreadable file."""
        if top < 1:
            raise FacilError(f"top must be at least 1, not {top}.")
        learner = self.model.learner
        names = (
            printable(os.fspath(image)) if isinstance(image, str | os.PathLike) else f"image {position}"
            for position, image in enumerate(images)
        )
        decoded = zip(names, decode_all(map(_source, images), self._preprocessing), strict=True)
        batch_size = encoding_batch_size(learner.device, learner.settings.image_size)
        while batch := list(itertools.islice(decoded, batch_size)):
            answers = self._answers([pixels for _, pixels in batch if not isinstance(pixels, str)])
            for name, pixels in batch:
                if isinstance(pixels, str):
                    yield Prediction(name, [], [], f"Cannot read {name}: {pixels}.")
                    continue
                probabilities, unfamiliar, seen = next(answers)
                best = np.argsort(-probabilities, kind="stable")[:top]
                classes = [self.class_names[label] for label in best]
                mark = None if self.model.threshold is None else unfamiliar
                yield Prediction(name, classes, probabilities[best].tolist(), None, mark, seen)

    @torch.no_grad()
    def _answers(self, images: list[np.ndarray]) -> Iterator[tuple[np.ndarray, bool, bool]]:
        model, learner = self.model, self.model.learner
        inputs = learner.approach.test_transform(torch.from_numpy(np.stack(images)).to(learner.device), torch.empty(0))
        scores, unfamiliar = model.read_out(self._encoder.encode(inputs)[0])
        seen = model.has_seen(np.array([short_digest(image) for image in images]))
        yield from zip(scores.cpu().double().softmax(1).numpy(), unfamiliar.tolist(), seen.tolist(), strict=True)
