"""FACIL's per-task search for the learning rate and the forgetting trade-off (De Lange 2021), on the hold-out."""

import copy
from typing import Any

import torch

from facil_lt.core.errors import Diverged
from facil_lt.runner.learner import Learner, Train
from facil_lt.training.objective import Objective
from facil_lt.training.phase import Phase
from facil_lt.training.task import Task


@torch.no_grad()
def _new_class_accuracy(learner: Learner, task: Task) -> float:
    """Task-aware, on the held-out images of the new classes."""
    old_classes = learner.approach.old_classes
    logits = learner.network(learner.features(task.validation)).logits[:, old_classes:]
    return (logits.argmax(1) + old_classes == task.validation.label_tensor()).float().mean().item()


def _finetuned_accuracy(learner: Learner, task: Task, new_classes: int, train: Train, rate: float) -> float:
    trial, settings = copy.deepcopy(learner), learner.settings
    trial.grow(new_classes)
    approach = trial.approach
    trial.use(settings.replace(lr=rate))
    feed, optimisers = approach.feed(task.new), approach.optimisers(approach.trainable())
    phase = Phase("rate search", trial.network, feed, Objective(), optimisers, settings.epochs, main=False)
    try:
        train(trial.with_plateau(phase, task.validation))
    except Diverged:
        return -1.0
    return _new_class_accuracy(trial, task)


def searched_first_stage(
    learner: Learner, task: Task, new_classes: int, train: Train
) -> tuple[Learner, dict[str, Any]]:
    """The learner after its first stage, and the settings chosen for it.

    Plain fine-tuning picks the rate. The trade-off then falls from its set value until the approach keeps enough of
    fine-tuning's accuracy on the new classes.
    """
    settings = learner.settings
    rates = sorted({settings.lr / factor for factor in settings.search_lr_factors}, reverse=True)
    accuracies = [_finetuned_accuracy(learner, task, new_classes, train, rate) for rate in rates]
    chosen: dict[str, Any] = {"lr": rates[accuracies.index(max(accuracies))]}

    tradeoff = learner.approach.tradeoff if task.index else ""
    for attempt in range(settings.search_tries):
        if tradeoff:
            chosen[tradeoff] = settings.values[tradeoff] * settings.search_decay**attempt
        trial = copy.deepcopy(learner)
        trial.use(settings.replace(**chosen))
        try:
            for phase in trial.first_stage(task, new_classes):
                train(phase)
        except Diverged:
            if tradeoff and attempt + 1 < settings.search_tries:
                continue
            raise
        if not tradeoff or _new_class_accuracy(trial, task) >= (1 - settings.search_drop) * max(accuracies):
            break
    trial.use(settings)
    return trial, chosen
