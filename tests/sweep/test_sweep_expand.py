import itertools
import random

import click
import pytest

from facil_lt.cli.durations import Duration
from facil_lt.config.setup import resolve
from facil_lt.core.errors import FacilError
from facil_lt.papers.grids import GRIDS
from facil_lt.sweep.expand import expand


def column(runs, *names):
    return [tuple(resolve(run).values.get(name) for name in names) for run in runs]


@pytest.fixture
def grid(tmp_path):
    def write(text):
        (tmp_path / "grid.toml").write_bytes(text.encode())
        return [str(tmp_path / "grid.toml")]

    return write


def test_comma_lists_give_every_combination_with_seeds_last():
    runs = expand({"seed": "0, 1,", "approach": "lucir,podnet"})
    assert column(runs, "approach", "seed") == [("lucir", 0), ("podnet", 0), ("lucir", 1), ("podnet", 1)]


@pytest.mark.parametrize("seed", range(5))
def test_any_lists_give_their_product_once(seed):
    draw = random.Random(seed)
    axes = {name: draw.choices(range(1, 5), k=draw.randint(1, 4)) for name in ("seed", "tasks", "exemplars")}
    runs = expand({name: ",".join(map(str, values)) for name, values in axes.items()})
    assert sorted(column(runs, *axes)) == sorted(set(itertools.product(*axes.values())))


def test_a_setting_applies_only_to_the_runs_that_own_it():
    runs = expand({"approach": "lucir,podnet", "lucir_lambda": "1,2"})
    assert column(runs, "approach", "lucir_lambda") == [("lucir", 1), ("lucir", 2), ("podnet", None)]


def test_a_setting_goes_with_the_one_that_it_depends_on():
    runs = expand({"approach": "simplecil,l2p", "schedule": "plateau", "lr_patience": "2"})
    assert column(runs, "schedule", "lr_patience") == [("steps", 5), ("plateau", 2)]


def test_list_settings_are_not_split():
    runs = expand({"approach": "lwf,eeil", "milestones": "3,5", "eeil_finetune_milestones": "1,2"})
    assert column(runs, "milestones", "eeil_finetune_milestones") == [([3, 5], None), ([3, 5], [1, 2])]


def test_flags_shorten_a_grid_and_only_filters_it_first():
    runs = expand({"epochs": "2", "seed": "0,1"}, ["liu-table1"], ["dataset=CIFAR100", "--lt=shuffled,ordered"])
    assert len(runs) == 2 * 24
    assert set(column(runs, "dataset", "epochs", "lt")) == {("cifar100", 2, "shuffled"), ("cifar100", 2, "ordered")}
    long = expand({"epochs": "2"}, ["kalla-table1"], ["epochs=500"])
    assert set(column(long, "stage2", "epochs")) == {("gvalign", 2)}


def test_grids_keep_their_order_and_overlap_once():
    assert expand({}, ["demo", "Demo"]) == GRIDS["demo"].runs


def test_flags_beat_the_file_and_the_file_beats_the_defaults(grid):
    file = grid("memory = 2000\nlr = 0.3")
    assert column(expand({}, file), "memory", "exemplars", "lr") == [(2000, 0, 0.3)]
    assert column(expand({"lr": "0.2"}, file), "memory", "lr") == [(2000, 0.2)]
    with pytest.raises(FacilError, match="conflict"):
        expand({"exemplars": "10"}, file)


def test_blocks_inherit_from_the_top_of_the_file(grid):
    text = "seed = 3\nmilestones = [[1], [2, 4]]\n[[runs]]\nstage2 = 'lws'\nlws-scaling = [true, false]\n"
    runs = expand({}, grid(text + "[[runs]]\nseed = 4\nmilestones = [5, 6]"))
    assert column(runs, "seed", "milestones", "lws_scaling") == [
        (3, [1], True),
        (3, [1], False),
        (3, [2, 4], True),
        (3, [2, 4], False),
        (4, [5, 6], None),
    ]


def test_a_file_as_windows_saves_it_reads_the_same(grid):
    runs = expand({}, grid('\ufeff# Mine\r\n\r\nBatch_Size = "8, 16"\r\n--LT = "Ordered"\r\n'))
    assert column(runs, "batch_size", "lt") == [(8, "ordered"), (16, "ordered")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("seed: [0, 1]", "not TOML.*line 1"),
        ("", "holds no settings"),
        ("sed = 1", "--sed: no such setting"),
        ("seed = []", "--seed has no value"),
        ("seed = 1.5", "--seed"),
        ("[grid]\nseed = 1", r"\[grid\] is not a setting"),
        ("runs = 3", r"\[\[runs\]\]"),
        ("batch-size = 1\nbatch_size = 2", "set twice"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(grid, text, cause):
    with pytest.raises(FacilError, match=cause):
        expand({}, grid(text))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (({"approach": "lwf", "lucir_lambda": "1"},), "--lucir-lambda: no such setting"),
        (({"seed": "0,x"},), "--seed"),
        (({"approach": "lwf,eeil", "exemplars": "0"},), "(?s)eeil needs images.*--approach eeil"),
        (({}, ["papr"]), "neither a file nor one of"),
        (({}, ["demo"], ["lt=natural"]), "No run of the grid has lt=natural"),
        (({}, ["demo"], ["lt"]), "SETTING=VALUE"),
        (({}, [], ["lt=ordered"]), "needs --grid"),
        ((dict.fromkeys(("seed", "order_seed", "epochs"), ",".join(map(str, range(1, 1000)))),), "limit is 20,000"),
    ],
)
def test_a_faulty_sweep_is_refused_with_its_cause(arguments, cause):
    with pytest.raises(FacilError, match=cause):
        expand(*arguments)


def test_durations():
    typed = {"90s": 90, "9m": 540, "1h30m": 5400, "1.5 Hours": 5400, "2d": 172800, "1-02:03:04": 93784}
    assert {text: Duration().convert(text, None, None) for text in typed} == typed
    for unclear in ("9", "10:30", "0s", "-1m", "5ms", ""):
        with pytest.raises(click.BadParameter):
            Duration().convert(unclear, None, None)


def test_paths_in_a_file_start_from_its_folder_and_own_data_keeps_its_default_method(grid, tmp_path):
    (tmp_path / "cats, dogs").mkdir()
    (tmp_path / "order.txt").write_text("cat\ndog\n")
    (run,) = expand({}, grid("dataset = 'cats, dogs'\nclass-order = 'order.txt'"))
    assert resolve(run).files == {"dataset": tmp_path / "cats, dogs", "class_order": tmp_path / "order.txt"}
    (name, option), *_ = resolve(run).stage_part.options.items()
    assert expand({name: str(option.default)}, [str(tmp_path / "grid.toml")]) == [run | {name: str(option.default)}]
