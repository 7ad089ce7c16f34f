"""The base class of every approach. An approach describes its training; the shared loop runs it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facil_lt.core.method import Method
from facil_lt.core.settings import Settings
from facil_lt.data.transforms import Transform, training_transform
from facil_lt.networks.heads import LinearHead
from facil_lt.networks.network import Network, Output, build_backbone
from facil_lt.training.feeds import ImageFeed
from facil_lt.training.images import Images
from facil_lt.training.objective import Objective, cross_entropy
from facil_lt.training.optimisers import RULES, Cosine, Group, OnPlateaus, Optimiser, Scaled, Schedule, Sgd, Steps
from facil_lt.training.phase import Phase
from facil_lt.training.samplers import Sampler, shuffled
from facil_lt.training.task import Task, TaskSize


def unused_lr_factor(settings: Settings) -> dict[str, str]:
    has_milestones = any(value for name, value in settings.values.items() if name.endswith("milestones"))
    falls = has_milestones or settings.schedule == "plateau"
    return {} if falls else {"lr_factor": f"{settings.approach} has no milestones"}


class Approach(Method):
    """Cross-entropy on the new images and the exemplars, unless a hook says otherwise.

    Whatever must outlast a task belongs in buffers or submodules, which checkpoints and saved models hold.
    """

    presets: dict[str, dict[str, Any]] = {}
    """Further defaults for training from scratch, chosen by an option named `preset`."""
    keeps_all_images = False
    distills_mixed = False
    """Whether distillation also covers the mixed images that a second stage adds to a batch."""
    isolates_heads = False
    """Whether, without exemplars, only the newest head is trained and enters the loss on the labels, as in FACIL."""
    separates_new_classes = False
    """Whether new classes are always learned against one another alone, exemplars or not."""

    skips_tiny_tasks = False
    """Whether its authors leave the smallest steps to a second stage that can learn them alone."""

    tradeoff = ""
    """The setting that weighs old classes against new ones, which `--search-tasks` tunes."""

    class_means: Tensor
    """Unit-length mean features, brought up to date when exemplars are chosen."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.classes_per_task: list[int] = []
        self.test_transform = Transform(settings.image_size, as_pillow=settings.raw_pixels)
        self.train_transform = training_transform(settings.augment, self.test_transform)
        self.network = self.build()
        self.register_buffer("class_means", torch.empty(0))

    @classmethod
    def defaults_for(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Defaults that depend on what the user gave, which always includes `dataset`, `stage2` and `pretrained`."""
        return {}

    @classmethod
    def first_stage_epochs(cls, settings: Settings, size: TaskSize) -> int:
        """For plans and estimates: 0 if the task trains nothing."""
        return settings.epochs

    def size_of(self, task: Task) -> TaskSize:
        return TaskSize(task.index, len(task.new), len(task.images), self.classes_per_task[-1], self.classes)

    @classmethod
    def restores_accidents(cls, settings: Settings) -> bool:
        """Whether `--as-published` changes this run."""
        return False

    def __fingerprint__(self) -> object:
        """Runs that differ only in what follows training then share all of its phases."""
        return vars(self) | {"settings": self.settings.before_scoring()}

    @property
    def old_classes(self) -> int:
        return sum(self.classes_per_task[:-1])

    @property
    def new_classes(self) -> int:
        return self.classes_per_task[-1]

    @property
    def classes(self) -> int:
        return sum(self.classes_per_task)

    @property
    def newest_head_only(self) -> bool:
        return self.isolates_heads and not self.settings.keeps_exemplars

    def build(self) -> Network:
        backbone = build_backbone(self.settings)
        return Network(backbone, LinearHead(backbone.width), self.settings)

    def grow(self, new_classes: int) -> None:
        """Make room for a task's classes. Replayed, without data, before saved weights are loaded."""
        self.classes_per_task.append(new_classes)
        self.network.head.add_classes(new_classes)

    def supervised_loss(self, output: Output, labels: Tensor) -> Tensor:
        """The loss on the labels, after the base task."""
        return self.newest_head_loss(output, labels) if self.newest_head_only else cross_entropy(output, labels)

    def newest_head_loss(self, output: Output, labels: Tensor) -> Tensor:
        return F.cross_entropy(output.logits[:, self.old_classes :], labels - self.old_classes)

    def distillation_loss(self, output: Output, teacher: Output) -> Tensor:
        """The loss against the network as the previous task left it. No teacher runs unless this is overridden."""
        raise NotImplementedError

    def objective(self, task: Task, teacher: Network | None) -> Objective:
        if teacher is None:
            # Nothing here refers to the approach, so all approaches with the same network share this phase.
            return Objective()
        if type(self).distillation_loss is Approach.distillation_loss:
            return Objective(self.supervised_loss)
        return Objective(self.supervised_loss, self.distillation_loss, teacher, self.distills_mixed)

    def trainable(self) -> Iterable[nn.Parameter]:
        """The backbone, the head and whatever the approach has added, less weights with `requires_grad` off."""
        backbone = (weight for weight in self.network.backbone.parameters() if weight.requires_grad)
        return [*backbone, *self.trainable_head(), *self.added_parameters()]

    def added_parameters(self) -> list[nn.Parameter]:
        """The weights outside the backbone and the head."""
        usual = {*self.network.backbone.parameters(), *self.network.head.parameters()}
        return [weight for weight in self.parameters() if weight.requires_grad and weight not in usual]

    def trainable_head(self) -> Iterable[nn.Parameter]:
        head = self.network.head
        return head.newest_parameters() if self.newest_head_only else head.parameters()

    def main_phase(self, task: Task, teacher: Network | None) -> Phase:
        optimisers, objective = self.optimisers(self.trainable()), self.objective(task, teacher)
        return Phase("stage 1", self.network, self.feed(task.images), objective, optimisers, self.settings.epochs)

    def phases(self, task: Task, teacher: Network | None) -> Iterator[Phase]:
        """The task's training; each phase is trained before the next is asked for. The base task has no teacher."""
        yield self.main_phase(task, teacher)

    def consolidate(self, task: Task) -> None:
        """Gather what later tasks need, once the second stage is over."""

    def calibrate(self, task: Task, stage_logits: Callable[[Output], Tensor]) -> None:
        """Gather what `adjust` needs. It will be given the logits as `stage_logits` makes them."""

    def adjust(self, output: Output) -> Tensor:
        """The scores that predictions are made from."""
        return output.logits

    def feed(self, images: Images, sampler: Sampler = shuffled) -> ImageFeed:
        return ImageFeed(images, self.train_transform, self.settings.batch_size, sampler)

    def schedule(self) -> Schedule:
        settings = self.settings
        if settings.schedule == "cosine":
            return Cosine(settings.lr, settings.epochs)
        if settings.schedule == "plateau":
            return OnPlateaus(settings.lr)
        return Steps(settings.lr, settings.milestones, settings.lr_factor)

    def parameter_groups(self) -> list[Group]:
        """Weights with a rate or a decay of their own. They count only where a phase trains them."""
        return []

    def optimisers(self, weights: Iterable[Tensor], schedule: Schedule | None = None) -> list[Optimiser]:
        """By `--optimizer`: one for each parameter group, and one for the other weights."""
        settings, schedule, rest = self.settings, schedule or self.schedule(), dict.fromkeys(weights)
        rule, optimisers = RULES[settings.optimizer], []
        for group in [*self.parameter_groups(), Group(list(rest))]:
            if members := [weight for weight in group.parameters if rest.pop(weight, True) is None]:
                decay = settings.weight_decay if group.weight_decay is None else group.weight_decay
                optimisers.append(rule(members, Scaled(schedule, group.lr_factor), settings.momentum, decay))
        return optimisers

    def sgd(self, parameters: Iterable[Tensor], schedule: Schedule) -> Sgd:
        return Sgd(parameters, schedule, self.settings.momentum, self.settings.weight_decay)
