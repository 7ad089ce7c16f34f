import copy

import pytest
import torch
from support import grown_learner
from torch import nn

from facil_lt.networks.resnet import resnet18, small_image_resnet
from facil_lt.training.optimisers import Sgd, Steps


@pytest.mark.parametrize(
    ("variant", "small", "large"),
    [("standard", 466_256, 11_176_512), ("signed-features", 466_256, 11_176_512), ("signed-maps", 463_504, 11_168_832)],
)
def test_parameter_counts_are_the_authors(variant, small, large):
    assert sum(p.numel() for p in small_image_resnet(5, variant).parameters()) == small
    assert sum(p.numel() for p in resnet18(variant, False).parameters()) == large


@pytest.mark.parametrize(
    ("build", "signed_maps"),
    [
        (lambda: small_image_resnet(5, "standard"), [False, False, False]),
        (lambda: small_image_resnet(5, "signed-features"), [False, False, True]),
        (lambda: small_image_resnet(5, "signed-maps"), [True, True, True]),
        (lambda: resnet18("signed-features", as_published=False), [False, False, False, True]),
        (lambda: resnet18("signed-features", as_published=True), [False, False, True, False]),
    ],
)
def test_where_each_variant_leaves_out_the_relu(build, signed_maps):
    _, maps = build()(torch.randn(4, 3, 32, 32))
    assert [bool((stage < 0).any()) for stage in maps] == signed_maps


@pytest.mark.parametrize("approach", ["lwf", "lucir", "podnet"])
def test_folded_copy_equals_the_network_in_evaluation_mode(approach):
    network = grown_learner([4, 2], approach=approach).network.float()
    images = torch.rand(6, 3, 8, 8)
    network.train()(images)
    folded, plain = network.frozen()(images), network.eval()(images)
    torch.testing.assert_close([folded.logits, *folded.maps], [plain.logits, *plain.maps])


@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_fused_update_equals_torchs_sgd(momentum):
    torch.manual_seed(0)
    ours = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
    theirs = copy.deepcopy(ours)
    fused = Sgd(ours.parameters(), Steps(0.1), momentum, 0.01)
    fused.rate.fill_(0.1)
    plain = torch.optim.SGD(theirs.parameters(), 0.1, momentum, weight_decay=0.01)
    for images in torch.randn(4, 2, 3, 5, 5):
        for layer, update in ((ours, fused.update), (theirs, plain.step)):
            layer.zero_grad()
            layer(images).square().mean().backward()
            update()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
