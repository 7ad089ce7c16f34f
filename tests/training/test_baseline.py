"""The benchmark compares like with like: the conventional loop computes the same loss and gradients as ours."""

import copy
import runpy
from pathlib import Path

import pytest
import torch
from support import grown_learner

from facil_lt.training.feeds import Batch

conventional = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "conventional.py"))


@pytest.mark.parametrize("name", ["lucir", "podnet"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.03)])
def test_fast_step_equals_the_conventional_one(name, precision, tolerance):
    approach = grown_learner([6, 4], approach=name, network="resnet32", precision=precision).float().approach
    ours, images, labels = approach.network, torch.rand(16, 3, 32, 32), torch.arange(16) % 10
    for _ in range(8):
        ours.encode(torch.rand(8, 3, 32, 32))

    theirs = conventional["Model"](name, 10)
    tensors = [*theirs.stem.state_dict().values(), *theirs.blocks.state_dict().values()]
    for target, source in zip(tensors, ours.backbone.state_dict().values(), strict=True):
        target.copy_(source)
    theirs.weight.data = torch.cat(list(ours.head.weights)).detach().view_as(theirs.weight)

    teacher = copy.deepcopy(theirs).eval()
    expected = conventional["loss_of"](theirs, teacher, 6, 4, (images - ours.mean) / ours.std, labels)
    loss = approach.objective(None, ours.frozen())(ours, Batch(images, labels))
    assert loss.item() == pytest.approx(expected.item(), rel=tolerance)
    if precision == "fp32":
        gradient = torch.autograd.grad(loss, next(ours.backbone.parameters()))[0]
        reference = torch.autograd.grad(expected, next(theirs.stem.parameters()))[0]
        assert (gradient - reference).norm() < 0.03 * reference.norm()
