"""From an image file to the square of pixels that is cached. Training and prediction both come through here."""

import functools
import itertools
import os
import re
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

Source = str | IO[bytes]

IMAGES_AT_ONCE = 64
LONGEST_ASPECT = 16
UNSTATED_DEPTH = (
    "it has 16 bits a value but uses at most 12, so it would come out almost black. "
    "Give --bit-depth 10 or 12 as your camera records, or 16 if the image really is that dark"
)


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
        with _open(source) as file:
            is_deep = _is_deep(file)
            # A large JPEG decodes several times faster at a reduced scale. Twice the target leaves no trace.
            file.draft(None, (2 * self.side, 2 * self.side))
            image = ImageOps.exif_transpose(file)
            return np.asarray(self._square(_as_rgb(self._in_8_bits(image, source) if is_deep else image)))

    def _in_8_bits(self, image: Image.Image, source: Source) -> Image.Image:
        """Pillow's own conversion clips grey at 255, and keeps only the upper byte of colour."""
        values, bits, is_grey = np.asarray(image, np.float32), self.bit_depth or 16, image.mode.startswith("I")
        if not is_grey:
            values = 257 * values[..., :3] if bits == 16 else 256 * values[..., :3] + _lower_bytes(source)
        is_dim = not self.bit_depth and values.max() < 2**12
        # Black is black at any depth.
        if is_dim and (values.any() or (not is_grey and _lower_bytes(source).any())):
            raise ValueError(UNSTATED_DEPTH)
        if not (values.min() >= 0 and values.max() < 2**bits):
            raise ValueError(f"its values lie outside 0 to {2**bits - 1}, the range of --bit-depth {bits}")
        scaled = Image.fromarray(np.round(values / (2**bits - 1) * 255).astype(np.uint8))
        if image.mode == "RGBA":
            scaled.putalpha(image.getchannel("A"))
        return scaled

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


@functools.cache
def _formats() -> list[str]:
    import pillow_heif

    Image.init()
    pillow_heif.register_heif_opener()
    # Pillow hands EPS to Ghostscript, whatever the file's name says.
    return [name for name in Image.ID if name != "EPS"]


def _open(source: Source) -> ImageFile.ImageFile:
    # Opening a pipe would wait for ever.
    if isinstance(source, str) and not stat.S_ISREG(os.stat(source).st_mode):
        raise ValueError("it is not a regular file")
    return Image.open(source, formats=_formats())


def _raw_mode(arguments: Any) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) and arguments else arguments)


def _is_deep(file: ImageFile.ImageFile) -> bool:
    return file.mode.startswith("I") or any(re.fullmatch("RGBA?;16[BLN]", _raw_mode(tile[3])) for tile in file.tile)


def _lower_bytes(source: Source) -> np.ndarray:
    """Of a 16-bit colour image: they are the upper ones when it is read in the other byte order."""
    with _open(source) as file:
        for at, tile in enumerate(file.tile):
            mode = _raw_mode(tile.args)
            swapped = mode[:-1] + ("L" if mode.endswith("B") else "B")
            file.tile[at] = tile._replace(args=(swapped, *tile.args[1:]) if isinstance(tile.args, tuple) else swapped)
        return np.asarray(ImageOps.exif_transpose(file))[..., :3]


def has_16_bits(source: Source) -> bool:
    with suppress(Exception), _open(source) as file:
        return _is_deep(file)
    return False


def _as_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        values = np.asarray(image, np.float32)
        if not (values.min() >= 0 and values.max() <= 1):
            raise ValueError("its floating-point values lie outside 0 to 1")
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
