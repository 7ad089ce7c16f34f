import numpy as np
import pytest
import torch
import torch.nn.functional as F
from support import output_of, quick_run

from facil_lt.config.setup import resolve
from facil_lt.runner.exemplars import SELECTORS, herding, select_exemplars
from facil_lt.training.images import Images
from facil_lt.training.task import Task

TOY = [40, 20, 9, 5, 2, 1]


def toy_selection(logits=None, **given):
    labels = np.repeat(np.arange(6), TOY)
    images = Images(None, np.arange(77), labels)
    torch.manual_seed(0)
    output = output_of(torch.randn(77, 6) if logits is None else logits, torch.randn(77, 8))
    kept = select_exemplars(Task(0, images, images[:0], images[:0], 0), output, resolve(given))
    assert len(set(kept)) == len(kept)
    return kept, np.bincount(labels[kept]).tolist()


@pytest.mark.parametrize("selection", SELECTORS)
def test_small_classes_keep_what_they_have(selection):
    assert toy_selection(selection=selection)[1] == [20, 20, 9, 5, 2, 1]


def test_a_total_memory_is_shared_equally():
    assert toy_selection(memory=2000)[1] == TOY
    assert toy_selection(memory=40)[1] == [6, 6, 6, 5, 2, 1]


def test_entropy_and_distance_pick_the_doubtful_images():
    logits = 9 * F.one_hot(torch.tensor(np.repeat(np.arange(6), TOY))).float()
    logits[45, 1], logits[50, 2] = 7, 9
    assert toy_selection(logits, selection="entropy", exemplars=1)[0][1] == 50
    assert toy_selection(logits, selection="distance", exemplars=1)[0][1] == 45


@pytest.mark.parametrize("seed", range(5))
def test_herding_equals_its_plain_formula(seed):
    features = torch.randn(30, 7, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)
    unit, picks = F.normalize(features), []
    for count in range(1, 13):
        distances = (unit.mean(0) - (unit + unit[picks].sum(0)) / count).norm(dim=1)
        distances[picks] = torch.inf
        picks.append(int(distances.argmin()))
    assert herding(features, None, 12, None).tolist() == picks


def test_a_total_memory_shrinks_old_classes_and_is_never_exceeded(tmp_path):
    assert quick_run(tmp_path, memory=30, lt="conventional", epochs=1)["exemplars_stored"] == [28, 28, 30]
