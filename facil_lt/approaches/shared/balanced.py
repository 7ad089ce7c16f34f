"""Data for the phases that undo the bias towards new classes."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from facil_lt.training.feeds import Batch, Drawn, Feed
from facil_lt.training.images import Images
from facil_lt.training.samplers import class_balanced
from facil_lt.training.task import Task


def balanced_subset(task: Task) -> Images:
    """The exemplars, and as many random images of each new class as the largest old class has kept."""
    count, random, labels = np.bincount(task.old.labels).max(), task.random("balanced subset"), task.new.labels
    chosen = [random.permutation(np.flatnonzero(labels == label))[:count] for label in np.unique(labels)]
    return task.new[np.concatenate(chosen)] + task.old


class BalancedFeatureFeed(Feed):
    """Stored features (view, image, width), with all classes drawn equally often. Epochs take the views in turn."""

    def __init__(self, views: Tensor, labels: np.ndarray, batch_size: int) -> None:
        self.views, self.labels = views, labels
        self.size, self.batch_size = len(labels), batch_size

    def draw(self, seed: int, epoch: int, first_step: int = 0) -> Iterator[Drawn]:
        order = class_balanced(1)(self.labels, seed, epoch)
        rows, labels = (torch.tensor(values, device=self.views.device) for values in (order, self.labels[order]))
        rows += epoch % len(self.views) * self.size
        return iter(list(zip(rows.split(self.batch_size), labels.split(self.batch_size), strict=True))[first_step:])

    def assemble(self, drawn: Drawn) -> Batch:
        return Batch(self.views.flatten(0, 1)[drawn[0]], drawn[1])
