"""From an image file to the square of pixels that is cached. Training and prediction both come through here."""

import itertools
import os
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

Source = str | IO[bytes]

IMAGES_AT_ONCE = 64
LONGEST_ASPECT = 16


@dataclass(frozen=True)
class Preprocessing:
    """Scale the shorter side to `side` and keep the central square. The network sees the middle of that."""

    side: int
    interpolation: str = "bilinear"
    squash: bool = False
    """Scale both sides instead, as some pretrained models expect."""
    bit_depth: int = 0
    """The bits that the values in 16-bit files use; 0 if the user has not said."""

    @classmethod
    def around(cls, image_size: int) -> "Preprocessing":
        """ImageNet's rule, 256 pixels for a crop of 224, at any size."""
        return cls(round(image_size * 256 / 224))

    def __call__(self, source: Source) -> np.ndarray:
        Image.init()
        # Pillow hands EPS to Ghostscript, whatever the file's name says.
        with Image.open(source, formats=[name for name in Image.ID if name != "EPS"]) as file:
            # A large JPEG decodes several times faster at a reduced scale. Twice the target leaves no trace.
            file.draft(None, (2 * self.side, 2 * self.side))
            return np.asarray(self._square(_as_rgb(ImageOps.exif_transpose(file), self.bit_depth)))

    def _square(self, image: Image.Image) -> Image.Image:
        side, resampling = self.side, Image.Resampling[self.interpolation.upper()]
        if self.squash:
            return image.resize((side, side), resampling)
        if max(image.size) > LONGEST_ASPECT * min(image.size):
            # Scaling all of a thin strip could take gigabytes.
            return ImageOps.fit(image, (side, side), resampling)
        width, height = (side * length // min(image.size) for length in image.size)
        left, top = round((width - side) / 2), round((height - side) / 2)
        return image.resize((width, height), resampling).crop((left, top, left + side, top + side))


def _as_rgb(image: Image.Image, bit_depth: int) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        # Pillow's own conversion clips these at 255, which leaves a 16-bit image white.
        values = np.asarray(image, np.float32) / (1 if image.mode == "F" else 2 ** (bit_depth or 16) - 1)
        if not (values.min() >= 0 and values.max() <= 1):
            raise ValueError("its values lie outside 0 to 1 as floats, or 0 to 65535 as integers")
        image = Image.fromarray(np.round(values * 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def decode_all(sources: Iterable[Source], preprocessing: Preprocessing) -> Iterator[np.ndarray | str]:
    """Each image in turn, or why it cannot be read."""

    def decode(source: Source) -> np.ndarray | str:
        try:
            return preprocessing(source)
        except UnidentifiedImageError:
            return "it is empty, or in no image format that Pillow reads"
        except Exception as error:  # Pillow's decoders raise many kinds on a damaged file.
            return getattr(error, "strerror", None) or str(error)

    waiting = iter(sources)
    with ThreadPoolExecutor(min(os.cpu_count() or 1, 16)) as pool:
        while some := list(itertools.islice(waiting, IMAGES_AT_ONCE)):
            yield from pool.map(decode, some)
