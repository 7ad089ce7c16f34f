"""ImageNet-Subset and iNaturalist, on small trees in their real layouts."""

import json
import shutil

import numpy as np
import pytest
from photos import FAST, photo
from scipy.io import savemat

from facil_lt.config.setup import resolve
from facil_lt.core.errors import FacilError
from facil_lt.core.workspace import Workspace
from facil_lt.data.catalog import DatasetAbsent
from facil_lt.data.imagenet import SYNSETS
from facil_lt.runner.experiment import run_plan
from facil_lt.runner.plan import make_plan

OTHER = "n01440764"
VALIDATION = [OTHER, *reversed(SYNSETS)]
DRAWN = np.random.RandomState(1993).choice(1000, 100, replace=False).tolist()


def plan_of(data_dir, dataset="imagenet-subset", **given):
    return make_plan(FAST | {"dataset": dataset} | given, Workspace(data_dir / "results", data_dir, "cpu"))


def val_name(synset):
    return f"ILSVRC2012_val_{VALIDATION.index(synset) + 1:08d}"


@pytest.fixture(scope="module")
def imagenet(tmp_path_factory):
    root = tmp_path_factory.mktemp("data") / "ImageNet"
    for synset in VALIDATION:
        for folder, names in (("train", [f"{synset}_{number}" for number in range(4)]), ("val", [val_name(synset)])):
            (root / folder / synset).mkdir(parents=True)
            for name in names:
                photo(synset, name).save(root / folder / synset / f"{name}.JPEG")
    return root


def test_the_classes_are_the_seeded_draw():
    info = pytest.importorskip("timm.data").ImageNetInfo()
    assert [info.index_to_label_name(index) for index in DRAWN] == SYNSETS


def test_the_papers_protocol_resolves_without_data():
    for name in ("imagenet-subset", "inaturalist"):
        settings = resolve({"dataset": name})
        assert (settings.network, settings.image_size, settings.epochs) == ("resnet18", 224, 90)


@pytest.mark.parametrize("name", ["imagenet-subset", "inaturalist"])
def test_an_absent_dataset_says_what_is_needed(tmp_path, name):
    assert not resolve({"dataset": name}).dataset_spec.is_present(tmp_path)
    with pytest.raises(DatasetAbsent, match="--data-dir"):
        plan_of(tmp_path, name)


def test_imagenet_end_to_end(imagenet):
    plan = plan_of(imagenet.parent, lt="ordered", rho=0.25, tasks=1, epochs=1, network="resnet18", image_size=16)
    record = run_plan(plan)
    assert record["class_names"][:3] == [SYNSETS[68], SYNSETS[56], SYNSETS[78]]
    assert record["images_per_class"] == [int(4 * 0.25 ** (rank / 99)) for rank in range(100)]
    assert (record["classes_per_task"], len(record["accuracy"])) == ([50, 50], 2)
    assert plan.dataset.train.entries[plan.scenario.train[-1][0]].path.endswith("_0.JPEG")


def kaggle(root):
    lines = [f"{val_name(synset)},{synset} 1 2 3 4 {synset} 5 6 7 8 \n" for synset in sorted(VALIDATION)]
    (root / "LOC_val_solution.csv").write_text("ImageId,PredictionString\n" + "".join(lines))
    (root / "ILSVRC/Data/CLS-LOC").mkdir(parents=True)
    for name in ("train", "val"):
        (root / name).rename(root / "ILSVRC/Data/CLS-LOC" / name)


def synset_lines(root):
    (root / "imagenet_2012_validation_synset_labels.txt").write_text("\n".join(VALIDATION))


def caffe(root):
    labels = dict(zip(SYNSETS, DRAWN, strict=True))
    (root / "val.txt").write_text("".join(f"{val_name(name)}.JPEG {labels.get(name, 0)}\n" for name in VALIDATION))


def caffe_with_all_lists(root):
    caffe(root)
    lines = [f"{name}/{name}_0.JPEG {label}\n" for name, label in zip(SYNSETS, DRAWN, strict=True)]
    (root / "train.txt").write_text("".join(lines))
    (root / "test.txt").write_text("ILSVRC2012_test_00000001.JPEG 0\n")


def devkit(root):
    (folder := root / "ILSVRC2012_devkit_t12/data").mkdir(parents=True)
    numbers = {synset: number for number, synset in enumerate(sorted(VALIDATION, key=lambda name: name[::-1]), 1)}
    table = np.array([(number, synset) for synset, number in numbers.items()], [("ILSVRC2012_ID", "O"), ("WNID", "O")])
    savemat(folder / "meta.mat", {"synsets": table})
    (folder / "ILSVRC2012_validation_ground_truth.txt").write_text("".join(f"{numbers[s]}\n" for s in VALIDATION))


def authors_lists(root, synsets=SYNSETS):
    train = [f"train/{s}/{s}_{number}.JPEG {label}\n" for label, s in enumerate(synsets) for number in range(4)]
    (root / "train.txt").write_text("".join(train))
    (root / "test.txt").write_text("".join(f"{root}/val/{val_name(s)}.JPEG {n}\n" for n, s in enumerate(synsets)))


@pytest.fixture
def flat(imagenet, tmp_path):
    (root := tmp_path / "imagenet").mkdir()
    (root / "train").symlink_to(imagenet / "train")
    (root / "val").mkdir()
    for file in imagenet.glob("val/*/*"):
        shutil.copy(file, root / "val")
    return root


@pytest.mark.parametrize("describe", [kaggle, synset_lines, caffe, caffe_with_all_lists, devkit, authors_lists])
def test_every_imagenet_layout_gives_the_same_images(imagenet, flat, describe):
    describe(flat)
    ours, usual = plan_of(flat).dataset, plan_of(imagenet).dataset
    assert ours.class_names == SYNSETS
    assert np.array_equal(ours.train.images[:], usual.train.images[:])
    assert np.array_equal(ours.test.images[np.argsort(ours.test.labels)], usual.test.images[:])


def test_a_built_in_dataset_keeps_its_copies_of_test_images(imagenet, flat):
    synset_lines(flat)
    shutil.copy(next((flat / "train" / SYNSETS[0]).iterdir()), flat / "val" / f"{val_name(SYNSETS[0])}.JPEG")
    plan = plan_of(flat)
    assert (len(plan.dataset.train.labels), plan.scenario.copies_left_out) == (400, 0)


def test_other_data_does_not_pass_for_imagenet_subset(flat):
    with pytest.raises(FacilError, match="needs a label file"):
        plan_of(flat)
    authors_lists(flat, sorted(SYNSETS))
    with pytest.raises(FacilError, match="not ImageNet-Subset's"):
        plan_of(flat)


def test_inaturalist_end_to_end(tmp_path):
    root, kinds = tmp_path / "inaturalist2018", ["Aves" if number % 9 == 0 else "Plantae" for number in range(120)]
    categories = [{"id": number, "name": str(number), "supercategory": kind} for number, kind in enumerate(kinds)]
    for split in ("train", "val"):
        images, annotations = [], []
        for category, kind in enumerate(kinds):
            (root / f"train_val2018/{kind}/{category}").mkdir(parents=True, exist_ok=True)
            for number in range(1 + category % 4 * (split == "train")):
                name = f"train_val2018/{kind}/{category}/{split}{number}.jpg"
                photo(str(category), name).save(root / name)
                images.insert(0, {"id": len(images), "file_name": name})
                annotations.append({"id": len(annotations), "image_id": images[0]["id"], "category_id": category})
        content = {"images": images, "annotations": annotations, "categories": categories}
        (root / f"{split}2018.json").write_text(json.dumps(content))

    record = run_plan(plan_of(tmp_path, "inaturalist", tasks=1, epochs=1))
    chosen = list(map(int, record["class_names"]))
    assert len(set(chosen)) == 100 and {kinds[category] for category in chosen} == {"Plantae"}
    assert record["images_per_class"] == [1 + category % 4 for category in chosen]
    assert plan_of(root, "inaturalist", seed=3).describe()["class_names"] == record["class_names"]
