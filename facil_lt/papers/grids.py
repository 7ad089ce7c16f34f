"""The runs behind each table and figure, for both `sweep` and `report`.

A design is a function of a `Scale`, so that one definition serves CIFAR-100, ImageNet-Subset and the digits demo.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

Given = dict[str, Any]
"""Settings as a user gives them to `train`."""

METHOD = ("dataset", "approach", "stage2")
"""These decide which settings a run has; a dataset does so through its default approach."""

LONG_TAILS = ("ordered", "shuffled")
SCENARIOS = (*LONG_TAILS, "conventional")
RHOS = (0.01, 0.05, 0.1)
CLASS_ORDERS = (1993, 1994, 1995, 1996)
LIU_STAGES = ("none", "lws")
KALLA_STAGES = ("none", "lws", "gvalign")
KALLA_APPROACHES = ("lucir", "podnet")

VARIANTS: dict[str, Given] = {
    "old_heads_trained_no_scaling": {"stage2": "lws", "lws_fix_old_heads": False, "lws_scaling": False},
    "old_heads_fixed_no_scaling": {"stage2": "lws", "lws_scaling": False},
    "old_heads_trained": {"stage2": "lws", "lws_fix_old_heads": False},
    "mixup": {"stage2": "gvalign", "gvalign_align": False},
}
"""The ablations, by their names in published.csv."""
VARIANT_LABELS = {
    "old_heads_trained_no_scaling": "+LWS, old heads trained, no scaling",
    "old_heads_fixed_no_scaling": "+LWS, old heads fixed, no scaling",
    "old_heads_trained": "+LWS, old heads trained",
    "mixup": "+mixup, no alignment",
}

TAILOR_PRETRAINED = ("timm/vit_small_patch14_dinov2.lvd142m", "timm/vit_base_patch16_224.augreg_in21k")
TINY_VIT = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
TAILOR_ABLATION: tuple[Given, ...] = (
    {"lda_denoise": 0.0},
    {"lda_mirror": False},
    {"tailor_textures": False},
    {"tailor_layers": False},
)


@dataclass(frozen=True)
class Grid:
    name: str
    summary: str
    runs: list[Given]
    """Most important first."""


@dataclass(frozen=True)
class Scale:
    """The dataset and the sizes that a design runs at."""

    dataset: str
    steps: tuple[int, int] = (5, 10)
    approaches: Sequence[str] = ("eeil", "lucir", "podnet")
    swept_approaches: Sequence[str] = ("eeil", "lucir", "podnet")
    """Those that are also run over rho, exemplar counts and class orders."""
    common: Given = field(default_factory=dict)

    def runs(self, **axes: Any) -> list[Given]:
        """Every combination of the axes. A list or tuple is an axis, anything else one value."""
        usual = {"dataset": self.dataset, "lt": "shuffled", "rho": RHOS[0], "tasks": self.steps[0], "exemplars": 20}
        usual |= {"approach": "lucir", "stage2": "none", "as_published": True, **self.common}
        choices = (values if isinstance(values, list | tuple) else [values] for values in axes.values())
        runs = [usual | dict(zip(axes, chosen, strict=True)) for chosen in itertools.product(*choices)]
        return [run | {"rho": 1.0} if run["lt"] == "conventional" else run for run in runs]


Design = Callable[[Scale], list[Given]]

CIFAR = Scale("cifar100")
IMAGENET = Scale("imagenet-subset")
SHORT = replace(CIFAR, common={"epochs": 20})
DEMO = Scale("digits", steps=(2, 3), swept_approaches=("lucir",), common={"epochs": 8})


def liu_table1(scale: Scale) -> list[Given]:
    return scale.runs(tasks=scale.steps, lt=SCENARIOS, approach=scale.approaches, stage2=LIU_STAGES)


def liu_table2(scale: Scale) -> list[Given]:
    variants = [variant for variant in VARIANTS.values() if variant["stage2"] == "lws"] + [{"stage2": "lws"}]
    return [run for variant in variants for run in scale.runs(lt=SCENARIOS, tasks=scale.steps[1], **variant)]


def liu_long_sequence(scale: Scale) -> list[Given]:
    return scale.runs(lt=SCENARIOS, approach=scale.approaches, stage2=LIU_STAGES, tasks=25)


def liu_text(scale: Scale) -> list[Given]:
    natural = [{"dataset": "inaturalist", "approach": "lucir", "stage2": s, "as_published": True} for s in LIU_STAGES]
    return scale.runs(approach=("aanets", "der"), stage2=LIU_STAGES, tasks=scale.steps[1]) + natural


def liu_curves(scale: Scale) -> list[Given]:
    runs = scale.runs(lt=SCENARIOS, approach=("lwf", *scale.approaches, "joint"), tasks=scale.steps[1])
    return [run | {"exemplars": 0} if run["approach"] == "joint" else run for run in runs]


def liu_joint(scale: Scale) -> list[Given]:
    return [run for run in liu_curves(scale) if run["approach"] == "joint"]


def liu_rho(scale: Scale) -> list[Given]:
    return scale.runs(lt=LONG_TAILS, rho=RHOS, approach=scale.swept_approaches, stage2=LIU_STAGES)


def liu_exemplars(scale: Scale) -> list[Given]:
    return scale.runs(lt=SCENARIOS, approach=scale.swept_approaches, stage2=LIU_STAGES, exemplars=(5, 10, 20))


def liu_multipliers(scale: Scale) -> list[Given]:
    """The shuffled scenario is not in the paper's figure, but comes free with its Table 1."""
    return scale.runs(lt=LONG_TAILS, stage2="lws") + scale.runs(lt="conventional", tasks=1, stage2="lws")


def liu_per_class(scale: Scale) -> list[Given]:
    return scale.runs(lt="ordered", approach=scale.approaches, stage2=LIU_STAGES)


def liu_class_orders(scale: Scale) -> list[Given]:
    runs = scale.runs(tasks=scale.steps, approach=scale.swept_approaches, stage2=LIU_STAGES)
    return [run | {"order_seed": seed} if seed != CLASS_ORDERS[0] else run for seed in CLASS_ORDERS for run in runs]


def kalla_table1(scale: Scale) -> list[Given]:
    return scale.runs(tasks=scale.steps, lt=LONG_TAILS, approach=KALLA_APPROACHES, stage2=KALLA_STAGES)


def kalla_table2(scale: Scale) -> list[Given]:
    return scale.runs(tasks=scale.steps, lt="conventional", approach=KALLA_APPROACHES, stage2=KALLA_STAGES)


def kalla_table3(scale: Scale) -> list[Given]:
    variants = ({"stage2": "none"}, VARIANTS["mixup"], {"stage2": "gvalign"})
    return [run for variant in variants for run in scale.runs(tasks=scale.steps, lt=LONG_TAILS, **variant)]


def second_stages(scale: Scale) -> list[Given]:
    return scale.runs(lt=LONG_TAILS, stage2=KALLA_STAGES)


def kalla_voronoi(scale: Scale) -> list[Given]:
    return scale.runs(tasks=scale.steps, stage2="gvalign")


def kalla_exemplars(scale: Scale) -> list[Given]:
    return scale.runs(lt=SCENARIOS, stage2=KALLA_STAGES, exemplars=(5, 10, 15, 20))


def kalla_confusion(scale: Scale) -> list[Given]:
    """The paper has the conventional scenario alone; the other two come free with its Table 1."""
    return scale.runs(lt=("conventional", *LONG_TAILS), stage2=KALLA_STAGES)


def equal_epochs(scale: Scale) -> list[Given]:
    """Only GVAlign has a longer schedule of its own, so the other runs are those of Kalla's Table 1."""
    return [
        {**run, "epochs": 160, **scale.common} if run["stage2"] == "gvalign" else run for run in kalla_table1(scale)
    ]


def tailor_runs() -> list[Given]:
    """The headline cells, the presets, the ablations, and the checks on other scenarios."""
    tailor: Given = {"approach": "tailor", "stage2": "lda"}
    cells: Given = {"tasks": CIFAR.steps, "lt": LONG_TAILS, **tailor}
    short: Given = {**tailor, "preset": "short"}
    others = [*CIFAR.runs(lt="conventional", **tailor), {"dataset": CIFAR.dataset, "protocol": "equal-10", **tailor}]
    return [
        *_with_seeds([*CIFAR.runs(**cells), *others], 0, 1, 2),
        *CIFAR.runs(stage2="lda"),
        *CIFAR.runs(**cells, preset="long"),
        *CIFAR.runs(lt=LONG_TAILS, **short),
        *CIFAR.runs(network=TAILOR_PRETRAINED, pretrained=True, tailor_patches=False, lda_debias=0.4, **cells),
        *CIFAR.runs(tailor_step_epochs=0, **tailor),
        *(run for left_out in TAILOR_ABLATION for run in CIFAR.runs(**short, **left_out)),
        *CIFAR.runs(tasks=25, lt=LONG_TAILS, **tailor),
        *CIFAR.runs(rho=0.1, lt=LONG_TAILS, **short),
        # Each with about the CPU time of the full preset in its scenario.
        *CIFAR.runs(stage2="gvalign", augment="strong-jitter", epochs=13),
        *CIFAR.runs(stage2="gvalign", augment="strong-jitter", epochs=16, lt="ordered"),
    ]


def vit_runs() -> list[Given]:
    """One pass over the images serves them all. The balanced runs are those with published values to check."""
    baselines: list[Given] = [{"approach": name} for name in ("simplecil", "fecam", "ranpac", "air")]
    tailor: Given = {"approach": "tailor", "pretrained": True, "network": TAILOR_PRETRAINED[1], "raw_pixels": True}
    untuned: list[Given] = [{"approach": "fecam", "fecam_shrinkage": 1.0}, {"approach": "air", "air_gamma": 0.1}]
    places: list[Given] = [{"lt": lt, "protocol": f"half-{steps}"} for lt in LONG_TAILS for steps in CIFAR.steps]
    places.append({"lt": "shuffled", "protocol": "equal-10"})
    balanced = {"lt": "conventional", "protocol": "equal-10", "holdout": 0.0}
    runs = [method | place for method in (*baselines, tailor, *untuned) for place in places]
    runs += [tailor | places[2] | {"tailor_patches": False, "lda_debias": 0.4}]
    return [{"dataset": CIFAR.dataset} | run for run in runs + [method | balanced for method in baselines[:3]]]


def small_prompt_runs() -> list[Given]:
    """Four tasks of five classes, at a size that a CPU trains in minutes."""
    small = {"dataset": CIFAR.dataset, "protocol": "equal-20", "stop_after_task": 3, "exemplars": 0, "epochs": 5}
    small |= {"pretrained": True, "network": TINY_VIT, "image_size": 112, "batch_size": 16}
    tuned = {"optimizer": "adam", "lr": 5e-5, "weight_decay": 0.0, "milestones": [], "augment": "resized-crop"}
    prompts = [small | {"approach": name} for name in ("l2p", "dualprompt", "coda")]
    return [*prompts, small | tuned | {"approach": "finetuning"}]


def equal_task_runs() -> list[Given]:
    """The methods that recent long-tailed papers compare from scratch."""
    methods = [{"approach": "tailor"}, {"stage2": "lws"}, *({"approach": n} for n in ("dgr", "lucir", "foster"))]
    return [{"dataset": CIFAR.dataset, "protocol": f"equal-{n}", **method} for n in (10, 20) for method in methods]


def unique(*groups: Iterable[Given]) -> list[Given]:
    return list({repr(sorted(run.items())): run for run in itertools.chain(*groups)}.values())


def _with_seeds(runs: list[Given], *seeds: int) -> list[Given]:
    return [run | {"seed": seed} for seed in seeds for run in runs]


_HEADLINE = unique(
    CIFAR.runs(lt="ordered", stage2=LIU_STAGES),
    CIFAR.runs(approach="podnet"),
    CIFAR.runs(stage2="lws"),
    CIFAR.runs(lt=("shuffled", "ordered"), stage2="gvalign"),
    CIFAR.runs(lt=("shuffled", "ordered"), stage2="gvalign", epochs=160),
)
_MAIN_TABLES = unique(liu_table1(CIFAR), kalla_table1(CIFAR), kalla_table2(CIFAR))


def _grid(name: str, summary: str, *groups: list[Given]) -> Grid:
    """The headline runs lead, and CIFAR-100 precedes the datasets that a user has to bring."""

    def rank(run: Given) -> tuple[int, bool]:
        return _HEADLINE.index(run) if run in _HEADLINE else len(_HEADLINE), run["dataset"] != CIFAR.dataset

    return Grid(name, summary, sorted(unique(*groups), key=rank))


def _on_both(design: Design) -> list[Given]:
    return design(CIFAR) + design(IMAGENET)


_PAPER_GRIDS = (
    _grid("liu-table1", "Liu, Table 1: EEIL, LUCIR and PODNet with and without LWS.", _on_both(liu_table1)),
    _grid("kalla-table1", "Kalla, Table 1: none, LWS and GVAlign on long tails.", _on_both(kalla_table1)),
    _grid("kalla-table2", "Kalla, Table 2: the same on balanced data.", _on_both(kalla_table2)),
    _grid("kalla-table3", "Kalla, Table 3: GVAlign's mixup and alignment.", kalla_table3(CIFAR)),
    _grid("equal-epochs", "None, LWS and GVAlign, all at 160 epochs.", equal_epochs(CIFAR)),
    _grid("liu-table2", "Liu, Table 2: the two parts of LWS.", liu_table2(CIFAR)),
    _grid("liu-table3", "Liu, Table 3: 25 steps on CIFAR-100.", liu_long_sequence(CIFAR)),
    _grid("liu-table4", "Liu, Table 4: 25 steps on ImageNet-Subset.", liu_long_sequence(IMAGENET)),
    _grid("liu-fig4", "Liu, Figure 4: accuracy curves on CIFAR-100.", liu_curves(CIFAR)),
    _grid("liu-fig5", "Liu, Figure 5: accuracy curves on ImageNet-Subset.", liu_curves(IMAGENET)),
    _grid("liu-fig6", "Liu, Figure 6: imbalance ratios on CIFAR-100.", liu_rho(CIFAR)),
    _grid("liu-fig7", "Liu, Figure 7: exemplars a class.", liu_exemplars(CIFAR)),
    _grid("liu-fig8", "Liu, Figure 8: the LWS multipliers.", _on_both(liu_multipliers)),
    _grid("liu-fig9", "Liu, Figure 9: accuracy of each class.", liu_per_class(CIFAR)),
    _grid("liu-fig10", "Liu, Figure 10: four class orders.", liu_class_orders(CIFAR)),
    _grid("liu-fig11", "Liu, Figure 11: imbalance ratios on ImageNet-Subset.", liu_rho(IMAGENET)),
    _grid("liu-text", "Liu, section 4.3: AANets, DER and iNaturalist.", liu_text(CIFAR)),
    _grid("kalla-fig1", "Kalla, Figure 1: long, tail and all classes.", second_stages(CIFAR)),
    _grid("kalla-fig4", "Kalla, Figure 4: class boundaries before and after alignment.", kalla_voronoi(CIFAR)),
    _grid("kalla-fig5", "Kalla, Figure 5: exemplars a class.", kalla_exemplars(CIFAR)),
    _grid("kalla-fig6", "Kalla, Figure 6: clear and confusing classes.", kalla_confusion(CIFAR)),
    _grid("three-seeds", "The main CIFAR-100 tables at seeds 0, 1, 2.", _MAIN_TABLES, _with_seeds(_MAIN_TABLES, 1, 2)),
)

DEMO_DESIGNS: tuple[Design, ...] = (
    second_stages,
    liu_table1,
    kalla_table1,
    kalla_table2,
    kalla_table3,
    liu_table2,
    liu_curves,
    liu_rho,
    liu_exemplars,
    liu_multipliers,
    liu_per_class,
    liu_class_orders,
    kalla_voronoi,
    kalla_exemplars,
    kalla_confusion,
)

GRIDS: dict[str, Grid] = {
    grid.name: grid
    for grid in (
        _grid(
            "demo",
            "Every kind of table and figure, on the bundled digits.",
            *(design(DEMO) for design in DEMO_DESIGNS),
            _with_seeds(second_stages(DEMO), 1, 2),
        ),
        _grid("short", "LUCIR with none, LWS and GVAlign on CIFAR-100, at 20 epochs.", second_stages(SHORT)),
        _grid("tailor", "Our own method on CIFAR-100, with its ablation. Needs the timm extra.", tailor_runs()),
        _grid("vit", "The closed-form methods on a frozen ViT-B/16. Needs the timm extra.", vit_runs()),
        _grid("prompts", "The prompt methods beside fine-tuning, on a small ViT. Needs timm.", small_prompt_runs()),
        _grid("equal-tasks", "Ten and twenty equal tasks on shuffled CIFAR-100, from scratch.", equal_task_runs()),
        _grid("paper", "Every grid below, most important runs first.", *(grid.runs for grid in _PAPER_GRIDS)),
        *_PAPER_GRIDS,
    )
}
