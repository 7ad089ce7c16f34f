"""Own data in every layout, its problems, and `facil-lt data`."""

import csv
import json
import os
import shutil
import unicodedata

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from photos import FAST, SMALL, TOY, flags, photo, write_folders, write_split
from PIL import Image

from facil_lt.core.errors import FacilError
from facil_lt.core.workspace import Workspace
from facil_lt.data.auxiliary import load_auxiliary
from facil_lt.data.catalog import own_dataset, with_tasks_for
from facil_lt.data.scenario import split_classes
from facil_lt.runner.experiment import run_plan
from facil_lt.runner.plan import make_plan


def plan_of(path, results="unused", **given):
    return make_plan(FAST | {"dataset": str(path)} | given, Workspace(results=results, device="cpu"))


def counts(dataset, split):
    return dict(zip(dataset.class_names, np.bincount(getattr(dataset, split).labels).tolist(), strict=True))


def labelled_images(dataset):
    splits = (dataset.train, dataset.test)
    return [
        {(dataset.class_names[s.labels[row]], s.images[row].tobytes()) for row in range(len(s.labels))} for s in splits
    ]


def rows_of(root):
    return [(p.relative_to(root).as_posix(), p.parent.name, p.parts[-3]) for p in sorted(root.glob("*/*/*.png"))]


@pytest.fixture(scope="module")
def toy(tmp_path_factory):
    return write_split(tmp_path_factory.mktemp("toy"), TOY)


def write_lists(root, line="{} {}\n", top=""):
    for split in ("train", "test"):
        lines = [line.format(path, label) for path, label, of in rows_of(root) if of == split]
        (root / f"{split}.txt").write_text(top + "".join(lines), encoding="utf-8", newline="")
    return root


def write_csv(root, line="{},{},{}\n", top="path,label,split\n"):
    text = top + "".join(line.format(*row) for row in reversed(rows_of(root)))
    (root / "labels.csv").write_text(text, encoding="utf-8", newline="")
    return root / "labels.csv"


def write_parquet(root, test="test"):
    names = list(TOY)
    (root / "hub/data").mkdir(parents=True)
    for split, name in (("train", "train"), ("test", test)):
        rows = [row for row in rows_of(root) if row[2] == split]
        columns = {
            "image": [{"bytes": (root / path).read_bytes(), "path": None} for path, _, _ in rows],
            "label": [names.index(label) for _, label, _ in rows],
        }
        info = json.dumps({"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}})
        table = pyarrow.table(columns, metadata={"huggingface": info})
        for shard, part in enumerate((table[:5], table[5:])):
            pyarrow.parquet.write_table(part, root / f"hub/data/{name}-0000{shard}-of-00002.parquet")
    return root / "hub"


def write_linking_parquet(root):
    """One file, as a data frame saves it: the split in a column, and every other image only named."""
    rows = rows_of(root)
    images = [
        {"bytes": (root / path).read_bytes() if row % 2 else None, "path": path} for row, (path, *_) in enumerate(rows)
    ]
    columns = {"image": images, "label": [row[1] for row in rows], "Split": [row[2].title() for row in rows]}
    pyarrow.parquet.write_table(pyarrow.table(columns), root / "all.parquet")
    return root / "all.parquet"


def with_one_image_folder(root, name="{}.txt"):
    write_lists(root, "images/{} {}\n")
    (root / "images").mkdir()
    for split in ("train", "test"):
        (root / f"{split}.txt").rename(root / name.format(split))
        for path in list((root / split).glob("*/*.png")):
            (root / "images" / "_".join(path.parts[-3:])).write_bytes(path.read_bytes())
        shutil.rmtree(root / split)
        lines = (file := root / name.format(split)).read_text("utf-8")
        file.write_text(lines.replace("/", "_").replace("images_", "images/"), "utf-8")
    return root


def with_val(root):
    (root / "test").rename(root / "Val")
    return root


def with_clutter(root):
    for name in (".DS_Store", "train/owl/._0.png", "train/owl/Thumbs.db", "train/.git/1.png", "__MACOSX/train/a/1.png"):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("no image")
    (root / "train/owl/more").mkdir()
    (root / "train/owl/0.png").rename(root / "train/owl/more/a b é.PNG")
    (root / "train/owl/more/loop").symlink_to(root / "train/owl")
    (root / "test/Café").rename(root / "test" / unicodedata.normalize("NFD", "Café"))
    return root


LAYOUTS = {
    "val": with_val,
    "clutter": with_clutter,
    "wrapped": lambda root: root.parent,
    "lists": write_lists,
    "lists as typed": lambda root: write_lists(root, "  {}\t{} \r\n\r\n", "\ufeffMy photos\npath label\n"),
    "lists wrapped": lambda root: with_one_image_folder(root).parent,
    "lists with longer names": lambda root: with_one_image_folder(root, "birds_{}_list.txt"),
    "parquet with a split column and links": write_linking_parquet,
    "csv": write_csv,
    "csv without a header": lambda root: write_csv(root, top=""),
    "csv from a spreadsheet": lambda root: write_csv(
        root, '7;"{1}";{2}; {0};\r\n;;;\r\n', "\ufeffPhotos, 2024;;;\r\n\r\nID;Class Name;Split;File_Name;\r\n"
    ),
    "parquet": write_parquet,
    "parquet with validation": lambda root: write_parquet(root, "validation"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_dataset(toy, tmp_path, layout):
    dataset = plan_of(LAYOUTS[layout](shutil.copytree(toy, tmp_path / "toy"))).dataset
    assert counts(dataset, "train") == TOY
    assert counts(dataset, "test") == dict.fromkeys(TOY, 2)
    assert labelled_images(dataset) == labelled_images(plan_of(toy).dataset)


def test_list_labels_are_renumbered_and_an_odd_class_is_named(tmp_path):
    (tmp_path / "red fox").mkdir()
    for number in range(8):
        photo("fox", number).save(tmp_path / f"red fox/a #{number}.jpg")
    for name, labels in (("train", {0: 1, 1: 2, 2: 7}), ("test", {3: 1, 4: 2, 5: 7, 6: 3})):
        lines = [f"red fox/a #{number}.jpg {label}\r\n" for number, label in labels.items()]
        (tmp_path / f"{name}.txt").write_text("".join(lines), newline="")
    with pytest.raises(FacilError, match="The class '3' has no training image"):
        plan_of(tmp_path)
    dataset = plan_of(tmp_path, skip_problems=True).dataset
    assert (dataset.class_names, dataset.train.labels.tolist()) == (["1", "2", "7"], [0, 1, 2])


def test_all_problems_are_named_before_training_and_can_be_skipped(cli, tmp_path):
    root = write_split(tmp_path / "pets")
    photo("ant", 50, (64, 64)).save(root / "train/ant/cut.jpg")
    (root / "train/ant/cut.jpg").write_bytes((root / "train/ant/cut.jpg").read_bytes()[:900])
    (root / "train/ant/empty.jpg").touch()
    (root / "test/bee/phone.HEIC").write_bytes(b"\0\0\0\x18ftypheic")
    (root / "train/bee/gone.png").symlink_to("nowhere.png")
    photo("ant", 51).save(root / "train/loose.png")
    (root / "train/void").mkdir()
    shutil.rmtree(root / "test/dog")
    culprits = (
        "ant/cut.jpg",
        "ant/empty.jpg",
        "phone.HEIC",
        "gone.png",
        "loose.png",
        "'void' is empty",
        "'dog' has no test",
    )

    for result in (cli("train", "--dataset", root, *flags(FAST)), cli("data", root)):
        assert result.exit_code == 1
        assert all(culprit in result.output for culprit in culprits)
    assert not (tmp_path / "results/runs").exists()

    result = cli("train", "--dataset", root, "--skip-problems", "--json", *flags(FAST))
    record = json.loads(result.stdout)
    assert dict(zip(record["class_names"], record["images_per_class"], strict=True)) == {"ant": 10, "bee": 7, "cat": 5}
    assert all(culprit in result.stderr and culprit in str(record["skipped_problems"]) for culprit in culprits)
    assert record["settings"]["dataset"] == "pets"
    assert str(tmp_path) not in result.stdout


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "path,size,kind\nant/0.png,3,ant\n", "which column holds the class"),
        ("a.csv", "id,label\n17,ant\n", "no row that names an image"),
        ("a.csv", "path,label\nant/0.png,ant\nant/1.png,\n", "ant/1.png has no class"),
        ("a.csv", "path,label\nant/0.png,ant\nant/1.png,NaN\n", "ant/1.png has no class"),
        ("a.csv", "path,label\nant/7,ant\nant/1.png,ant\n", "line 2, names no image"),
        ("a.csv", "ant/7,ant\nant/1,ant\n", "line 1, names no image"),
        ("a.csv", "path,label\nant/0.png,ant\nant/1.png,ant,red\n", "line 3, has more cells"),
        ("a.csv", "path,label,split\nant/0.png,ant,train\nant/1.png,ant,tset\n", "the split 'tset'"),
        ("a.csv", "path,label\nant/0.png,fourmi é\n".encode("cp1252"), "not UTF-8"),
        ("a.txt", "ant/0.png 1\nant/7 1\n", "line 2, names no image"),
        ("a.txt", "8.png ant\n9.png bee\n", r"(?s)Cannot read 8\.png.*Nothing is usable"),
        ("a.txt", "ant/0.png\tant\t2019\nant/1.png\tant\t2020\n", "which column holds the class"),
        ("a.txt", "ant/0.png 0 0\nant/1.png 0 1\n", "which column holds the class"),
        ("a.jsonl", '{"file": "ant/0.png", "label": 1}\n[1]\n', "line 2, is not a JSON object"),
        ("a.parquet", "PAR1", "not Parquet"),
        ("a.zip", "PK", "unpack it"),
    ],
)
def test_a_faulty_file_is_explained(tmp_path, name, content, message):
    write_folders(tmp_path, {"ant": 2})
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(FacilError, match=message):
        plan_of(tmp_path / name)


def test_a_missing_shard_is_a_problem(toy, tmp_path):
    hub = write_parquet(shutil.copytree(toy, tmp_path / "toy"))
    (hub / "data/train-00000-of-00002.parquet").unlink()
    with pytest.raises(FacilError, match=r"Of the 2 shards .* 1 are here"):
        plan_of(hub)


def test_a_changed_image_that_parquet_links_to_is_read_again(tmp_path):
    file = write_linking_parquet(root := write_split(tmp_path / "pets"))
    before = labelled_images(plan_of(file).dataset)
    photo("ant", 77).save(root / rows_of(root)[0][0])
    assert labelled_images(plan_of(file).dataset) == labelled_images(plan_of(root).dataset) != before


def test_results_inside_the_folder_of_photos_are_no_class(cli, tmp_path):
    digest = plan_of(write_folders(tmp_path)).dataset.digest
    for command in (["data", "."], ["train", "--dataset", ".", "--results", "out", *flags(FAST)]):
        assert cli(*command).exit_code == 0
    write_folders(tmp_path / "out", {"figures": 3})
    dataset = plan_of(tmp_path).dataset
    assert (dataset.class_names, dataset.digest) == (list(SMALL), digest)
    assert "The folder out holds facil-lt's results" in dataset.notes[0]
    assert "results" in plan_of(write_folders(tmp_path, {"results": 3})).dataset.class_names


def test_the_drawn_split_is_stratified_seeded_and_keeps_copies_together(tmp_path):
    root = write_folders(tmp_path, {"train": 20, "bus": 10, "car": 2})
    for file in (root / "bus").iterdir():
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    datasets = [plan_of(root, split_seed=seed).dataset for seed in range(4)]
    for dataset in datasets:
        assert counts(dataset, "test") == {"bus": 4, "car": 1, "train": 4}
        assert not set(dataset.train.images.digests) & set(dataset.test.images.digests)
    assert len({dataset.digest for dataset in datasets}) == 4
    other = plan_of(root, seed=5, image_size=16).dataset
    assert (other.train.entries, other.test.entries) == (datasets[0].train.entries, datasets[0].test.entries)


def test_what_is_left_unused_or_looks_wrong_is_noted(tmp_path):
    root = write_split(tmp_path)
    write_folders(root / "val", {"ant": 3}, first=500)
    shutil.copy(root / "train/ant/0.png", root / "train/bee/copy.png")
    notes = " ".join(plan_of(root).dataset.notes)
    assert "3 val images are not used" in notes
    assert "two classes: 1, such as train/ant/0.png and train/bee/copy.png" in notes


def test_copies_of_test_images_are_left_out_of_training_and_counted(cli, tmp_path):
    root = write_split(tmp_path / "pets")
    clean = plan_of(root)
    for number, name in enumerate(("ant", "ant", "bee")):
        shutil.copy(root / "test/ant/1000.png", root / "train" / name / f"copy {number}.png")
    plan = plan_of(root)
    assert (plan.dataset.digest, plan.name) == (clean.dataset.digest, clean.name)
    assert (clean.describe()["copies_left_out"], plan.describe()["copies_left_out"]) == (0, 3)
    assert "3 left out of training" in cli("train", "--dataset", root, "--dry-run", *flags(FAST)).output
    shutil.rmtree(root / "train/dog")
    shutil.copytree(root / "test/dog", root / "train/dog")
    with pytest.raises(FacilError, match="'dog' has no training image that is not also a test image"):
        plan_of(root)


@pytest.mark.parametrize("given", [{}, {"score_on": "tuning", "lt": "ordered", "rho": 0.5}])
def test_no_copy_of_a_held_out_image_is_trained_on(tmp_path, given):
    root = write_split(tmp_path, {"ant": 10, "bee": 8} | ({} if given else {"cat": 1}))
    for file in list(root.glob("train/*/*")):
        shutil.copy(file, file.with_stem(f"{file.stem} copy"))
    for seed in range(3):
        plan = plan_of(root, holdout=0.4, seed=seed, **given)
        scenario, digests = plan.scenario, plan.dataset.train.images.digests
        scored = np.concatenate(scenario.test if given else scenario.validation)
        assert not set(digests[np.concatenate(scenario.train)]) & set(digests[scored])
        assert all(map(len, scenario.train))
        held = sum(round(0.4 * size) for size in scenario.images_per_class)
        assert 0 < scenario.copies_left_out == sum(scenario.images_per_class) - held - sum(scenario.images_per_task)


@pytest.mark.parametrize("given", [{"test_share": 0.5}, {"split_seed": 1}, {"label_column": "kind"}, {"bit_depth": 10}])
def test_a_flag_that_the_data_leaves_no_room_for_is_refused(toy, given):
    for dataset in (toy, "digits"):
        with pytest.raises(FacilError, match=flags(given)[0]):
            plan_of(dataset, **given)


def test_dim_sixteen_bit_images_stop_the_run_until_their_depth_is_given(tmp_path):
    for number in range(6):
        (tmp_path / str(number % 2)).mkdir(exist_ok=True)
        Image.new("I;16", (8, 8), 1023 - 100 * number).save(tmp_path / f"{number % 2}/{number}.png")
    with pytest.raises(FacilError, match=r"one of 6.*--bit-depth"):
        plan_of(tmp_path, skip_problems=True)
    dataset = plan_of(tmp_path, bit_depth=10).dataset
    assert max(dataset.train.images[:].max(), dataset.test.images[:].max()) == 255


def test_one_class_is_refused_even_when_problems_are_skipped(tmp_path):
    with pytest.raises(FacilError, match="only one usable class, 'images'"):
        plan_of(write_folders(tmp_path, {"images": 5}), skip_problems=True)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe_is_named_and_never_opened(tmp_path):
    root = write_folders(tmp_path)
    for name in ("ant/x.png", "labels.csv"):
        os.mkfifo(root / name)
    with pytest.raises(FacilError, match=r"ant/x\.png: it is not a regular file"):
        plan_of(root)


def test_any_class_count_has_default_tasks():
    for classes in [*range(1, 40), 1000]:
        for base, tasks in [(None, None), (None, 0), (None, classes - 1), (1, None), (classes, None)]:
            defaults = with_tasks_for(own_dataset("x"), classes, base, tasks).defaults
            sizes = split_classes(classes, defaults["base_classes"], defaults["tasks"] if tasks is None else tasks)
            assert sum(sizes) == classes and min(sizes) >= 1


def test_counts_are_natural_unless_a_tail_is_imposed(toy):
    plan = plan_of(toy)
    assert sorted(plan.scenario.images_per_class, reverse=True) == list(TOY.values())
    assert (plan.scenario.classes_per_task, sum(plan.scenario.images_per_task)) == ([3, 1, 1, 1], 77)
    assert plan_of(toy, lt="ordered", rho=0.001).scenario.images_per_class == [40, 10, 2, 1, 1, 1]
    with pytest.raises(FacilError, match="give --lt ordered or shuffled"):
        plan_of(toy, rho=0.1)


@pytest.mark.parametrize(
    "text", ["dog\nant\ncat\nbee\n", "\ufeffOrder\r\n\r\nDog \r\nant\r\nCAT\r\nbee", "dog, ant, cat, bee"]
)
def test_a_file_gives_the_class_order(tmp_path, text):
    (tmp_path / "order.txt").write_text(text, encoding="utf-8", newline="")
    described = plan_of(write_folders(tmp_path / "pets"), class_order=tmp_path / "order.txt").describe()
    assert described["class_names"] == ["dog", "ant", "cat", "bee"]
    assert described["settings"]["class_order"].startswith("order.txt@")


def test_a_wrong_class_order_is_explained(tmp_path):
    (tmp_path / "order.txt").write_text("dog\nemu\ndog\ncat\nbee")
    with pytest.raises(FacilError, match="no such class: emu; repeats: dog; leaves out: ant"):
        plan_of(write_folders(tmp_path / "pets"), class_order=tmp_path / "order.txt")


def test_a_run_is_named_by_its_images_and_not_by_their_place(tmp_path):
    first, second = (write_folders(tmp_path / place / "digits") for place in "ab")
    assert plan_of(first).name == plan_of(second).name
    assert plan_of(first).settings.dataset == "digits-own"
    photo("dog", 77).save(second / "dog/0.png")
    assert plan_of(first).name != plan_of(second).name


@pytest.mark.parametrize(
    "given", [{"batch_size": 8}, {"batch_size": 8, "network": "resnet18", "image_size": 32}, {"batch_size": 128}]
)
def test_nine_images_train_at_any_batch_size(tmp_path, given):
    root = write_split(tmp_path / "nine", {"ant": 5, "bee": 4}, test_images=3)
    record = run_plan(plan_of(root, tmp_path, approach="finetuning", tasks=0, epochs=1, **given))
    assert (record["phases"][0]["images"], record["test_images_per_class"]) == (9, [3, 3])


def test_a_memory_larger_than_the_dataset_keeps_it_all_and_says_so(cli, toy):
    result = cli("train", "--dataset", toy, "--memory", 2000, "--approach", "lucir", *flags(FAST))
    assert "77 of 2,000" in result.stdout
    assert "class-balanced" not in result.stdout, "the test classes are of one size"


def test_an_unbalanced_test_set_also_gets_class_balanced_accuracy(cli, tmp_path):
    result = cli("train", "--dataset", write_folders(tmp_path / "pets", {"ant": 20, "bee": 5}, noise=300), *flags(FAST))
    record = json.loads(next(tmp_path.rglob("result.json")).read_text())
    assert sorted(record["test_images_per_class"]) == [1, 4]
    assert f"class-balanced {np.mean(record['per_class_accuracy'][-1]):.2f}" in " ".join(result.stdout.split())


def test_data_shows_plots_and_exports_the_split(cli, tmp_path):
    root = write_folders(tmp_path / "pets", SMALL | {"=[red]$x^$": 5})
    (root / "dog").rename(root / "hot\\dog")
    result = cli("data", root, "--tasks", 2, "--export", "split.csv")
    assert result.exit_code == 0
    assert ["ant", "8", "2"] in [line.split()[1:4] for line in result.stdout.splitlines()]
    assert "=[red]$x^$" in result.stdout and "3 + 2 × 1 classes" in result.stdout
    assert Image.open(tmp_path / "results/data/pets.png").format == "PNG"
    with open("split.csv", encoding="utf-8") as file:
        assert "'=[red]$x^$" in [row["label"] for row in csv.DictReader(file)]
    assert plan_of("split.csv").dataset.digest == plan_of(root).dataset.digest
    assert "exists already" in cli("data", root, "--export", "split.csv").stderr


def test_auxiliary_images_must_be_foreign(tmp_path):
    learned = plan_of(pets := write_folders(tmp_path / "pets")).dataset
    other = write_folders(tmp_path / "other", {"emu": 3, "fox": 2})
    assert load_auxiliary(other, learned, False).train.images.shape == (5, *learned.train.images.shape[1:])
    assert len(load_auxiliary(other / "emu", learned, False).train.labels) == 3
    shutil.copy(pets / "ant/0.png", other / "emu/borrowed.png")
    with pytest.raises(FacilError, match=r"identical images with the dataset: 1, such as emu/borrowed\.png"):
        load_auxiliary(other, learned, False)
    (other / "fox").rename(other / "Dog")
    with pytest.raises(FacilError, match="class names with the dataset: dog"):
        load_auxiliary(other, learned, False)


def test_a_thousand_classes(tmp_path):
    root = write_folders(tmp_path / "many", {f"class {number}": 2 for number in range(1000)}, size=(4, 4))
    record = run_plan(plan_of(root, tmp_path, epochs=1, tasks=2, batch_size=256))
    assert (record["classes_per_task"], record["exemplars_stored"][-1]) == ([500, 250, 250], 1000)
    assert record["accuracy"][-1] > 0.5
