"""The numbers in the papers' tables and in the leaderboards."""

import random

import pytest
from report_support import boards, csv_rows, invented, paper_table, plug_in, save, texts, with_settings

from facil_lt.config.setup import resolve
from facil_lt.papers import published
from facil_lt.papers.exhibits import MAIN_TABLES, OTHER_TABLES
from facil_lt.report.exhibits import Table

TABLE_1 = "liu-table1-cifar100"


def cell(results, name=TABLE_1, **changes):
    (row,) = csv_rows(paper_table(results, name), **{"lt": "ordered", "tasks": 5, "method": "LUCIR"} | changes)
    return row


def test_every_published_cell_has_one_place():
    placed = [
        published.cell(layout.source, given)
        for layout in MAIN_TABLES + OTHER_TABLES
        if "-table" in layout.name
        for scale in layout.scales
        for given in layout.design(scale)
    ]
    assert sorted(map(id, filter(None, placed))) == sorted(map(id, published.cells()))


def test_a_table_has_the_papers_shape_and_compares_by_task_even_where_by_image_is_nearer(tmp_path):
    save(tmp_path, invented([[60] * 50 + [0] * 10 * task for task in range(6)], lt="ordered"))
    table = paper_table(tmp_path, TABLE_1)
    assert table.columns[:3] == [("Ordered", "5 steps"), ("Ordered", "10 steps"), ("Shuffled", "5 steps")]
    assert [row[0] for row in texts(table)] == ["EEIL", "EEIL+LWS", "LUCIR", "LUCIR+LWS", "PODNet", "PODNet+LWS"]
    assert [span.text for span in table.rows[2][1]] == ["24.50", " / 42.69", "42.28 by image"]
    assert texts(table)[2][2] == "not run / 42.15"
    assert cell(tmp_path)["gap"] == "-18.19" and "18.19 points by task (0.41 by image)" in table.notes[1]


@pytest.mark.parametrize(("name", "given"), [(TABLE_1, {}), ("kalla-table3-cifar100", {"gvalign_align": False})])
def test_the_command_given_for_an_empty_cell_fills_that_cell(tmp_path, name, given):
    save(tmp_path, invented(stage2="gvalign" if given else "none", **given))
    missing = paper_table(tmp_path, name).missing
    command, given = random.Random(name).choice(missing), {}
    for flag, *value in (words.split() for words in command.split(" --")[1:]):
        given[flag.removeprefix("no-").replace("-", "_")] = value[0] if value else not flag.startswith("no-")
    save(tmp_path, invented(**given))
    assert set(missing) - set(paper_table(tmp_path, name).missing) == {command}


@pytest.mark.parametrize("change", [{"epochs": 20}, {"exemplars": 10}, {"holdout": 0}, {"lucir_lambda": 1}])
def test_only_a_run_with_the_cells_settings_fills_it(tmp_path, change):
    save(tmp_path, invented(lt="ordered", **change))
    assert not isinstance(paper_table(tmp_path, TABLE_1), Table) and len(boards(tmp_path)) == 1


def test_other_images_are_never_averaged(tmp_path):
    same = [invented(40, lt="ordered", seed=seed) for seed in range(2)]
    save(tmp_path, *same, invented(90, lt="ordered", seed=2) | {"data_digest": "other"})
    assert (cell(tmp_path)["avg_inc_acc"], cell(tmp_path)["n"]) == ("40.0", "2")
    assert "not averaged in" in " ".join(paper_table(tmp_path, TABLE_1).notes)
    assert sorted((t.data[0]["avg_inc_acc"], t.data[0]["n"]) for t in boards(tmp_path)) == [(40, 2), (90, 1)]
    name = "leaderboard-cifar100-ordered0.01-5steps"
    assert [table.name for table in boards(tmp_path)] == [name, f"{name}-2"]


def test_a_reference_folder_is_read_and_stays_apart_from_the_users_runs(tmp_path):
    save(tmp_path, invented(40, lt="ordered"))
    save(tmp_path, invented(50, lt="ordered", seed=1), folder="reference")
    assert [cell(tmp_path, source=source)["avg_inc_acc"] for source in ("yours", "reference")] == ["40.0", "50.0"]


def test_equal_epochs_takes_gvalign_at_160_and_claims_no_published_value_for_it(tmp_path):
    gvalign = {"lt": "ordered", "stage2": "gvalign"}
    save(tmp_path, invented(40, lt="ordered"), invented(47, **gvalign), invented(44, epochs=160, **gvalign))
    equal, kalla = (cell(tmp_path, f"{n}-cifar100", method="LUCIR+GVAlign") for n in ("equal-epochs", "kalla-table1"))
    assert (equal["avg_inc_acc"], equal["published"], equal["paired_difference"]) == ("44.0", "", "4.0")
    assert (kalla["avg_inc_acc"], kalla["published"], kalla["paired_difference"]) == ("47.0", "47.13", "7.0")


def test_the_results_in_lius_text(tmp_path):
    aanets = {"approach": "aanets", "tasks": 10}
    joint = invented([60] * 10 + [35], approach="joint", tasks=10, lt="ordered")
    save(tmp_path, invented(38, **aanets), invented(41, stage2="lws", **aanets), joint)
    rows = paper_table(tmp_path, "liu-text-cifar100").data
    assert [(row["method"], row["paired_difference"], row.get("published")) for row in rows] == [
        ("AANets", None, 38.53),
        ("AANets+LWS", 3, None),
        ("DER", None, 29.54),
        ("DER+LWS", None, None),
        ("LUCIR", None, 32.34),
        ("LUCIR+LWS", None, None),
    ]
    assert texts(paper_table(tmp_path, "liu-joint-cifar100"))[0][1].startswith("35.00 / 36.94")


def test_a_second_stage_is_paired_with_the_same_settings_and_never_with_a_cut_short_run(tmp_path):
    runs = [(20, "none", {"epochs": 20}), (23, "lws", {"epochs": 20}), (40, "lws", {})]
    runs += [(30, "none", {"lr": 0.01}), (35, "lws", {"lr": 0.01})]
    save(tmp_path, *(invented(value, stage2=stage, **given) for value, stage, given in runs))
    assert [(row["variant"], row["paired_difference"]) for row in boards(tmp_path)[0].data] == [
        ("LUCIR+LWS", None),
        ("LUCIR+LWS (--lr 0.01)", 5),
        ("LUCIR (--lr 0.01)", None),
        ("LUCIR+LWS (20 epochs)", 3),
        ("LUCIR (20 epochs)", None),
    ]


def test_protocols_part_splits_and_memories_and_rows_part_settings(tmp_path):
    save(tmp_path, invented(50), invented(45, lr=0.01), invented(60, approach="joint"), invented(44, exemplars=5))
    save(tmp_path, plug_in(31), plug_in(30, approach_source="bbbb"), invented(35, tasks=10))
    save(tmp_path, invented(60, approach="tailor", pretrained=True, network="timm/vit_base_patch16_224.augreg_in21k"))
    tables = {table.name.removeprefix("leaderboard-cifar100-shuffled0.01-"): table for table in boards(tmp_path)}
    assert {name: [row[0] for row in texts(table)] for name, table in tables.items()} == {
        "5steps": ["Joint", "LUCIR", "LUCIR (--lr 0.01)", "Mine (code aaaa)", "Mine (code bbbb)"],
        "5steps-exemplars5": ["Joint", "LUCIR"],
        "10steps": ["LUCIR"],
        "5steps-pretrained": ["Tailor+LDA"],
    }
    assert "includes ImageNet-21k" in " ".join(tables["5steps-pretrained"].notes)


def test_an_unbalanced_test_set_is_ranked_by_class_balanced_accuracy(tmp_path):
    for approach, plain, balanced in (("lucir", 90, 50), ("podnet", 70, 65)):
        record = with_settings(invented(plain, dataset="digits", approach=approach), dataset="my photos", lt="natural")
        save(tmp_path, record | {"balanced_accuracy": [balanced] * 4, "test_images_per_class": [90] + [3] * 9})
    assert texts(boards(tmp_path)[0])[0][:3] == ["PODNet", "65.00", "70.00"]


def test_a_users_folder_is_never_looked_for(tmp_path):
    (tmp_path / "photos").mkdir()
    for approach in ("lucir", "podnet"):
        settings = resolve({"dataset": str(tmp_path / "photos"), "approach": approach, "precision": "fp32"}, classes=10)
        save(tmp_path, invented(40, dataset="digits") | {"settings": dict(settings.values)})
    (tmp_path / "photos").rmdir()
    (table,) = boards(tmp_path)
    assert [row[0] for row in texts(table)] == ["LUCIR", "PODNet"] and table.title.startswith("photos, natural")
