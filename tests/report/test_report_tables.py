"""The numbers in the papers' tables and in the general comparison."""

import json
import random
import statistics

import pytest
from report_support import comparison_tables, csv_rows, invented, save, table_named, with_settings

from facil_lt.config.identity import REPEATS, experiment_of, identity
from facil_lt.config.setup import resolve, restore
from facil_lt.papers import published
from facil_lt.report.formats import to_markdown
from facil_lt.report.paper_tables import paper_tables
from facil_lt.report.runs import Runs

TABLE_1 = "liu-table1-cifar100"
CELL = {"scenario": "ordered", "steps": 5, "method": "LUCIR"}


def cell(results, name=TABLE_1, reference=False, **changes):
    (row,) = csv_rows(table_named(results, name, reference), **CELL | changes)
    return row


def test_with_no_runs_every_published_cell_appears_once_and_nothing_is_measured(tmp_path):
    tables = paper_tables(Runs(tmp_path))
    assert {row["status"] for table in tables for row in table.data} == {"not run"}
    shown = [
        (table.name[: table.name.index("table") + 6], row["dataset"], row["scenario"], row["steps"], row["published"])
        for table in tables
        if "-table" in table.name
        for row in table.data
    ]
    assert sorted(shown) == sorted(
        (f"{c.paper[:-4]}-table{c.table}", c.given["dataset"], c.given["lt"], c.given["tasks"], c.published)
        for c in published.cells()
    )
    assert "| Ordered | LUCIR | not run | – | 42.69 | – |" in to_markdown(table_named(tmp_path, TABLE_1))


def test_a_cell_has_mean_deviation_n_published_value_and_difference(tmp_path):
    save(tmp_path, *(invented(value, lt="ordered", seed=seed) for seed, value in enumerate([40, 42, 47])))
    assert "| Ordered | LUCIR | 43.00 ± 3.61 | 3 | 42.69 | +0.31 |" in to_markdown(table_named(tmp_path, TABLE_1))


def test_a_cell_also_sets_the_mean_over_tasks_against_the_published_value(tmp_path):
    save(tmp_path, invented([[60] * 50 + [0] * 10 * task for task in range(6)], lt="ordered"))
    row = cell(tmp_path)
    assert (row["measured"], row["task_mean"], row["task_mean_difference"]) == ("42.28", "24.50", "-18.19")
    assert "| 24.50 (-18.19) |" in to_markdown(table_named(tmp_path, TABLE_1))


def test_pretrained_rows_name_their_pretraining_data(tmp_path):
    save(tmp_path, invented(60, approach="tailor", pretrained=True, network="timm/vit_base_patch16_224.augreg_in21k"))
    assert "includes ImageNet-21k" in comparison_tables(tmp_path)[0].caption


def test_the_command_given_for_an_empty_cell_fills_that_cell(tmp_path):
    for name in (TABLE_1, "liu-table2-cifar100", "kalla-table3-cifar100", "equal-epochs-cifar100"):
        results, given = tmp_path / name, {}
        missing = table_named(results, name).missing
        place, command = random.Random(name).choice(missing)
        for flag, *value in (words.split() for words in command.split(" --")[1:]):
            given[flag.removeprefix("no-").replace("-", "_")] = value[0] if value else not flag.startswith("no-")
        save(results, invented(**given))
        assert set(missing) - set(table_named(results, name).missing) == {(place, command)}


@pytest.mark.parametrize(
    "change", [{"epochs": 20}, {"lr": 0.05}, {"exemplars": 10}, {"holdout": 0}, {"order_seed": 1}, {"lucir_lambda": 1}]
)
def test_only_a_run_with_the_cells_settings_fills_it(tmp_path, change):
    save(tmp_path, invented(lt="ordered", **change))
    assert cell(tmp_path)["status"] == "not run"
    assert len(comparison_tables(tmp_path)) == 1


def test_a_setting_that_an_older_record_lacks_counts_as_its_default(tmp_path):
    for epochs in ({}, {"epochs": 20}):
        old = invented(40, lt="ordered", stage2="lws", seed=1, **epochs)
        del old["settings"]["warmup_epochs"], old["settings"]["lws_epochs"]
        save(tmp_path, old, invented(44, lt="ordered", stage2="lws", **epochs))
    assert cell(tmp_path, method="LUCIR+LWS")["measured"] == "42.00"
    assert [row["n"] for row in comparison_tables(tmp_path)[0].data] == [2, 2]


def test_last_and_average_accuracy_are_told_apart(tmp_path):
    save(tmp_path, invented([80, 60, 40], tasks=2))
    (table,) = comparison_tables(tmp_path)
    assert (table.data[0]["avg_inc_acc"], table.data[0]["last_accuracy"]) == (60, 40)
    text = to_markdown(table)
    assert "| Average incremental: Accuracy | After the last task: Accuracy |" in text
    assert "| LUCIR | 1 | 60.00 | 40.00 |" in text


def test_tables_say_that_accuracy_is_over_classes_and_task_agnostic(tmp_path):
    save(tmp_path, invented([40, [40] * 50 + [100] * 10], stop_after_task=1))
    (table,) = comparison_tables(tmp_path)
    row = table.data[0]
    assert (row["last_accuracy"], row["new_class_accuracy"]) == (50, 100)
    assert (row["avg_inc_acc"], row["avg_inc_acc_task_mean"]) == ((40 + 50) / 2, (40 + 70) / 2)
    for text in map(to_markdown, [table, *paper_tables(Runs(tmp_path))]):
        assert "task-agnostic accuracy over all classes seen" in text.lower()
        assert "TAg" not in text


def test_a_removed_seed_lowers_n_and_is_named(tmp_path):
    paths = save(tmp_path, *(invented(40 + seed, lt="ordered", seed=seed) for seed in range(3)))
    paths[1].unlink()
    row = cell(tmp_path)
    assert (row["measured"], row["measured_std"], row["n"], row["seeds"]) == ("41.00", "1.41", "2", "0 2")
    assert table_named(tmp_path, TABLE_1).notes == ["Seed 1 is missing from Ordered, LUCIR, 5 steps."]
    assert comparison_tables(tmp_path)[0].notes == ["Seed 1 is missing from LUCIR."]


def test_a_last_seed_is_named_when_another_method_has_it(tmp_path):
    save(tmp_path, *(invented(seed=seed) for seed in range(3)), *(invented(stage2="lws", seed=s) for s in range(2)))
    assert comparison_tables(tmp_path)[0].notes == ["Seed 2 is missing from LUCIR+LWS."]


@pytest.mark.parametrize("change", [{"data_digest": "other"}, {"class_names": [f"other{n}" for n in range(100)]}])
def test_other_images_or_classes_are_never_averaged(tmp_path, change):
    same = [invented(40, lt="ordered", seed=seed) for seed in range(2)]
    save(tmp_path, *same, invented(90, lt="ordered", seed=2) | change)
    assert (cell(tmp_path)["measured"], cell(tmp_path)["n"]) == ("40.00", "2")
    assert "not averaged into Ordered, LUCIR, 5 steps" in table_named(tmp_path, TABLE_1).notes[0]
    tables = comparison_tables(tmp_path)
    assert sorted((t.data[0]["avg_inc_acc"], t.data[0]["n"]) for t in tables) == [(40, 2), (90, 1)]
    assert len({table.name for table in tables}) == 2


def test_a_seed_found_twice_counts_once_and_is_named(tmp_path):
    record = invented(40, lt="ordered")
    save(tmp_path, record, with_settings(record, precision="bf16"))
    save(tmp_path, record, folder="runs/from-the-laptop")
    assert cell(tmp_path)["n"] == "1"
    left_out = Runs(tmp_path).left_out
    assert len(left_out) == 2 and all("repeats seed 0" in message for message in left_out)


def test_reference_runs_stay_apart_from_the_users(tmp_path):
    save(tmp_path, invented(40, lt="ordered"))
    save(tmp_path, invented(50, lt="ordered", seed=1), folder="reference")
    assert cell(tmp_path)["measured"] == "40.00"
    assert cell(tmp_path, f"reference-{TABLE_1}", reference=True)["measured"] == "50.00"


def test_equal_epochs_takes_gvalign_at_160_and_claims_no_published_value_for_it(tmp_path):
    gvalign = {"lt": "ordered", "stage2": "gvalign"}
    save(tmp_path, invented(40, lt="ordered"), invented(47, **gvalign), invented(44, epochs=160, **gvalign))
    equal = cell(tmp_path, "equal-epochs-cifar100", method="LUCIR+GVAlign")
    assert (equal["measured"], equal["published"], equal["gain"]) == ("44.00", "", "4.00")
    kalla = cell(tmp_path, "kalla-table1-cifar100", method="LUCIR+GVAlign")
    assert (kalla["measured"], kalla["published"]) == ("47.00", "47.13")


def test_the_results_in_lius_text(tmp_path):
    aanets = {"approach": "aanets", "tasks": 10}
    joint = invented([60] * 10 + [35], approach="joint", tasks=10, lt="ordered")
    save(tmp_path, invented(38, **aanets), invented(41, stage2="lws", **aanets), joint)
    rows = [(row["method"], row["measured"], row["published"]) for row in table_named(tmp_path, "liu-text").data]
    assert rows == [
        ("AANets", 38, 38.53),
        ("AANets+LWS", 3, 1),
        ("DER", None, 29.54),
        ("DER+LWS", None, 4),
        ("LUCIR", None, 32.34),
        ("LUCIR+LWS", None, 1.46),
        ("Joint", 35, 36.94),
        ("Joint", None, 68.64),
    ]


@pytest.mark.parametrize("trial", range(5))
def test_paired_differences_use_the_seeds_in_common(tmp_path, trial):
    draw = random.Random(trial)
    plain, staged = ({seed: draw.randint(0, 100) for seed in draw.sample(range(5), 4)} for _ in range(2))
    for stage, values in (("none", plain), ("lws", staged)):
        save(
            tmp_path,
            *(invented(v, dataset="digits", approach="podnet", stage2=stage, seed=s) for s, v in values.items()),
        )
    save(tmp_path, invented(dataset="digits"))
    (row,) = (row for row in comparison_tables(tmp_path)[0].data if row["method"] == "PODNet+LWS")
    differences = [staged[seed] - plain[seed] for seed in plain.keys() & staged.keys()]
    assert (row["against"], row["pairs"]) == ("PODNet", len(differences))
    assert row["paired_difference"] == pytest.approx(statistics.mean(differences))
    assert row["paired_difference_std"] == pytest.approx(statistics.stdev(differences))


def test_a_full_run_is_not_paired_with_a_cut_short_baseline(tmp_path):
    save(tmp_path, invented(20, epochs=20), invented(23, stage2="lws", epochs=20), invented(40, stage2="lws"))
    rows = {row["method"]: row["against"] for row in comparison_tables(tmp_path)[0].data}
    assert rows == {
        "LUCIR+LWS (160 epochs)": None,
        "LUCIR+LWS (20 epochs)": "LUCIR (20 epochs)",
        "LUCIR (20 epochs)": None,
    }


def test_a_variant_is_paired_with_the_baseline_that_is_most_like_it(tmp_path):
    save(tmp_path, *(invented(stage2=stage, lr=lr) for stage in ("none", "lws") for lr in (0.1, 0.01)))
    assert {row["method"]: row["against"] for row in comparison_tables(tmp_path)[0].data} == {
        "LUCIR": None,
        "LUCIR (--lr 0.01)": "LUCIR",
        "LUCIR+LWS": "LUCIR",
        "LUCIR+LWS (--lr 0.01)": "LUCIR (--lr 0.01)",
    }


def test_protocols_part_splits_and_memories_and_rows_part_settings(tmp_path):
    plugin = with_settings(invented(30, approach="finetuning"), approach="mine", mine_weight=2, approach_source="aaaa")
    save(
        tmp_path,
        invented(50),
        invented(45, lr=0.01),
        invented(60, approach="joint"),
        plugin,
        with_settings(plugin, approach_source="bbbb"),
        invented(40, exemplars=5),
        invented(35, tasks=10),
        with_settings(invented(80), pretrained=True),
    )
    assert [[row["method"] for row in table.data] for table in comparison_tables(tmp_path)] == [
        [
            "Joint",
            "LUCIR",
            "LUCIR (--lr 0.01)",
            "mine (code aaaa, --mine-weight 2)",
            "mine (code bbbb, --mine-weight 2)",
        ],
        ["Joint", "LUCIR"],
        ["LUCIR"],
        ["LUCIR"],
    ]
    assert [table.data[0]["avg_inc_acc"] for table in comparison_tables(tmp_path) if "pretrained" in table.title] == [
        80
    ]


def test_an_unbalanced_test_set_is_ranked_by_class_balanced_accuracy(tmp_path):
    for approach, plain, balanced in (("lucir", 90, 50), ("podnet", 70, 65)):
        record = with_settings(invented(plain, dataset="digits", approach=approach), dataset="my photos", lt="natural")
        save(tmp_path, record | {"balanced_accuracy": [balanced] * 4, "test_images_per_class": [90] + [3] * 9})
    first = comparison_tables(tmp_path)[0].data[0]
    assert (first["method"], first["avg_inc_balanced_acc"], first["paired_difference"]) == ("PODNet", 65, 15)


def test_a_users_folder_is_never_looked_for_and_its_defaults_need_no_mention(tmp_path):
    (tmp_path / "photos").mkdir()
    for approach in ("lucir", "podnet"):
        settings = resolve({"dataset": str(tmp_path / "photos"), "approach": approach, "precision": "fp32"}, classes=10)
        save(tmp_path, invented(40, dataset="digits") | {"settings": dict(settings.values)})
    (tmp_path / "photos").rmdir()
    (table,) = comparison_tables(tmp_path)
    assert [row["method"] for row in table.data] == ["LUCIR", "PODNet"]
    assert table.title.startswith("photos, natural") and "Settings:" not in table.caption


def test_tail_accuracy_and_time(tmp_path):
    few = [count < 20 for count in invented()["images_per_class"]]
    record = invented([50] * 5 + [[10 if rare else 70 for rare in few]])
    save(tmp_path, record | {"phases": [{"seconds": 30, "cpu_seconds": 15}] * 2, "seconds_unshared": 80})
    row = comparison_tables(tmp_path)[0].data[0]
    assert (row["tail_accuracy"], row["cpu_seconds"], row["wall_seconds"]) == (10, 30 + 20 / 2, 80)


def test_a_method_that_trains_nothing_still_has_a_cost(tmp_path):
    save(tmp_path, invented() | {"phases": [], "seconds_unshared": 30, "threads": 2})
    assert comparison_tables(tmp_path)[0].data[0]["cpu_seconds"] == 60


def test_a_frozen_pretrained_network_claims_no_epochs(tmp_path):
    save(tmp_path, invented(60, approach="frozen", pretrained=True))
    (table,) = comparison_tables(tmp_path)
    assert table.data[0]["epochs"] == 0 and "not trained" in table.caption and "epochs" not in table.caption
    save(tmp_path, invented(50, pretrained=True))
    labels = [row["method"] for row in comparison_tables(tmp_path)[0].data]
    assert labels == ["Frozen+LDA (no training)", "LUCIR (4 epochs)"]


def test_identity_survives_json_and_ignores_seed_and_precision():
    values = dict(resolve({"lt": "conventional", "seed": 3, "precision": "fp32"}).values)
    stored = json.loads(json.dumps(values).replace('"rho": 1.0', '"rho": 1'))
    assert identity(restore(stored), REPEATS) == experiment_of({"lt": "conventional"})


def test_a_record_of_no_epochs_is_left_out(tmp_path):
    save(tmp_path, with_settings(invented(), epochs=0))
    assert "no valid settings" in Runs(tmp_path).left_out[0]
