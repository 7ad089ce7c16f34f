"""Large images: ResNet-18's speed beside a conventional ImageFolder loop, and memory as a folder grows.

Both use generated JPEG files in a temporary folder, which also holds the cache.
"""

import itertools
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import click
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch.utils.data import DataLoader, RandomSampler
from torchvision import datasets, models, transforms

from facil_lt.core.devices import choose_device, tune_process
from facil_lt.core.provenance import hardware_name
from facil_lt.core.workspace import Workspace
from facil_lt.runner.learner import Learner
from facil_lt.runner.plan import Plan, make_plan
from facil_lt.training.feeds import Drawn
from facil_lt.training.images import Images, ImageStore
from facil_lt.training.step import Step, make_step
from facil_lt.training.task import Task

CLASSES, DISTINCT_FILES = 10, 100
IMAGENET_SHAPE = (500, 375)


def write_folder(root: Path, count: int, shape: tuple[int, int]) -> Path:
    """At 500×375 a file takes 100 kB, much as in ImageNet. Most files are links, which spares the disk."""
    random, width, height = np.random.default_rng(0), *shape
    for number in range(count + CLASSES):
        path = root / ("train" if number < count else "test") / str(number % CLASSES) / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        if DISTINCT_FILES <= number < count:
            path.hardlink_to(path.with_stem(str(number % DISTINCT_FILES)))
        else:
            coarse = Image.fromarray(random.integers(0, 256, (height // 2, width // 2, 3), np.uint8))
            coarse.resize(shape, Image.Resampling.BICUBIC).save(path, quality=80)
    return root


def plan_for(root: Path, device: str, **given: Any) -> Plan:
    usual = {"approach": "finetuning", "network": "resnet18", "augment": "resized-crop", "tasks": 0, "lr": 0.01}
    return make_plan({"dataset": str(root), **usual, **given}, Workspace(device=device))


def first_step(plan: Plan, cuda_graphs: bool = False) -> Step:
    tune_process(plan.device, None)
    store = ImageStore(plan.dataset.train.images, "", plan.device)
    images, learner = Images.of_classes(store, plan.scenario.train, range(CLASSES)), Learner(plan.settings, plan.device)
    learner.grow(CLASSES)
    phase = next(learner.approach.phases(Task(0, images, images[:0], images[:0], 0), None))
    phase.activate()
    phase.optimisers[0].rate.fill_(plan.settings.lr)
    return make_step(phase, plan.device, cuda_graphs)


class Loop:
    """Training that goes on from where it was last timed."""

    def __init__(self, batches: Iterable[Any], step: Callable[[Any], None], device: torch.device) -> None:
        self.batches, self.step, self.device = iter(batches), step, device

    def time(self, steps: int, same_batch: bool = False) -> float:
        """Seconds a step. With `same_batch` nothing is loaded, which shows what loading costs."""
        batches = itertools.repeat(next(self.batches)) if same_batch else self.batches
        started = self._now()
        for batch in itertools.islice(batches, steps):
            self.step(batch)
        return (self._now() - started) / steps

    def _now(self) -> float:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        return time.perf_counter()


def conventional(root: Path, device: torch.device, batch_size: int, workers: int) -> Loop:
    """torchvision's ResNet-18 in float32, fed by per-image PIL transforms."""
    augment = [transforms.RandomResizedCrop(224), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    folder = datasets.ImageFolder(root / "train", transforms.Compose([*augment, normalise]))
    endless = RandomSampler(folder, num_samples=10**9)
    loader = DataLoader(folder, batch_size, sampler=endless, num_workers=workers, pin_memory=device.type == "cuda")
    model = models.resnet18(num_classes=CLASSES).to(device)
    optimiser = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9, weight_decay=5e-4)

    def step(batch: Any) -> None:
        images, labels = (tensor.to(device, non_blocking=True) for tensor in batch)
        optimiser.zero_grad()
        F.cross_entropy(model(images), labels).backward()
        optimiser.step()

    return Loop(loader, step, device)


def time_conventional(root: Path, device: torch.device, batch_size: int, workers: int, steps: int) -> float:
    loop = conventional(root, device, batch_size, workers)
    # On a GPU the workers' head start has to be used up first, or it would hide their cost.
    loop.time(1 if device.type == "cpu" else 2 * workers + 5)
    return loop.time(steps)


def time_ours(root: Path, device: str, batch_size: int, cuda_graphs: bool, steps: int) -> tuple[float, float]:
    plan = plan_for(root, device, image_size=224, batch_size=batch_size)
    step = first_step(plan, cuda_graphs)
    batches: Iterator[Drawn] = (drawn for epoch in itertools.count() for drawn in step.phase.feed.draw(0, epoch))
    loop = Loop(batches, step, plan.device)
    loop.time(1 if plan.device.type == "cpu" else 10)
    return loop.time(steps), loop.time(steps, same_batch=True)


def in_new_process(function: Callable[..., Any], *arguments: Any) -> Any:
    """facil-lt tunes its process, which must help neither the baseline nor a later memory reading."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


@click.group(help=__doc__)
@click.pass_context
def main(context: click.Context) -> None:
    context.obj = Path(context.with_resource(tempfile.TemporaryDirectory()))
    os.environ["FACIL_LT_CACHE"] = str(context.obj / "cache")


@main.command()
@click.option("--device", default="auto")
@click.option("--rounds", default=3, show_default=True, help="Turns of each side; the median is reported.")
@click.option("--steps", type=int, help="Timed steps a turn.  [default: 4 on a CPU, 100 on a GPU]")
@click.option("--batch-size", type=int, help="[default: 32 on a CPU, 128 on a GPU]")
@click.option("--cuda-graphs", is_flag=True)
@click.pass_obj
def speed(scratch: Path, device: str, rounds: int, steps: int, batch_size: int, cuda_graphs: bool) -> None:
    """Images a second at 224 pixels, the two loops in turns."""
    chosen = choose_device(device)
    # A GPU gets more images than are ever kept on it, so that they stream.
    usual_steps, usual_batch, count = (4, 32, 640) if chosen.type == "cpu" else (100, 128, 12_800)
    steps, batch_size = steps or usual_steps, batch_size or usual_batch
    root, started = write_folder(scratch / "images", count, IMAGENET_SHAPE), time.perf_counter()
    precision = plan_for(root, device, image_size=224).settings.precision
    click.echo(f"{hardware_name(chosen)}, {torch.get_num_threads()} threads, batch {batch_size}, {precision}")
    click.echo(f"Decoding once: {count / (time.perf_counter() - started):.0f} images a second")

    cores = os.cpu_count() or 1
    counts = [0, 1, 2] if chosen.type == "cpu" else sorted({max(1, cores // 4), max(1, cores // 2), cores})
    tried = {workers: time_conventional(root, chosen, batch_size, workers, steps) for workers in counts}
    workers = min(tried, key=tried.__getitem__)
    click.echo("Conventional, by workers: " + ", ".join(f"{n}: {batch_size / took:.1f}" for n, took in tried.items()))
    turns = [
        (
            time_conventional(root, chosen, batch_size, workers, steps),
            *in_new_process(time_ours, root, device, batch_size, cuda_graphs, steps),
        )
        for _ in range(rounds)
    ]
    theirs, ours, unloaded = map(statistics.median, zip(*turns, strict=True))
    click.echo(f"Conventional, {workers} workers: {batch_size / theirs:.1f} images a second")
    click.echo(f"facil-lt: {batch_size / ours:.1f} images a second, {theirs / ours:.2f} times as fast")
    click.echo(f"Waiting on data: {max(0, 1 - unloaded / ours):.0%} of facil-lt's time")


def peak_memory(root: Path, image_size: int) -> tuple[float, float]:
    """Decodes the folder, then reads and augments an epoch. Only its first steps train: they all need the same."""
    plan = plan_for(root, "cpu", image_size=image_size, batch_size=128)
    step = first_step(plan)
    for number, drawn in enumerate(step.phase.feed.draw(0, 0)):
        (step if number < 3 else step.phase.feed.assemble)(drawn)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return plan.dataset.train.images.nbytes / 1e6, peak / 1e6


@main.command()
@click.option("--image-size", default=64, show_default=True, help="At 224, the cache takes 22 GB of disk.")
@click.pass_obj
def memory(scratch: Path, image_size: int) -> None:
    """Peak resident memory at 10,000 and at 100,000 images."""
    for count in (10_000, 100_000):
        root = write_folder(scratch / str(count), count, (image_size * 3 // 2, image_size * 8 // 7))
        cache, peak = in_new_process(peak_memory, root, image_size)
        click.echo(f"{count:>7,} images: cache {cache:,.0f} MB, peak memory {peak:,.0f} MB")


if __name__ == "__main__":
    main()
