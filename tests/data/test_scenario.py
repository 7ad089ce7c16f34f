from pathlib import Path

import numpy as np
import pytest

from facil_lt.config.setup import resolve
from facil_lt.core.workspace import Workspace
from facil_lt.data.dataset import Dataset, Split
from facil_lt.data.scenario import build_scenario, split_classes, tail_counts
from facil_lt.runner.metrics import Hits, forgetting, summarise
from facil_lt.runner.plan import make_plan


def labelled(counts):
    labels = np.repeat(np.arange(len(counts)), counts)
    split = Split(np.zeros((len(labels), 1, 1, 3), np.uint8), labels)
    return Dataset.of([str(label) for label in range(len(counts))], split, split)


CIFAR_SHAPED = labelled([500] * 100)


@pytest.mark.parametrize(
    ("largest", "rho", "first", "middle", "total"),
    [
        (500, 0.01, 477, 51, 10_847),
        (500, 0.05, 485, 113, 15_907),
        (500, 0.1, 488, 159, 19_573),
        (1300, 0.01, 1240, 133, 28_281),
    ],
)
def test_counts_are_the_papers(largest, rho, first, middle, total):
    counts = tail_counts(largest, 100, rho)
    assert (counts[1], counts[49], sum(counts)) == (first, middle, total)


def test_both_scenarios_hold_the_same_images_in_the_papers_orders():
    ordered, shuffled = (build_scenario(CIFAR_SHAPED, resolve({"lt": lt})) for lt in ("ordered", "shuffled"))
    assert ordered.class_order == list(range(100))
    assert shuffled.class_order[:8] == [68, 56, 78, 8, 23, 84, 90, 65]
    assert ordered.digest == shuffled.digest
    # The authors' figures, plus the image that their hold-out wrongly takes for each five-image class.
    assert ordered.images_per_task == [8908, 354, 223, 136, 85, 48 + 4]
    assert shuffled.images_per_task == [4719, 801 + 2, 1189 + 1, 1213, 1343, 490]


def test_the_subsample_follows_the_papers_rule_whatever_the_run_seed():
    legacy, expected = np.random.RandomState(0), []
    for label, count in enumerate(tail_counts(500, 100, 0.01)):
        rows = np.arange(500) + 500 * label
        legacy.shuffle(rows)
        expected.append(sorted(rows[:count]))
    scenario = build_scenario(CIFAR_SHAPED, resolve({"lt": "ordered", "seed": 7}))
    assert [sorted([*a, *b]) for a, b in zip(scenario.train, scenario.validation, strict=True)] == expected


@pytest.mark.parametrize(("holdout", "held"), [(0.1, [4, 2, 1, 0, 0, 0]), (0.9, [36, 18, 8, 4, 1, 0])])
def test_the_holdout_is_stratified_and_never_empties_a_class(holdout, held):
    given = {"lt": "natural", "base_classes": 2, "tasks": 2, "holdout": holdout}
    scenario = build_scenario(labelled([40, 20, 9, 5, 2, 1]), resolve(given))
    assert [len(scenario.validation[scenario.class_order.index(label)]) for label in range(6)] == held
    assert sorted(np.concatenate(scenario.train + scenario.validation)) == list(range(77))


@pytest.mark.parametrize("seed", range(20))
def test_any_split_covers_every_class_as_evenly_as_it_can(seed):
    base, tasks, spare = np.random.default_rng(seed).integers(1, 40, 3).tolist()
    sizes = split_classes(base + tasks + spare, base, tasks)
    assert (sizes[0], len(sizes), sum(sizes)) == (base, tasks + 1, base + tasks + spare)
    assert max(sizes[1:]) - min(sizes[1:]) <= 1


def test_real_cifar100_gives_the_papers_task_sizes(shared_data):
    plan = make_plan({"lt": "ordered", "stage2": "lws"}, Workspace(Path("unused"), shared_data, "cpu"))
    assert plan.scenario.images_per_task == [8908, 354, 223, 136, 85, 52]
    assert plan.skipped_tasks == [4, 5]
    assert plan.dataset.class_names[:2] == ["apple", "aquarium_fish"]


def history_of(matrix, accuracy):
    rows = zip(matrix, accuracy, strict=True)
    return [
        {"accuracy": a, "ncm_accuracy": a, "task_agnostic_matrix": row, "task_aware_matrix": row} for row, a in rows
    ]


def test_average_incremental_accuracy_is_the_mean_over_evaluations():
    scores = summarise(history_of([[80], [60, 60], [40, 40, 40]], [80, 60, 40]))
    assert (scores["avg_inc_acc"], scores["accuracy"][-1]) == (60, 40)


def test_accuracy_over_classes_and_over_tasks_are_both_kept():
    hits = Hits(np.array([40] * 50 + [100] * 10), np.full(60, 100))
    scores = summarise(history_of([[40], hits.per_task([50, 10])], [40, hits.overall()]))
    assert (scores["accuracy"][1], scores["task_mean_accuracy"][1]) == (50, 70)


def test_forgetting_is_the_drop_from_the_best_earlier_accuracy():
    assert forgetting([[80], [90, 70], [60, 60, 99]]) == [0, -10, 20]


def test_shot_groups_split_above_100_and_below_20():
    groups = Hits(np.array([9, 6, 4, 1]), np.full(4, 10)).by_shots([101, 100, 20, 19])
    assert groups == {"many_shot_accuracy": 90, "medium_shot_accuracy": 50, "few_shot_accuracy": 10}
