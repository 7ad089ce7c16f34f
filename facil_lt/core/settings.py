"""Everything that decides a run's result, as plain values."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Self

from facil_lt.core.options import Option, options_of

Colour = tuple[float, float, float]
TailRule = Literal["by-size", "by-position"]

FILE_SETTINGS = ("weights", "class_order", "aux_dataset", "train_labels", "test_labels")
"""Given as paths. Their values are the file's name and a digest, since records must hold no path of this machine."""


@dataclass(frozen=True)
class Settings:
    """The defaults are the papers' CIFAR-100 protocol. `values` also holds the approach's and the stage's settings."""

    values: Mapping[str, Any]
    normalisation: tuple[Colour, Colour]
    """The dataset's mean and deviation."""
    tail_rule: TailRule
    files: Mapping[str, Path] = field(default_factory=dict)
    """Where own data, and each of the `FILE_SETTINGS` that was given, lie on this machine."""
    restored: bool = False
    """Read back from a run, whose weights are already there: nothing is to be downloaded."""

    dataset = Option("cifar100", "A name from `facil-lt list`, or a path to your images. Each brings its own defaults.")
    lt = Option("shuffled", "Long-tail scenario.", choices=("ordered", "shuffled", "conventional", "natural"))
    rho = Option(0.01, "Images in the rarest class over those in the commonest.", above=0, at_most=1)
    base_classes = Option(50, "Classes in the base task.", at_least=1)
    tasks = Option(5, "Steps after the base task.", at_least=0)
    protocol = Option("", "Short for those two: equal-10 is ten equal tasks, half-5 half the classes and five steps.")
    task_sizes = Option[list[int]]([], "Classes in each task, in place of --base-classes and --tasks.", at_least=1)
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
    train_labels = Option(
        "", "The list, CSV or JSON lines file that labels own data's training images, if several could."
    )
    test_labels = Option("", "The same for its test images.")
    path_column = Option("", "The column that names each image: its header, or its number from 1.")
    label_column = Option("", "The column with each image's class; `folder` takes the name of the image's folder.")
    split_column = Option(
        "", "The column that says train or test; NAME=VALUE marks the test rows, and `none` reads none."
    )
    bit_depth = Option(0, "Bits that the values in 16-bit image files use, such as 10 or 12.", at_least=0, at_most=16)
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
    raw_pixels = Option(False, "Give that model the whole image, resized, in [0, 1], as the ViT baselines' code does.")
    as_published = Option(False, "Restore the accidents in the authors' code of EEIL, LUCIR, L2P and DualPrompt.")

    exemplars = Option(20, "Images kept of each class.", at_least=0)
    memory = Option(0, "Images kept in all, shared equally by the classes, in place of --exemplars.", at_least=0)
    selection = Option("herding", "How exemplars are chosen.", choices=("herding", "random", "entropy", "distance"))

    epochs = Option(160, "Epochs a task. Changing it moves the milestones and scales other phases.", at_least=1)
    milestones = Option([80, 120], "Epochs after which the rate falls; 50% and 75% of a given --epochs.", at_least=1)
    lr = Option(0.1, "Learning rate at the start of each task.", above=0)
    schedule = Option("steps", "How the rate falls within a task.", choices=("steps", "cosine", "plateau"))
    lr_factor = Option(10.0, "Divisor of the rate at each milestone or plateau.", at_least=1)
    lr_patience = Option(5, "Epochs without a lower loss on the hold-out that make a plateau.", at_least=1)
    lr_min = Option(1e-4, "A plateau that takes the rate below this ends the training.", at_least=0)
    optimizer = Option("sgd", "Update rule of the approach's main phase.", choices=("sgd", "adam", "adamw"))
    momentum = Option(0.9, "SGD's momentum, or Adam's first beta.", at_least=0, below=1)
    weight_decay = Option(5e-4, "Weight decay on every trained weight.", at_least=0)
    batch_size = Option(128, "Images a step.", at_least=1, at_most=10**7)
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

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, values={**self.values, **changes})

    @property
    def keeps_exemplars(self) -> bool:
        return bool(self.exemplars or self.memory)

    def exemplars_per_class(self, classes: int) -> int:
        return self.memory // classes if self.memory else self.exemplars

    def before_scoring(self) -> Mapping[str, Any]:
        """The values that an approach's training can depend on."""
        return self.values

    def __fingerprint__(self) -> object:
        return self.values

    @property
    def has_stage(self) -> bool:
        return self.stage2 != CORE_OPTIONS["stage2"].default


CORE_OPTIONS = options_of(Settings)
