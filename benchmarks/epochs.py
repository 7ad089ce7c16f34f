"""Times facil-lt's training step beside the conventional loop, in turns, on shuffled CIFAR-100."""

import functools
import itertools
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from conventional import Conventional, loader

from facil_lt.core.devices import native_precision
from facil_lt.core.workspace import Workspace
from facil_lt.runner.learner import Learner
from facil_lt.runner.plan import Plan, make_plan
from facil_lt.training.images import Images, ImageStore
from facil_lt.training.step import Step, make_step
from facil_lt.training.task import Task

APPROACHES = ("lucir", "podnet")


def timed(work: Callable[[], object], device: torch.device) -> float:
    started = time.perf_counter()
    work()
    if device.type != "cpu":
        torch.accelerator.synchronize()
    return time.perf_counter() - started


def tasks_of(plan: Plan) -> list[Task]:
    """Each task's images with 20 of every old class. Which 20 does not change the time."""
    store, scenario = ImageStore(plan.dataset.train.images, "", plan.device), plan.scenario
    kept = [rows[:20] for rows in scenario.train]
    tasks = []
    for index in range(len(scenario.classes_per_task)):
        classes = scenario.classes_of(index)
        new, old = Images.of_classes(store, scenario.train, classes), Images.of_classes(store, kept, range(classes[0]))
        tasks.append(Task(index, new, old, new[:0], 0))
    return tasks


def our_epochs(plan: Plan) -> list[Callable[[], None]]:
    """For each task, a function that trains one epoch of it."""

    def epoch(step: Step) -> None:
        for drawn in step.phase.feed.draw(0, next(epochs)):
            for optimiser in step.phase.optimisers:
                optimiser.rate.fill_(0.1)
            step(drawn)

    epochs, runners = itertools.count(), []
    for task in tasks_of(plan):
        learner, sizes = Learner(plan.settings, plan.device), plan.scenario.classes_per_task
        for size in sizes[: task.index]:
            learner.grow(size)
        phase = next(learner.first_stage(task, sizes[task.index]))
        phase.activate()
        runners.append(functools.partial(epoch, make_step(phase, plan.device, plan.workspace.cuda_graphs)))
    return runners


def arrays(images: Images) -> tuple[np.ndarray, np.ndarray]:
    return images.store.pixels[images.rows], images.labels


def best_workers(plan: Plan) -> tuple[int, dict[int, float]]:
    """The baseline's fastest DataLoader worker count, and its images a second with each."""
    images = tasks_of(plan)[0].new[: 1280 if plan.device.type == "cpu" else None]
    baseline, speeds = Conventional("lucir", 100, plan.device), {}
    for workers in (count for count in (0, 1, 2, 4, 8, 16) if count <= (os.cpu_count() or 1)):
        epoch = functools.partial(baseline.train_epoch, loader(*arrays(images), workers), 0, 50)
        epoch()
        speeds[workers] = round(len(images) / timed(epoch, plan.device))
    return max(speeds, key=speeds.__getitem__), speeds


def time_approach(approach: str, workspace: Workspace, workers: int, steps: int) -> dict[str, dict[str, float]]:
    """Seconds an image for each contestant: in the base task, in the later ones, and over a whole run."""
    plan = make_plan({"approach": approach}, replace(workspace, cuda_graphs=False))
    tasks, device, sizes = tasks_of(plan), plan.device, plan.scenario.classes_per_task
    baseline = Conventional(approach, 100, device)
    contestants = {
        "conventional": [
            functools.partial(baseline.train_epoch, loader(*arrays(task.images), workers), sum(sizes[:i]), sizes[i])
            for i, task in enumerate(tasks)
        ]
    }
    for precision in sorted({native_precision(device), "fp32"}):
        for graphs in {False, workspace.cuda_graphs}:
            own = make_plan({"approach": approach, "precision": precision}, replace(workspace, cuda_graphs=graphs))
            contestants[f"{precision} captured" if graphs else precision] = our_epochs(own)

    for epochs in contestants.values():
        # A GPU must meet, and capture, every batch shape first. On a CPU one short epoch warms the allocator.
        for epoch in epochs[1:2] if device.type == "cpu" else epochs * 5:
            epoch()
    rounds = math.ceil(steps / sum(math.ceil(len(task.images) / 128) for task in tasks))
    seconds: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(len(tasks)))
    for _, index, name in itertools.product(range(rounds), range(len(tasks)), contestants):
        seconds[name][index] += timed(contestants[name][index], device) / rounds
    images = np.array([len(task.images) for task in tasks])
    parts = {"base": slice(1), "later": slice(1, None), "run": slice(None)}
    return {name: {part: t[s].sum() / images[s].sum() for part, s in parts.items()} for name, t in seconds.items()}


def time_frozen_baseline(plan: Plan, workers: int, steps: int) -> dict[str, float]:
    """The baseline's seconds an image when it trains only a head, and when it scores."""
    images, baseline = tasks_of(plan)[0].new, Conventional("lucir", 100, plan.device)
    rounds, rates = math.ceil(steps * 128 / len(images)), {}
    for name, epoch, augment in (("head", baseline.head_epoch, True), ("scoring", baseline.scoring_epoch, False)):
        work = functools.partial(epoch, loader(*arrays(images), workers, augment))
        work()
        rates[name] = sum(timed(work, plan.device) for _ in range(rounds)) / rounds / len(images)
    return rates
