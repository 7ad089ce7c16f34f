"""Everything that decides a run's result, resolved from defaults and from what the user gave. No torch here."""

import dataclasses
import hashlib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from facil_lt.data.catalog import DATASETS, DatasetSpec, find_dataset, own_dataset, with_tasks_for
from facil_lt.errors import FacilError
from facil_lt.networks.catalog import DEFAULT_PRETRAINED, NETWORKS, check_network, is_from_library
from facil_lt.options import Option, flag, options_of
from facil_lt.parts import Part, find_approach, find_stage
from facil_lt.text import printable

FILE_SETTINGS = ("weights", "class_order", "aux_dataset")
"""Given as paths. Their values are the file's name and a digest, since records must hold no path of this machine."""

TRAINING_SETTINGS = ("epochs", "lr", "momentum", "weight_decay", "batch_size", "augment", "freeze_batchnorm")

PRETRAINED_DEFAULTS = {
    "network": DEFAULT_PRETRAINED,
    "image_size": 224,
    "augment": "mild-crop",
    "epochs": 4,
    "milestones": [2, 3],
    "lr": 0.01,
    "weight_decay": 1e-4,
    "batch_size": 32,
}


@dataclass(frozen=True)
class Settings:
    """The defaults are the papers' CIFAR-100 protocol. `values` also holds the approach's and the stage's settings."""

    values: Mapping[str, Any]
    dataset_spec: DatasetSpec
    approach_part: Part
    stage_part: Part
    files: Mapping[str, Path] = field(default_factory=dict)
    """Where own data, and each of the `FILE_SETTINGS` that was given, lie on this machine."""
    restored: bool = False
    """Read back from a run, whose weights are already there: nothing is to be downloaded."""

    dataset = Option("cifar100", "A name from `facil-lt list`, or a path to your images. Each brings its own defaults.")
    lt = Option("shuffled", "Long-tail scenario.", choices=("ordered", "shuffled", "conventional", "natural"))
    rho = Option(0.01, "Images in the rarest class over those in the commonest.", above=0, at_most=1)
    base_classes = Option(50, "Classes in the base task.", at_least=1)
    tasks = Option(5, "Steps after the base task.", at_least=0)
    stop_after_task = Option(-1, "End the run after this task, 0 being the base task; -1 runs them all.", at_least=-1)
    holdout = Option(0.1, "Share of each class kept out of training, for validation.", at_least=0, below=1)
    score_on = Option(
        "test",
        "tuning scores the hold-out and up to 50 images a class that the tail leaves out.",
        choices=("test", "tuning"),
    )
    seed = Option(0, "Seed of training and of the hold-out.", at_least=0)
    subsample_seed = Option(0, "Seed that picks the images of the long tail.", at_least=0, at_most=4294967295)
    order_seed = Option(1993, "Seed of the class order.", at_least=0, at_most=4294967295)
    class_order = Option("", "A file of class names, one a line, in the order in which they are learned.")
    test_share = Option(
        0.2, "Share of each class drawn for testing, when own data has no test split.", above=0, below=1
    )
    split_seed = Option(0, "Seed of that split.", at_least=0)
    skip_problems = Option(False, "Go on without unreadable images, and classes that are empty or miss a split.")

    approach = Option("lucir", "Incremental method: a name from `facil-lt list`.")
    stage2 = Option("none", "Second stage after each task: a name from `facil-lt list`.")
    network = Option("resnet32", "Backbone: a name from `facil-lt list`.")
    pretrained = Option(False, "Start from a timm or torchvision model's weights, with its own preprocessing.")
    weights = Option("", "A safetensors or PyTorch file with those weights, in place of the hub. Implies --pretrained.")
    as_published = Option(False, "Restore the authors' accidents in EEIL's distillation and LUCIR's ResNet-18.")

    exemplars = Option(20, "Images kept of each class.", at_least=0)
    memory = Option(0, "Images kept in all, shared equally by the classes, in place of --exemplars.", at_least=0)
    selection = Option("herding", "How exemplars are chosen.", choices=("herding", "random", "entropy", "distance"))

    epochs = Option(160, "Epochs a task; 500 with GVAlign. Moves the milestones and scales other phases.", at_least=1)
    milestones = Option([80, 120], "Epochs after which the rate falls; 50% and 75% of a given --epochs.", at_least=1)
    lr = Option(0.1, "Learning rate at the start of each task.", above=0)
    lr_factor = Option(10.0, "Divisor of the rate at each milestone.", at_least=1)
    momentum = Option(0.9, "SGD momentum.", at_least=0, below=1)
    weight_decay = Option(5e-4, "Weight decay on every trained weight.", at_least=0)
    batch_size = Option(128, "Images a step.", at_least=1)
    augment = Option(
        "padded-crop",
        "Training transform.",
        choices=("padded-crop", "resized-crop", "mild-crop", "shift", "jitter", "strong-jitter", "none"),
    )
    image_size = Option(32, "Side of the images that the network sees, in pixels.", at_least=8, at_most=1024)
    skip_tiny_tasks = Option(
        0, "Skip stage 1 of a step with at most this many images a class; 10 for the papers' LUCIR+LWS.", at_least=0
    )
    warmup_epochs = Option(0, "Epochs that train a step's new head alone, before its first stage.", at_least=0)
    warmup_lr_factor = Option(1.0, "Warm-up rate as a share of --lr.", above=0)
    freeze_batchnorm = Option(False, "Keep BatchNorm's statistics as the base task left them.")
    search_tasks = Option(0, "Tasks that search their rate and forgetting trade-off on the hold-out.", at_least=0)
    search_lr_factors = Option([1, 2, 10], "Divisors of --lr that the search tries.", at_least=1)
    search_drop = Option(0.2, "Share of fine-tuning's new-class accuracy that may be lost.", at_least=0, below=1)
    search_decay = Option(0.5, "Factor on the trade-off each time it loses more than that.", above=0, below=1)
    search_tries = Option(5, "Trade-offs that the search tries in a task.", at_least=1)
    precision = Option("auto", "auto is bf16 where the hardware has it natively.", choices=("auto", "bf16", "fp32"))

    def replace(self, **changes: Any) -> "Settings":
        return dataclasses.replace(self, values={**self.values, **changes})

    @property
    def keeps_exemplars(self) -> bool:
        return bool(self.exemplars or self.memory)

    def exemplars_per_class(self, classes: int) -> int:
        return self.memory // classes if self.memory else self.exemplars

    def first_stage_epochs(self, task: int, new_images: int, images: int) -> int:
        """0 if the task trains nothing. `images` includes the exemplars."""
        approach, share = self.approach_part.declared, new_images / images
        if (self.pretrained and approach.freezes_pretrained) or (task and approach.trains_only_base):
            return 0
        if task and "tailor_step_epochs" in self.values:
            return round(self.values["tailor_step_epochs"] * share) if share >= self.values["tailor_least_share"] else 0
        return self.epochs

    def overrides_by_preset(self) -> dict[str, dict[str, Any]]:
        """For each preset of the approach, the method's values that differ from it."""
        approach, overrides = self.approach_part, {}
        for name, own in {} if self.pretrained else approach.declared.presets.items():
            usual = resolve_parts({"preset": name}, self.dataset_spec, approach, self.stage_part).values
            method = sorted({*own, *approach.options, *self.stage_part.options, *TRAINING_SETTINGS} & usual.keys())
            overrides[name] = {key: self.values[key] for key in method if self.values[key] != usual[key]}
        return overrides

    def matching_preset(self) -> str | None:
        """The approach's preset that these settings are, unless any value of the method is overridden."""
        if self.stage2 != self.approach_part.declared.defaults.get("stage2", "none"):
            return None
        return next((name for name, overrides in self.overrides_by_preset().items() if not overrides), None)

    def departures(self) -> dict[str, Any]:
        """The values that matter and that differ from this dataset's and method's defaults."""
        usual = resolve_parts({"pretrained": self.pretrained}, self.dataset_spec, self.approach_part, self.stage_part)
        defaults = {**usual.values, "pretrained": False}
        return {name: value for name, value in effective(self.values).items() if defaults.get(name) != value}

    def __fingerprint__(self) -> object:
        return effective(self.values)


def effective(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values, with `as_published` off where it restores nothing."""
    lucir_resnet18 = values["network"] == "resnet18" and values["approach"] in ("lucir", "aanets", "frozen")
    restores = values["approach"] == "eeil" or lucir_resnet18 or "approach_source" in values
    return {**values, "as_published": restores and values["as_published"]}


def protocol(values: Mapping[str, Any]) -> dict[str, Any]:
    """What runs must share to count as repeats of one experiment."""
    return {name: value for name, value in effective(values).items() if name not in ("seed", "precision")}


def resolve(given: Mapping[str, Any], classes: int | None = None) -> Settings:
    """Settings from the values that a user gave, keyed by flag name with underscores.

    Own data's default tasks follow from its number of `classes`, so they are final only once that is passed.
    """
    core = options_of(Settings)
    early = {name: core[name].convert(value) for name, value in given.items() if name in core}
    if early.get("weights"):
        if not early.get("pretrained", True):
            raise FacilError("--weights and --no-pretrained conflict: give one of them.")
        given = {**given, "pretrained": True}
    dataset = find_dataset(str(given.get("dataset", core["dataset"].default)))
    if dataset.is_own and classes:
        dataset = with_tasks_for(dataset, classes, early.get("base_classes"), early.get("tasks"))
    for_own_data = "tailor" if early.get("pretrained") or early.get("weights") else "frozen"
    approach = find_approach(early.get("approach", for_own_data if dataset.is_own else core["approach"].default))
    stage = find_stage(early.get("stage2", approach.declared.defaults.get("stage2", core["stage2"].default)))
    settings = resolve_parts(given, dataset, approach, stage)
    _check(settings)

    files = {name: _existing(name, path) for name in FILE_SETTINGS if (path := settings.values.get(name))}
    settings = settings.replace(**{name: _identity(name, path) for name, path in files.items()})
    if dataset.is_own:
        files["dataset"] = _existing("dataset", str(given["dataset"]))
    return dataclasses.replace(settings, files=files)


def restore(values: Mapping[str, Any], approach: Part | None = None) -> Settings:
    """A finished run's settings, with no need of its data or files. Settings that it predates take their defaults."""
    dataset = DATASETS.get(values["dataset"]) or own_dataset(values["dataset"])
    approach, stage = approach or find_approach(values["approach"]), find_stage(values["stage2"])
    usual = resolve_parts({}, dataset, approach, stage)
    return dataclasses.replace(usual, values={**usual.values, **values}, restored=True)


def _existing(name: str, written: str) -> Path:
    path = Path(os.path.abspath(os.path.expanduser(written)))
    takes_folder = name.endswith("dataset")
    if not (path.exists() if takes_folder else path.is_file()):
        raise FacilError(f"{flag(name)} {written}: no such {'folder or ' * takes_folder}file.")
    return path


def _identity(name: str, path: Path) -> str:
    if name == "aux_dataset":
        # The plan adds the digest of its images, once they are read.
        return printable(path.name)
    with path.open("rb") as file:
        return f"{printable(path.name)}@{hashlib.file_digest(file, 'sha256').hexdigest()[:12]}"


def resolve_parts(raw: Mapping[str, Any], dataset: DatasetSpec, approach: Part, stage: Part) -> Settings:
    """Each value is checked, but not their combination: a method's bare defaults need not be runnable."""
    options = options_of(Settings) | approach.options | stage.options
    if unknown := [flag(name) for name in raw if name not in options]:
        raise FacilError(f"{', '.join(unknown)}: no such setting for --approach {approach.name} --stage2 {stage.name}.")
    given = {name: options[name].convert(value) for name, value in raw.items()}

    # A preset is shorthand for other settings, and no setting itself.
    preset = {}
    if approach.declared.presets:
        if "preset" in given and given.get("pretrained"):
            raise FacilError(f"--preset and --pretrained conflict: {approach.name} trains nothing when pretrained.")
        preset = approach.declared.presets[given.pop("preset", options.pop("preset").default)]
    inherited = {**dataset.defaults, **approach.declared.defaults, **preset}
    inherited |= dataset.defaults_for(approach.name, stage.name)
    if given.get("pretrained"):
        inherited = {**dataset.defaults, **PRETRAINED_DEFAULTS, **approach.declared.defaults}
    elif dataset.is_own and (network := given.get("network", "resnet18")) != "resnet18":
        inherited["image_size"] = 224 if is_from_library(network) else 32
    defaults = {name: inherited.get(name, option.default) for name, option in options.items()}
    if "epochs" in given or given.get("pretrained") or dataset.is_own:
        # Other phases' lengths are declared for the papers' schedules.
        epochs = given.get("epochs", defaults["epochs"])
        usual = ({} if dataset.is_own else dataset.defaults).get("epochs", options["epochs"].default)
        defaults["milestones"] = [math.ceil(epochs * share) for share in (0.5, 0.75)]
        for name, option in options.items():
            if option.scales_with_epochs:
                defaults[name] = math.ceil(defaults[name] * epochs / usual)
    if "lda_shrinkage" in given:
        defaults["lda_adaptive"] = False
    if given.get("memory"):
        if given.get("exemplars"):
            raise FacilError("--exemplars (a class) and --memory (in all) conflict: give one of them.")
        defaults["exemplars"] = 0

    values = defaults | given | approach.declared.fixed
    values |= {"dataset": dataset.name, "approach": approach.name, "stage2": stage.name}
    if values["lt"] in ("conventional", "natural"):
        if given.get("rho", 1) < 1 and "lt" not in given:
            raise FacilError(f"{dataset.name} keeps its own counts. To impose --rho, give --lt ordered or shuffled.")
        values["rho"] = 1.0
    if approach.source_digest:
        values["approach_source"] = approach.source_digest
    return Settings(values, dataset, approach, stage)


def _check(settings: Settings) -> None:
    check_network(settings.network, settings.pretrained)
    from_scratch = is_from_library(settings.network) and not settings.pretrained
    if from_scratch and settings.approach_part.declared.trains_only_own_resnets:
        raise FacilError(f"{settings.approach} trains only {', '.join(NETWORKS)}. Give one of them, or --pretrained.")
    for part in (settings.approach_part, settings.stage_part):
        replays = settings.keeps_exemplars or settings.approach_part.declared.keeps_all_images
        if part.declared.needs_exemplars and not replays:
            raise FacilError(f"{part.name} needs images of old classes: give --exemplars or --memory above 0.")
    if settings.values.get("gvalign_mixup") and any(map(settings.values.get, ("tailor_turned", "tailor_blended"))):
        raise FacilError("GVAlign cannot mix images that tailor has turned or blended: give --no-gvalign-mixup.")
    if settings.stop_after_task > settings.tasks:
        raise FacilError(f"--stop-after-task {settings.stop_after_task} is past the last task, {settings.tasks}.")
    if settings.search_tasks and not (settings.holdout and settings.search_lr_factors):
        raise FacilError("--search-tasks needs --holdout above 0 and at least one of --search-lr-factors.")
    if settings.skip_tiny_tasks and settings.stage2 == "none":
        raise FacilError("--skip-tiny-tasks needs a second stage, or nothing would learn the skipped classes.")
