"""An approach with its second stage: all that a run learns."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from facil_lt.approaches.base import Approach
from facil_lt.config.setup import Setup
from facil_lt.core.errors import FacilError
from facil_lt.core.seeds import derive_seed
from facil_lt.data.transforms import Transform
from facil_lt.networks.network import Network, Output, evaluating
from facil_lt.runner.exemplars import select_exemplars
from facil_lt.stages.base import Stage
from facil_lt.training.calibration import images_at_once
from facil_lt.training.features import class_means, extract_features
from facil_lt.training.feeds import EncodedFeed, ImageFeed
from facil_lt.training.images import Images
from facil_lt.training.objective import Objective
from facil_lt.training.optimisers import OnPlateaus, Scaled, Sgd, Steps
from facil_lt.training.phase import Phase
from facil_lt.training.plateau import Plateau
from facil_lt.training.task import Task

Train = Callable[[Phase], None]


@runtime_checkable
class ClosedFormApproach(Protocol):
    @property
    def keeps_backbone(self) -> bool: ...

    def refit(self, images: Images) -> None:
        """Set the head and the class means from the features of every training image."""


@runtime_checkable
class ClosedFormStage(Protocol):
    def transforms(self, approach: Approach) -> list[Transform]:
        """Those whose features it needs."""

    def refit(self, images: Images, approach: Approach) -> None: ...


class Learner(nn.Module):
    def __init__(self, settings: Setup, device: torch.device) -> None:
        super().__init__()
        self.settings, self.device = settings, device
        torch.manual_seed(derive_seed(settings.seed, "network"))
        self.approach: Approach = settings.approach_part.cls(settings)
        self.stage: Stage = settings.stage_part.cls(settings)

    @property
    def network(self) -> Network:
        return self.approach.network

    def use(self, settings: Setup) -> None:
        """Change training settings, such as a rate or a loss weight, from here on."""
        self.settings = self.approach.settings = settings

    def grow(self, new_classes: int) -> None:
        torch.manual_seed(derive_seed(self.settings.seed, len(self.approach.classes_per_task), "grow"))
        self.approach.grow(new_classes)
        self.stage.grow(new_classes)
        self.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._restorable = {name for name, _ in self.named_modules()}

    def restore(self, classes_per_task: Sequence[int], state: Mapping[str, Tensor]) -> None:
        """Load a `state_dict` into a new learner. Buffers take their saved shapes."""
        for count in classes_per_task:
            self.grow(count)
        parameters = dict(self.named_parameters(remove_duplicate=False))
        for name, value in state.items():
            owner, _, attribute = name.rpartition(".")
            if name not in parameters:
                self.get_submodule(owner).register_buffer(attribute, torch.empty_like(value, device=self.device))
        self.load_state_dict(state)
        for weight, trains in zip(self.approach.parameters(), state.get("trainable", ()), strict=False):
            weight.requires_grad_(bool(trains))

    def first_stage(self, task: Task, new_classes: int, skip: bool = False) -> Iterator[Phase]:
        """Each phase must be trained before the next is asked for."""
        teacher = self.network.frozen() if task.index else None
        self.stage.prepare(task, self.approach)
        self.grow(new_classes)
        if task.index and self.settings.warmup_epochs:
            yield self._warm_up(task)
        for phase in () if skip else self.approach.phases(task, teacher):
            if task.index and self.settings.freeze_batchnorm:
                phase = dataclasses.replace(phase, frozen_statistics=True)
            # The hold-out says nothing of a phase with another aim, such as merging two networks.
            phase = self.with_plateau(phase, task.validation if phase.main else task.validation[:0])
            yield self.stage.amend(phase, self.approach) if phase.main else phase

    def with_plateau(self, phase: Phase, held_out: Images) -> Phase:
        """If the phase's rate is one that falls on plateaus."""
        settings, schedules = self.settings, (optimiser.schedule for optimiser in phase.optimisers)
        follows = any(isinstance(each.schedule if isinstance(each, Scaled) else each, OnPlateaus) for each in schedules)
        if not (follows or (phase.main and settings.schedule == "plateau")):
            return phase
        feed = ImageFeed(held_out, self.approach.test_transform, settings.batch_size)
        return dataclasses.replace(phase, plateau=Plateau(feed, settings))

    def _warm_up(self, task: Task) -> Phase:
        """As in FACIL: the new head alone, on the new classes alone, with plain SGD."""
        settings, network, old_classes = self.settings, self.network, self.approach.old_classes

        def loss(output: Output, labels: Tensor) -> Tensor:
            return F.cross_entropy(output.logits[:, old_classes:], labels - old_classes)

        optimiser = Sgd(network.head.newest_parameters(), Steps(settings.lr * settings.warmup_lr_factor), 0.0, 0.0)
        feed = EncodedFeed(self.approach.feed(task.new), network)
        return Phase("warm-up", network, feed, Objective(loss), [optimiser], settings.warmup_epochs, main=False)

    @torch.no_grad()
    def remember(self, task: Task) -> Images:
        """Choose the exemplars and update the class means. Returns the images that the next task may use."""
        images, approach = task.images, self.approach
        features = self.features(images)
        if not features.isfinite().all():
            raise FacilError(f"Training diverged in the last epoch of task {task.index}. Try a lower --lr.")
        everything = np.arange(len(images))
        kept = everything if approach.keeps_all_images else np.concatenate(list(self._exemplars(task, features)))

        # Without a memory, a class's mean comes from its own task's images and then stays as it is.
        used = kept if len(kept) else everything
        means = F.normalize(class_means(features[used], images[used].label_tensor(), approach.classes))  # type: ignore[index]
        if not len(kept) and task.index:
            means[: approach.old_classes, : approach.class_means.shape[1]] = approach.class_means
        approach.class_means = means
        return images[kept]

    def _exemplars(self, task: Task, features: Tensor) -> Iterator[np.ndarray]:
        """Positions in `task.images`, chosen for as many classes at a time as have room for their logits."""
        labels = task.images.labels
        groups = ((np.cumsum(np.bincount(labels)) - 1) // images_at_once(self.approach.classes))[labels]
        for group in np.unique(groups):
            chosen, new = groups == group, len(task.new)
            part = dataclasses.replace(task, new=task.new[chosen[:new]], old=task.old[chosen[new:]])
            positions = np.flatnonzero(chosen)
            yield positions[select_exemplars(part, self.network(features[positions]), self.settings)]  # type: ignore[index]

    def second_stage(self, task: Task, train: Train) -> None:
        for phase in self.stage.phases(task, self.approach):
            train(dataclasses.replace(phase, main=False))
        torch.manual_seed(derive_seed(task.seed, task.index, "consolidate"))
        self.approach.consolidate(task)
        self.approach.calibrate(task, self.stage.adjust)
        trainable = [weight.requires_grad for weight in self.approach.parameters()]
        if not all(trainable) or hasattr(self, "trainable"):
            self.register_buffer("trainable", torch.tensor(trainable, device=self.device))
        late = (name for name, module in self.named_modules() if name not in self._restorable and module.state_dict())
        if name := next(late, None):
            raise FacilError(f"{name} could not be restored from a checkpoint: create it in __init__ or in grow.")

    @property
    def refits(self) -> bool:
        """Whether all that it learns from here on follows from features. A plug-in may hold more than we can know."""
        settings, approach = self.settings, self.approach
        closed = isinstance(self.stage, ClosedFormStage) or not settings.has_stage
        return settings.is_built_in and closed and isinstance(approach, ClosedFormApproach) and approach.keeps_backbone

    @property
    def refit_transforms(self) -> list[Transform]:
        stage, approach = self.stage, self.approach
        return stage.transforms(approach) if isinstance(stage, ClosedFormStage) else [approach.test_transform]

    def refit(self, images: Images) -> None:
        """Learn every class afresh from these images, which are all that there are."""
        approach = self.approach
        assert isinstance(approach, ClosedFormApproach)
        approach.refit(images)
        if isinstance(self.stage, ClosedFormStage):
            self.stage.refit(images, self.approach)

    def features(self, images: Images) -> Tensor:
        return extract_features(self.network, images, self.approach.test_transform)

    @torch.no_grad()
    def scores(self, features: Tensor) -> Tensor:
        """What predictions are made from: the head's logits after the second stage's and the approach's corrections."""
        with evaluating(self):
            output = self.network(features)
            output = dataclasses.replace(output, logits=self.stage.adjust(output))
            return output.logits if self.stage.replaces_head else self.approach.adjust(output)

    def sizes(self, kept: Images) -> dict[str, int]:
        """What is carried to the next task. The bytes are of images and statistics, a head's included."""
        state = [tensor for name, tensor in self.state_dict().items() if not name.startswith("approach.network.")]
        state += self.network.head.buffers()
        image_bytes = len(kept) * math.prod(kept.store.pixels.shape[1:])
        return {
            "exemplars_stored": 0 if self.approach.keeps_all_images else len(kept),
            "parameters": sum(weight.numel() for weight in self.parameters()),
            "stored_bytes": image_bytes + sum(tensor.nbytes for tensor in state),
        }

    def nearest_mean_scores(self, features: Tensor) -> Tensor:
        return F.normalize(features) @ self.approach.class_means.T
