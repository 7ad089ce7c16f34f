"""Labels and splits as datasets are published: they are used, or the error names the file and the flag."""

import io
import json
import re
import shlex
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest
from photos import FAST, flags, photo

from facil_lt.core.errors import FacilError
from facil_lt.data.cache import sources_of
from facil_lt.data.choices import LabelChoices
from facil_lt.data.layouts import read_listing

CLASSES = ["ash", "red oak", "train"]
ITEMS = [(n, CLASSES[n % 3], "train" if n < 9 else "test") for n in range(15)]
NAMED = {(str(n), label, split) for n, label, split in ITEMS}
NUMBERED = {(n, str(CLASSES.index(label)), split) for n, label, split in NAMED}
UNSPLIT = {(n, label, "train") for n, label, _ in NAMED}


def lines(pattern, only=None):
    """{n} is the image, {c} its class, {k} that class's number and {s} its split."""
    facts = ({"n": n, "c": c, "k": n % 3, "s": s, "held": s == "test"} for n, c, s in ITEMS if only in (None, s))
    hot = [",".join(str(int(k == other)) for other in range(3)) for k in range(3)]
    return [pattern.format(**each, hot=hot[each["k"]], kept=int(not each["held"]), id=each["n"] + 1) for each in facts]


def write(root, images, files):
    """`images` is a pattern, or one for each split. A file's last line is a pattern, and @split limits its rows."""
    patterns = [images] * 2 if isinstance(images, str) else images
    for (n, label, _), name in zip(ITEMS, lines(patterns[0], "train") + lines(patterns[1], "test"), strict=True):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        photo(label, n).save(root / name, "PNG")
    for name, text in files.items():
        *top, last = text.split("\n")
        pattern, _, only = last.partition("@")
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("\n".join([*top, *(lines(pattern, only or None) if pattern else [])]) + "\n")
    return root


def both(name, text):
    return {name.replace("*", split): f"{text}@{split}" for split in ("train", "test")}


def read(root, file="", **choices):
    choices = {name: root / value if name.endswith("labels") else value for name, value in choices.items()}
    listing = read_listing(root / file, LabelChoices(**choices))
    assert listing.problems == []
    entries = [entry for entry in listing.entries if entry.label]
    assert all(Path(entry.path).is_file() for entry in entries)
    return {(re.sub(r"\D", "", Path(e.path).stem), e.label, e.split.replace("val", "test")) for e in entries}


CUB = {
    "images.txt": "{id} {c}/{n}.jpg",
    "image_class_labels.txt": "{id} {k}",
    "train_test_split.txt": "{id} {kept}",
    "classes.txt": "0 ash\n1 red oak\n2 train\n",
    "bounding_boxes.txt": "{id} 1.0 2.0 3.0 4.0",
    "parts/part_locs.txt": "{id} 1 2.0 3.0 1",
}
FOOD = both("meta/*.txt", "{c}/{n}") | {"meta/labels.txt": "Ash\nRed oak\nTrain\n", "meta/train.json": "{}\n"}
FLAT, BY_CLASS, BY_SPLIT, BY_BOTH = "img/{n}.jpg", "img/{c}/{n}.jpg", "{s}/{n}.jpg", "{s}/{c}/{n}.jpg"
NAMES = {
    "lists without labels or extensions": (BY_CLASS, FOOD),
    "numbered files": (BY_CLASS, CUB),
    "numbered files, wrapped": ("set/" + BY_CLASS, {f"set/{name}": text for name, text in CUB.items()}),
    "camel case": (BY_CLASS, {"TrainImages.txt": "{c}/{n}.jpg@train", "TestImages.txt": "{c}/{n}.jpg@test"}),
    "only a test list": (BY_CLASS, {"testing_list.txt": "{c}/{n}.jpg@test"}),
    "another test name": (FLAT, {"train.csv": "path,y\n{n}.jpg,{c}@train", "test_labels.csv": "{n}.jpg,{c}@test"}),
    "no train name": (FLAT, {"labels.csv": "id,kind\n{n},{c}@train", "test_labels.csv": "id,kind\n{n},{c}@test"}),
    "a true or false column": (FLAT, {"labels.csv": "path,label,is_valid\nimg/{n}.jpg,{c},{held}"}),
    "a split column of any name": (FLAT, {"a.csv": "n,file,class,Usage\n{id},{n}.jpg,{c},{s}"}),
    "a third column in a list": (FLAT, {"all.txt": "{n}.jpg {c} {s}"}),
    "the label first": (FLAT, both("*.txt", "{c} {n}.jpg")),
    "bare ids in a list": (FLAT, both("images_variant_*.txt", "{n} {c}")),
    "one-hot": (BY_SPLIT, both("*/_classes.csv", "filename, ash, red oak, train\n{n}.jpg,{hot}")),
    "JSON lines": (BY_SPLIT, both("*/metadata.jsonl", '{{"file_name": "{n}.jpg", "label": ["{c}"]}}')),
    "one table over split folders": (BY_SPLIT, {"labels.csv": "id,breed\n{n},{c}"}),
    "lists beside a table": (FLAT, {"labels.csv": "id,label\n{n},{c}"} | both("splits/*.txt", "{n}")),
    "two tables": (FLAT, {"labels.csv": "id,label\n{n},{c}", "folds.csv": "id,split\n{n},{s}"}),
    "a table that repeats two": (FLAT, {"all.csv": "{n}.jpg,{c}"} | both("*.csv", "{n}.jpg,{c}")),
    "a table for one split": ((BY_BOTH, "val/images/{n}.jpg"), {"val/annotations.txt": "{n}.jpg\t{c}@test"}),
    "folders for one split": ((BY_SPLIT, BY_BOTH), {"train.csv": "{n}.jpg,{c}@train"}),
    "another machine's paths": (BY_CLASS, both("*.csv", r"C:\Users\me\img\{c}\{n}.JPG,{c}")),
    "a column of masks": (FLAT, both("*.csv", "mask,image,label\n{n}.jpg,{n}.jpg,{c}")),
    "longer split names": (("training_set/{c}/{n}.jpg", "test_set/{c}/{n}.jpg"), {}),
    "split folders twice": ("seg_{s}/seg_{s}/{c}/{n}.jpg", {}),
    "splits inside classes": ("{c}/{s}/{n}.jpg", {}),
    "two wrappers": ("a/b/" + BY_BOTH, {}),
    "lists named .list": (BY_CLASS, both("*.list", "{c}/{n}.jpg")),
    "lists in a folder that holds images too": (("a/{n}.jpg", "b/{n}.jpg"), both("a/*.txt", "{n}.jpg {c}")),
    "a short README and a licence for each image": (
        BY_BOTH,
        {"README.txt": "Trees\nSee ash/0.jpg for one\n", "LICENSE.txt": "{c}/{n}.jpg CC-BY by {id}"},
    ),
    "texts that are no labels": (
        BY_BOTH,
        {"README.txt": "Trees\n\nThe cover is ash/0.jpg\nBy us\n", "labels.txt": "0 ash\n1 red oak\n2 train\n"}
        | {"blurred.txt": "{c}/{n}.jpg@test", "train/ash/credits.csv": "0.jpg,Ann\n", "training_notes.txt": "Hm\n"},
    ),
}


@pytest.mark.parametrize("layout", NAMES)
def test_published_layouts_give_their_classes_and_split(tmp_path, layout):
    assert read(write(tmp_path, *NAMES[layout])) == NAMED


def test_lists_choose_among_the_folders_images_and_their_numbers_carry_over(tmp_path):
    root = write(tmp_path, BY_BOTH, {"Places_LT_train.txt": "train/{c}/{n}.jpg {k}@train"})
    photo("ash", 99).save(root / "train/ash/99.jpg")
    assert read(root) == NUMBERED
    assert read_listing(root).notes == ["Not used, because no label file lists them: 1 image."]


@pytest.mark.parametrize("text", ["file label site\n{n}.jpg {k} s{n}", "id class path\n{id} {k} {n}.jpg"])
def test_a_header_cuts_a_list_at_its_spaces(tmp_path, text):
    assert read(write(tmp_path, FLAT, both("*.txt", text))) == NUMBERED


def test_each_part_may_have_its_own_table(tmp_path):
    files = {"a/labels.csv": "{n}.jpg,{c}@train", "b/labels.csv": "{n}.jpg,{c}@test"}
    assert read(write(tmp_path, ("a/{n}.jpg", "b/{n}.jpg"), files)) == UNSPLIT


@pytest.mark.parametrize("text", ["id,y,is_valid\n0,ash,Ture\n{n},{c},{held}", "id,y,use\n0,ash,trian\n{n},{c},{s}"])
def test_one_faulty_cell_does_not_hide_the_split_column(tmp_path, text):
    listing = read_listing(write(tmp_path, FLAT, {"a.csv": text}))
    assert len(listing.splits_from) == 2 and "line 2: the split" in listing.problems[0]


def test_an_unlabelled_test_table_and_a_sample_submission_are_no_test_split(tmp_path):
    files = {"train.csv": "id,age,target\n{n},5,{c}@train", "test.csv": "id,age\n{n},{k}@test"}
    root = write(tmp_path, BY_SPLIT, files | {"sample_submission.csv": "id,target\n{n},ash@test"})
    assert read(root) == {item for item in NAMED if item[2] == "train"}


def test_a_name_that_recurs_is_taken_from_its_own_split_only(tmp_path):
    for name in ("train/0.jpg", "train/1.jpg", "test/0.jpg", "test/1.jpg", "test/2.jpg"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    for split in ("train", "test"):
        (tmp_path / f"{split}.csv").write_text("id,label\n0,a\n1,b\n2,a\n")
    listing = read_listing(tmp_path)
    assert [Path(entry.path).parent.name for entry in listing.entries] == ["train"] * 2 + ["test"] * 3
    assert listing.problems == ["train.csv, line 4, names no image: '2, a'."]


FOLDS = both("*1.txt", "{n}.jpg {c}") | both("*2.txt", "{n}.jpg {k}")
DOUBTS = [
    (FLAT, {"m.csv": "lesion,id,dx\nL{n},{n},{c}"}, r"m\.csv.*--label-column.*dx", {"label_column": "DX"}, UNSPLIT),
    (FLAT, {"m.csv": "id,class,species\n{n},a,{c}"}, "--label-column.*species", {"label_column": "species"}, UNSPLIT),
    (FLAT, both("*.txt", "{n}.jpg {k} 7 7"), "--label-column one of: 2", {"label_column": "2"}, NUMBERED),
    (BY_CLASS, {"m.csv": "path,author\n{n}.jpg,{s}er"}, "or folder", {"label_column": "folder"}, UNSPLIT),
    (FLAT, {"m.csv": "a,b,y\n{id}.jpg,{n}.jpg,{c}"}, "--path-column one of: a.*b", {"path_column": "b"}, UNSPLIT),
    (FLAT, {"m.csv": "id,y,split\n{n},{c},{kept}"}, "--split-column split=0", {"split_column": "split=0"}, NAMED),
    (FLAT, {"m.csv": "id,y,valid\n{n},{c},{held}"}, "--split-column.*none", {"split_column": "none"}, UNSPLIT),
    (FLAT, {"m.csv": "id,y,a,b\n{n},{c},{s},test"}, "--split-column one of: a.*b", {"split_column": "a"}, NAMED),
    (
        FLAT,
        FOLDS,
        r"(?s)--train-labels.*train2\.txt",
        {"train_labels": "train1.txt", "test_labels": "test1.txt"},
        NAMED,
    ),
    (FLAT, both("*.csv", "{n},{c}") | {"test_b.csv": "{n},{k}"}, "--test-labels", {"test_labels": "test.csv"}, NAMED),
    (BY_SPLIT, {"a.csv": "{n},{c}", "b.csv": "{n},{k}"}, "Several files", {"train_labels": "a.csv"}, NAMED),
    (BY_CLASS, {"authors.txt": "{n}.jpg {s}er"}, "or folder", {"label_column": "folder"}, UNSPLIT),
    (FLAT, {"m.csv": "id,y,use\n{n},{c},{s}_a"}, "--split-column use=test_a", {"split_column": "use=test_a"}, NAMED),
    (FLAT, {"m.csv": "id,y,my_split\n{n},{c},{kept}"}, "my_split=0", {"split_column": "my_split=0"}, NAMED),
    (
        FLAT,
        {"about.csv": "id,age,sex\n{n},5,f", "dx.csv": "{n},{c}", "use.csv": "id,split\n{n},{s}"},
        r"about\.csv.*--train-labels",
        {"train_labels": "dx.csv"},
        NAMED,
    ),
    (
        "part{kept}/{n}.jpg",
        {"labels.csv": "{n},{c}", "train2.txt": "{n}.jpg@test"} | both("*1.txt", "{n}.jpg"),
        "Several files",
        {"train_labels": "train1.txt", "test_labels": "test1.txt"},
        NAMED,
    ),
]


@pytest.mark.parametrize(("images", "files", "message", "choices", "expected"), DOUBTS)
def test_a_doubt_names_the_flag_that_settles_it(tmp_path, images, files, message, choices, expected):
    root = write(tmp_path, images, files)
    with pytest.raises(FacilError, match=message):
        read(root)
    assert read(root, **choices) == expected


@pytest.mark.parametrize(
    ("images", "files", "message"),
    [
        (FLAT, {"a.csv": "file,a,b,c\n0.jpg,1,0,0\n1.jpg,1,1,0\n"}, "line 3, has several classes: a, b"),
        (FLAT, {"a.csv": "file,a,b,c\n0.jpg,?,0,0\n{n}.jpg,{hot}"}, "where 0 or 1 belongs"),
        (FLAT, {"train.txt": "{n}.jpg {c}", "test.txt": ""}, r"test\.txt looks like a label file"),
        (FLAT, {"a.jsonl": '{"file": "0.jpg", "labels": ["a", "b"]}\n'}, "several classes: a, b"),
        (FLAT, {"a.csv": "0.jpg,a\n1.jpg,b\n2.jpg,a|b\n"}, r"several classes in a row, as in 'a\|b'"),
        (FLAT, {"a.csv": "0.jpg,a\n1.jpg,b\n2.jpg,a b\n"}, "several classes in a row"),
        (FLAT, {"a.csv": "0.jpg,a\n1.jpg,b\n0.jpg,b\n"}, r"0\.jpg is both 'a' and 'b'"),
        ("part{k}/{kept}.jpg", {"a.csv": "0.jpg,a\n1.jpg,b\n"}, r"line 1: '0\.jpg' may be part0/0\.jpg or part1"),
        (BY_CLASS, {"labels.csv": "id,label\nx{n},{c}"}, r"labels\.csv looks like a label file, but names no image"),
        (BY_CLASS, {"test.txt": "x{n}"}, r"test\.txt looks like a label file"),
        (BY_CLASS, {"labels.xlsx": "PK\n"}, "a format that is not read"),
        (BY_CLASS, {"tree_labels.xlsx": "PK\n"}, "a format that is not read"),
        (BY_CLASS, {"train_test_split.pkl": "\n"}, "a format that is not read"),
        (BY_CLASS, {"zhou.json": '"{c}/{n}.jpg",'}, "a format that is not read"),
        (BY_CLASS, {"fixes.csv": "path,label\n0.jpg,elm\n"}, "labels only 1 of 15 images.*--train-labels"),
        ("{s}x/{c}/{n}.jpg", {"train.txt": "{n}.jpg"}, "would become one class"),
        ("copy{k}/" + BY_BOTH, {}, "a dataset with splits of its own"),
    ],
)
def test_what_cannot_be_used_as_given_is_refused(tmp_path, images, files, message):
    with pytest.raises(FacilError, match=message):
        read(write(tmp_path, images, files))


@pytest.mark.parametrize(
    ("images", "files", "dataset", "message"),
    [
        (FLAT, both("*.csv", "{n}.jpg,{c}"), "train.csv", "test.csv lies beside train.csv. Give it as --test-labels"),
        ((BY_BOTH, "query/{c}/{n}.jpg"), {}, ".", "The folder query has the same classes"),
        (("{c}s/{n}.jpg", "test/{c}s/{n}.jpg"), {}, ".", "The folder test has the same classes"),
        ((BY_CLASS, "val/{c}/{n}.jpg"), {}, ".", "The folder val has the same classes"),
    ],
)
def test_no_split_is_drawn_beside_one_that_was_given(cli, tmp_path, images, files, dataset, message):
    assert message in cli("data", write(tmp_path / "set", images, files) / dataset, *flags(FAST)[:4]).stderr


def test_a_test_list_beside_the_chosen_training_list_is_not_passed_over(tmp_path):
    root = write(tmp_path / "set", FLAT, both("../a_*.txt", "{n}.jpg {c}"))
    assert "a_test.txt lies beside" in read_listing(root, LabelChoices(tmp_path / "a_train.txt")).why_not_draw


def test_a_split_list_whose_images_are_all_missing_is_still_read(tmp_path):
    listing = read_listing(write(tmp_path, BY_CLASS, both("trees_*.txt", "x{n}.png {k}")))
    assert listing.splits_from == {"train": "trees_train.txt", "test": "trees_test.txt"}


def test_a_chosen_test_value_must_occur_and_other_held_out_rows_never_train(tmp_path):
    root = write(tmp_path, FLAT, {"m.csv": "id,y,split\n0,ash,val\n1,ash,test\n2,ash,train\n3,ash,extra\n"})
    entries = read_listing(root, LabelChoices(split_column="split=val")).entries
    assert [entry.split for entry in entries] == ["test", "val", "train", "train"]
    with pytest.raises(FacilError, match=r"y=elm: no row of .*m\.csv"):
        read(root, split_column="y=elm")


def test_a_folders_padded_number_is_a_tables_number(tmp_path):
    assert read(write(tmp_path, ("train/00{k}/{n}.jpg", BY_SPLIT), {"test.csv": "{n}.jpg,{k}@test"})) == NUMBERED


def test_every_folder_of_a_split_is_named(tmp_path):
    listing = read_listing(write(tmp_path, (BY_BOTH, "test_{k}/{c}/{n}.jpg"), {}))
    assert listing.splits_from["test"] == "the folder test_0 and the folder test_1 and the folder test_2"


def test_one_label_file_finds_its_images_and_their_splits(tmp_path):
    root = write(tmp_path, BY_BOTH, {"meta/all.txt": "{c}/{n}"})
    assert read(root, "meta/all.txt") == NAMED


PUBLISHED = {
    "imagenet-r": ("{c}/{n}.jpg", {"README.txt": "ImageNet-R\nn01443537 goldfish\n"}, (12, 3, "a draw of 20%")),
    "CUB_200_2011": ("images/{c}/{n}.jpg", CUB, (9, 6, "the numbered files")),
    "food-101": ("images/{c}/{n}.jpg", FOOD, (9, 6, "meta/test.txt")),
    "places365": (BY_BOTH, both("../Places_LT_*.txt", BY_BOTH + " {k}"), (9, 6, "Places_LT_test.txt")),
    "imagenet": (BY_BOTH, both("../ImageNet_LT_*.txt", BY_BOTH + " {k}"), (9, 6, "ImageNet_LT_test.txt")),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_manuals_commands(cli, tmp_path, name):
    images, files, (train, test, origin) = PUBLISHED[name]
    write(tmp_path / name, images, files)
    manual = (Path(__file__).parents[2] / "docs/own-data.md").read_text(encoding="utf-8")
    [command] = re.findall(rf"^facil-lt (train --dataset {name}/.*)", manual, re.MULTILINE)
    plan = json.loads(cli(*shlex.split(command), "--dry-run", "--json", *flags(FAST)).stdout)
    assert (sum(plan["images_per_class"]), sum(plan["test_images_per_class"])) == (train, test)
    assert len(plan["class_names"]) == 3 and origin in plan["test_from"]
    assert str(tmp_path) not in json.dumps(plan)


def test_the_flags_reach_data_and_sweep_and_the_plan_says_what_was_read(cli, tmp_path):
    write(tmp_path / "set", FLAT, {"../m.csv": "id,dx,age,fold\n{n},{c},5,{kept}"})
    given = ("--train-labels", "m.csv", "--label-column", "dx", "--split-column", "fold=0", "--image-size", 8)
    shown = cli("data", "set", *given).stdout
    assert re.search(r"Labels +from the column 'dx' of .*m\.csv\nTest split from the column 'fold' of", shown)
    assert "are not read: age" in shown
    assert "2 runs" in cli("sweep", "--dataset", "set", *given, "--seed", "0,1", "--dry-run").output


def encoded(label, n):
    photo(label, n).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


def shard(path, split=None, metadata=None, **columns):
    items = [item for item in ITEMS if split in (None, item[2])]
    columns = {"image": lambda n, c: encoded(c, n), "label": lambda n, c: c} | columns
    table = {name: [cell(n, c) for n, c, _ in items] for name, cell in sorted(columns.items(), reverse=True) if cell}
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(table, metadata=metadata and {"huggingface": metadata}), path)
    return path


def rows_of(path, **choices):
    entries = read_listing(path, LabelChoices(**choices)).entries
    return [(file.read(), e.label, e.split) for e, file in zip(entries, sources_of(entries), strict=True)]


ROWS = [(encoded(c, n)["bytes"], c, s) for n, c, s in ITEMS]


@pytest.mark.parametrize("metadata", ['{"info": {"features": null}}', '{"info": null}', "[]"])
def test_parquet_takes_the_image_column_and_the_innermost_split(tmp_path, metadata):
    for split in ("train", "test"):
        shard(tmp_path / "training_data" / split / "0000.parquet", split, metadata, mask=lambda n, c: encoded("", 0))
    assert rows_of(tmp_path) == ROWS
    assert {row[0] for row in rows_of(tmp_path, path_column="mask")} == {encoded("", 0)["bytes"]}


def test_parquet_asks_which_column_and_which_configuration(tmp_path):
    for split in ("train", "test"):
        shard(tmp_path / "fine" / f"{split}-00000-of-00001.parquet", split)
        shard(tmp_path / "coarse" / f"{split}-00000-of-00001.parquet", split, label=lambda n, c: n % 2)
    with pytest.raises(FacilError, match=r"(?s)--train-labels.*coarse/train.*fine/train"):
        rows_of(tmp_path)
    files = {f"{split}_labels": tmp_path / "fine" / f"{split}-00000-of-00001.parquet" for split in ("train", "test")}
    assert rows_of(tmp_path, **files) == rows_of(tmp_path / "fine") == ROWS
    file = shard(tmp_path / "pairs.parquet", image=None, left=lambda n, c: b"a", right=lambda n, c: b"b")
    with pytest.raises(FacilError, match="--path-column one of: right"):
        rows_of(file)


def test_years_in_shards_names_are_no_count(tmp_path):
    for year in (2019, 2024):
        shard(tmp_path / f"photos-{year}.parquet")
    listing = read_listing(tmp_path)
    assert (len(listing.entries), listing.problems) == (30, [])


def test_nan_is_no_class_and_paths_alone_make_a_label_file(tmp_path):
    file = shard(tmp_path / "hub/a.parquet", label=lambda n, c: n % 2 if n else float("nan"))
    assert [row[1] for row in rows_of(file)][:3] == ["", "1", "0"]
    root = write(tmp_path / "set", BY_SPLIT, {})
    shard(root / "labels.parquet", image=lambda n, c: f"{n}.jpg")
    assert read(root) == NAMED


@pytest.mark.parametrize("names", [["train-00000-of-00002"], ["train/0000", "train/0002"]])
def test_a_missing_shard_is_named(tmp_path, names):
    for name in names:
        shard(tmp_path / f"{name}.parquet")
    [problem] = read_listing(tmp_path).problems
    assert f"Of the {len(names) + 1} shards" in problem
