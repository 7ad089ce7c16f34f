"""Reading image files, and the cache that holds them."""

import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
import torch
from photos import photo, write_folders
from PIL import Image
from torchvision import transforms

from facil_lt.data import cache
from facil_lt.data.decoding import Preprocessing, decode_all
from facil_lt.data.layouts import read_listing
from facil_lt.training import images


def encoded(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return io.BytesIO(file.getvalue())


def plain(mode, colour):
    return Image.new(mode, (8, 8), colour)


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (encoded(plain("L", 90)), (90, 90, 90)),
        (encoded(plain("1", 1)), (255, 255, 255)),
        (encoded(plain("RGB", (200, 30, 60)).quantize(), "GIF"), (200, 30, 60)),
        (encoded(plain("RGB", (200, 30, 60)).quantize(), transparency=0), (255, 255, 255)),
        (encoded(plain("RGBA", (200, 30, 60, 255))), (200, 30, 60)),
        (encoded(plain("RGBA", (0, 0, 0, 128))), (127, 127, 127)),
        (encoded(plain("LA", (10, 0))), (255, 255, 255)),
        (encoded(plain("CMYK", (0, 255, 255, 0)), "JPEG"), (255, 0, 0)),
        (encoded(plain("I;16", 100 * 257)), (100, 100, 100)),
        (encoded(plain("I;16", 100 * 257), "PPM"), (100, 100, 100)),
        (encoded(plain("F", 0.2), "TIFF"), (51, 51, 51)),
    ],
)
def test_every_mode_gives_its_colour(file, expected):
    np.testing.assert_allclose(Preprocessing(4)(file), np.broadcast_to(expected, (4, 4, 3)), atol=1)


def test_sixteen_bit_colour_keeps_its_upper_bytes():
    assert Preprocessing(4)(deep_png((65535, 100 * 256 + 255, 0)))[0, 0].tolist() == [255, 100, 0]


def deep_png(colour):
    """Pillow writes no 16-bit colour."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    header, rows = struct.pack(">IIBBBBB", 8, 8, 16, 2, 0, 0, 0), (b"\0" + struct.pack(">3H", *colour) * 8) * 8
    chunks = map(chunk, (b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"))
    return io.BytesIO(b"\x89PNG\r\n\x1a\n" + b"".join(chunks))


@pytest.mark.parametrize(
    ("file", "expected"),
    [
        (encoded(plain("I;16", 818)), (204, 204, 204)),
        (encoded(plain("I;16", 818), "TIFF"), (204, 204, 204)),
        (deep_png((1023, 818, 100)), (255, 204, 25)),
    ],
)
def test_ten_bits_in_sixteen_need_their_depth(file, expected):
    assert "--bit-depth" in next(decode_all([file], Preprocessing(4)))
    assert Preprocessing(4, bit_depth=10)(file)[0, 0].tolist() == list(expected)
    assert Preprocessing(4, bit_depth=16)(file).max() == 3
    assert "outside 0 to 511" in next(decode_all([file], Preprocessing(4, bit_depth=9)))


def test_a_phones_heic_is_read_upright():
    upright, exif, file = Image.linear_gradient("L").resize((64, 96)).convert("RGB"), Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    pillow_heif.from_pillow(upright.transpose(Image.Transpose.ROTATE_90)).save(file, exif=exif.tobytes())
    np.testing.assert_allclose(Preprocessing(8)(file), Preprocessing(8)(encoded(upright)), atol=4)


def test_exif_rotation_is_applied():
    upright, exif = photo("a", 0, (10, 14)), Image.Exif()
    exif[0x0112] = 6
    stored = encoded(upright.transpose(Image.Transpose.ROTATE_90), exif=exif)
    assert np.array_equal(Preprocessing(8)(stored), Preprocessing(8)(encoded(upright)))


def test_the_cached_square_holds_torchvisions_test_crop():
    usual = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    for size in np.random.default_rng(0).integers(100, 500, (8, 2)).tolist():
        image = photo("a", 0, size)
        ours = Preprocessing.around(224)(encoded(image, "BMP"))
        assert ours.shape == (256, 256, 3)
        assert np.array_equal(ours[16:240, 16:240], usual(image))


def test_a_large_jpeg_is_close_to_its_full_decoding():
    file = encoded(photo("a", 0, (12, 9)).resize((1200, 900), Image.Resampling.BICUBIC), "JPEG")
    full = Preprocessing(32)(encoded(Image.open(file), "BMP")).astype(int)
    assert np.abs(Preprocessing(32)(file) - full).max() <= 3


def test_a_thin_strip_is_read():
    assert Preprocessing(256)(encoded(Image.new("L", (60_000, 1), 7))).mean() == 7


def test_postscript_is_never_run():
    [outcome] = decode_all([encoded(plain("RGB", 0), "EPS")], Preprocessing(4))
    assert "no image format" in outcome


def read(root):
    return cache.cached_images(root, read_listing(root).entries, Preprocessing(8))[0]


@pytest.mark.parametrize("batch_size", [1, 3, 100])
def test_prefetched_batches_equal_direct_ones(tmp_path, monkeypatch, batch_size):
    monkeypatch.setattr(images, "SMALLEST_PREFETCHED_BYTES", 0)
    pixels = read(write_folders(tmp_path))
    rows = np.random.default_rng(0).integers(0, len(pixels), 40)
    batches = list(images.ImageStore(pixels, "", torch.device("cpu")).batches(rows, batch_size))
    assert len(batches[0]) == min(batch_size, 40)
    assert np.array_equal(torch.cat(batches), pixels[:][rows])
