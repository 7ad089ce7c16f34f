"""The features that tailor reads from a ResNet."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from scipy.linalg import sqrtm

from facil_lt.approaches.tailor.textured import TexturedBackbone, channel_covariance, region_means, square_root
from facil_lt.config.setup import resolve, restore
from facil_lt.networks.resnet import resnet18, small_image_resnet


@pytest.mark.parametrize("shape", [(8, 8), (7, 7), (2, 5), (1, 1)])
def test_the_regions_are_the_middle_half_of_both_sides_and_the_rest(shape):
    maps = torch.rand(2, 3, *shape, generator=torch.Generator().manual_seed(0))
    height, width = shape
    fine = maps.repeat_interleave(4, 2).repeat_interleave(4, 3)
    centre, whole = fine[:, :, height : 3 * height, width : 3 * width].mean((2, 3)), maps.mean((2, 3))
    torch.testing.assert_close(region_means(maps, True), torch.cat([centre, (4 * whole - centre) / 3], 1))
    torch.testing.assert_close(region_means(maps, False), whole)


def test_the_covariance_is_numpys_with_a_sine_window():
    maps = torch.rand(1, 4, 6, 6, generator=torch.Generator().manual_seed(0))
    window = np.sin(np.pi * (np.arange(6) + 0.5) / 6)
    expected = np.cov(maps[0].flatten(1), aweights=np.outer(window, window).ravel(), bias=True)
    np.testing.assert_allclose(channel_covariance(maps)[0], expected, atol=1e-6)


def test_the_square_root_is_near_scipys_and_that_of_a_blank_map_is_zero():
    covariance = channel_covariance(torch.rand(1, 8, 16, 16, generator=torch.Generator().manual_seed(0)))
    np.testing.assert_allclose(square_root(covariance)[0], sqrtm(covariance[0].numpy()), atol=1e-3)
    assert not square_root(torch.zeros(1, 8, 8)).any()


@pytest.mark.parametrize(
    ("build", "side", "width"),
    [
        (lambda: small_image_resnet(5, "standard"), 32, 1848),
        (lambda: small_image_resnet(1, "standard"), 8, 952),
        (lambda: resnet18("standard", False), 56, 2592),
    ],
)
@torch.no_grad()
def test_the_features_run_from_the_first_blocks_centre_to_the_usual_feature(build, side, width):
    torch.manual_seed(0)
    resnet, images = build().eval(), torch.randn(2, 3, side, side)
    backbone = TexturedBackbone(resnet)
    (features, _), (usual, maps) = backbone(images), resnet(images)
    assert features.shape == (2, width) and backbone.width == width
    first = region_means(F.relu(resnet.blocks()[0].first(resnet.stem(images))), True).sqrt()
    rows, columns = torch.triu_indices(32, 32)
    last = torch.cat([square_root(channel_covariance(maps[1][:, :32]))[:, rows, columns], usual], 1)
    torch.testing.assert_close(features[:, : first.shape[1]], first)
    torch.testing.assert_close(features[:, -last.shape[1] :], last)


def test_a_run_from_before_the_textures_is_read_without_them():
    values = dict(resolve({"approach": "tailor"}).values)
    assert values.pop("tailor_textures") and values.pop("lda_denoise")
    assert not any(restore(values).values[name] for name in ("tailor_textures", "lda_denoise"))
