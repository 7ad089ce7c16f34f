import pytest

from facil_lt.config.identity import departures
from facil_lt.config.setup import resolve, restore
from facil_lt.core.errors import FacilError
from facil_lt.papers.published import paper_cells


def test_no_flags_give_the_papers_protocol():
    expected = {
        "dataset": "cifar100",
        "approach": "lucir",
        "lt": "shuffled",
        "rho": 0.01,
        "base_classes": 50,
        "tasks": 5,
        "epochs": 160,
        "milestones": [80, 120],
        "lr": 0.1,
        "weight_decay": 5e-4,
        "batch_size": 128,
        "exemplars": 20,
    }
    assert expected.items() <= resolve({}).values.items()
    assert departures(resolve({})) == {}


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({"stage2": "gvalign"}, {"epochs": 500, "milestones": [250, 350, 450], "skip_tiny_tasks": 0}),
        ({"stage2": "gvalign", "epochs": 160}, {"milestones": [80, 120], "gvalign_steps": 100}),
        ({"approach": "eeil", "stage2": "lws", "epochs": 20}, {"lws_epochs": 4, "eeil_finetune_epochs": 5}),
        ({"stage2": "lws", "epochs": 20, "lws_epochs": 9}, {"milestones": [10, 15], "lws_epochs": 9}),
        ({"approach": "UCIR", "stage2": "LWS"}, {"approach": "lucir", "skip_tiny_tasks": 10}),
        ({"dataset": "digits", "stage2": "lws"}, {"skip_tiny_tasks": 0}),
        ({"lt": "Conventional"}, {"lt": "conventional", "rho": 1}),
    ],
)
def test_derived_defaults(given, expected):
    assert expected.items() <= resolve(given).values.items()


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ({"rho": 0}, "--rho"),
        ({"rho": "nan"}, "--rho"),
        ({"rho": 100}, "--rho"),
        ({"epochs": 2.5}, "--epochs"),
        ({"approach": "lucr"}, "Choose from"),
        ({"exemplars": 5, "memory": 2000}, "conflict"),
        ({"exemplars": 0, "stage2": "lws"}, "lws needs"),
        ({"podnet_proxies": 3}, "--podnet-proxies: no such setting for --approach lucir"),
    ],
)
def test_impossible_settings_name_their_cause(given, cause):
    with pytest.raises(FacilError, match=cause):
        resolve(given)


@pytest.mark.parametrize(
    ("given", "published"),
    [
        ({"approach": "podnet", "seed": 3, "precision": "fp32"}, [34.64, 36.64]),
        ({"approach": "podnet", "epochs": 160, "as_published": True}, [34.64, 36.64]),
        ({"approach": "podnet", "epochs": 20}, []),
        ({"approach": "podnet", "order_seed": 1}, []),
        ({"approach": "eeil"}, []),
        ({"approach": "eeil", "as_published": True}, [31.91]),
        ({"stage2": "lws", "tasks": 10, "lws_scaling": False}, [37.38]),
        ({"stage2": "gvalign", "gvalign_align": False}, [39.11]),
    ],
)
def test_runs_match_only_their_own_published_cells(given, published):
    assert [cell["published"] for cell in paper_cells(resolve(given))] == published


def test_a_setting_that_a_record_lacks_counts_as_its_default():
    values = dict(resolve({"lt": "ordered"}).values)
    del values["warmup_epochs"], values["lucir_margin"]
    assert paper_cells(restore(values))[0] == {"paper": "liu2022", "table": 1, "published": 42.69}


def test_a_selection_without_exemplars_is_refused():
    with pytest.raises(FacilError, match="no exemplars are chosen"):
        resolve({"approach": "joint", "selection": "random"})
