import pytest
import torch
from support import grown_learner, outcome, quick_plan, same_state, trained, trained_with_interruptions

from facil_lt import Group, Steps
from facil_lt.training.optimisers import RULES


@pytest.mark.parametrize(("name", "plain"), [("adam", torch.optim.Adam), ("adamw", torch.optim.AdamW)])
def test_adam_equals_pytorchs(name, plain):
    torch.manual_seed(0)
    ours = torch.randn(5, 3, requires_grad=True)
    theirs = ours.detach().clone().requires_grad_()
    fused, reference = RULES[name]([ours], Steps(0.1), 0.8, 0.05), plain([theirs], 0.1, (0.8, 0.999), weight_decay=0.05)
    fused.rate.fill_(0.1)
    for gradient in torch.randn(6, 5, 3):
        ours.grad, theirs.grad = gradient.clone(), gradient.clone()
        fused.update()
        reference.step()
    torch.testing.assert_close(ours, theirs)


def test_a_group_has_its_own_rate_and_decay():
    approach = grown_learner([4], schedule="cosine", epochs=4, lr=0.1).approach
    head = approach.network.head
    approach.parameter_groups = lambda: [Group(head.parameters(), lr_factor=10, weight_decay=0.0)]
    own, rest = approach.optimisers(approach.trainable())
    assert set(own.parameters) == set(head.parameters())
    assert set(rest.parameters) == set(approach.network.backbone.parameters())
    assert [(each.schedule(2), each.weight_decay) for each in (own, rest)] == [(0.5, 0), (0.05, 5e-4)]


@pytest.mark.parametrize("name", ["adam", "adamw"])
def test_resumes_exactly(tmp_path, name):
    given = {"optimizer": name, "schedule": "cosine", "lr": 0.003}
    whole, record = trained(quick_plan(tmp_path / "a", **given))
    broken, resumed = trained_with_interruptions(quick_plan(tmp_path / "b", **given), 7)
    assert same_state(whole.learner, broken.learner)
    assert outcome(resumed) == outcome(record)
    assert record["accuracy"] != trained(quick_plan(tmp_path / "a", **given | {"optimizer": "sgd"}))[1]["accuracy"]
