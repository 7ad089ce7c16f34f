import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop

from facil_lt.data.transforms import ResizedCrop, Shift, Transform
from facil_lt.training.samplers import class_balanced


def noise(count, side):
    return np.random.default_rng(0).integers(0, 256, (count, side, side, 3), dtype=np.uint8)


@pytest.mark.parametrize(
    ("transform", "side", "padding"),
    [(ResizedCrop(32, padded=True), 32, 4), (ResizedCrop(24), 64, 0), (Shift(8), 8, 1)],
)
def test_batched_transform_equals_pillow(transform, side, padding):
    pixels = noise(40, side)
    choices = transform.draw(40, side, side, np.random.default_rng(1))
    ours = transform(torch.from_numpy(pixels), torch.tensor(choices).float())
    assert ours.is_contiguous(memory_format=torch.channels_last)
    boxes = choices + np.array([padding, padding, 0, 0, 0])
    for image, (top, left, height, width, flip), result in zip(pixels, boxes, ours, strict=True):
        crop = ImageOps.expand(Image.fromarray(image), padding).crop((left, top, left + width, top + height))
        expected = np.array(crop.resize((transform.size,) * 2, Image.BILINEAR))[:, :: -1 if flip else 1]
        # Pillow rounds to 8 bits after each of its two passes.
        np.testing.assert_allclose(result.permute(1, 2, 0) * 255, expected, atol=1.01)


def test_boxes_follow_torchvisions_distribution():
    torch.manual_seed(0)
    frame = torch.empty(3, 40, 40)
    theirs = np.array([RandomResizedCrop.get_params(frame, (0.08, 1), (3 / 4, 4 / 3)) for _ in range(4000)])
    ours = ResizedCrop(32, padded=True).draw(20000, 32, 32, np.random.default_rng(0))
    for column, shift in enumerate([4, 4, 0, 0]):
        assert ks_2samp(ours[:, column] + shift, theirs[:, column]).statistic < 0.025
    assert ours[:, 4].mean() == pytest.approx(0.5, abs=0.02)


def test_test_transform_is_a_centre_crop():
    pixels = noise(2, 12)
    cropped = Transform(8)(torch.from_numpy(pixels), torch.empty(2, 0))
    np.testing.assert_allclose(cropped.permute(0, 2, 3, 1) * 255, pixels[:, 2:10, 2:10], atol=1e-4)


@pytest.mark.parametrize("seed", range(4))
def test_balanced_sampler_cycles_through_classes_and_images_across_epochs(seed):
    labels = np.random.default_rng(seed).permutation(np.repeat(np.arange(6), [40, 20, 9, 5, 2, 1]))
    drawn = np.concatenate([class_balanced(4)(labels, seed, epoch) for epoch in range(24)])
    visits = labels[drawn].reshape(-1, 6, 4)
    assert (np.sort(visits, axis=1) == np.arange(6)[:, None]).all()
    for label in range(6):
        members, own = np.flatnonzero(labels == label), drawn[labels[drawn] == label]
        rounds = own[: len(own) // len(members) * len(members)].reshape(-1, len(members))
        assert (np.sort(rounds) == members).all()
