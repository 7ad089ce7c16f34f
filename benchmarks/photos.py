"""Keeping a photo classifier up to date: facil-lt beside a plain timm loop with a DataLoader and scikit-learn.

Both use generated JPEG files in a temporary folder, which also holds the cache. Each side runs as a process of its own,
and its time includes starting up. The loop's time for each photo is measured on a sample, and extrapolated.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
from PIL import Image

from facil_lt.networks.catalog import DEFAULT_PRETRAINED, DEFAULT_SIZE

CLASSES, SHAPE, UPDATE = 50, (300, 200), 10


def cpu_seconds() -> float:
    """Of this process and its finished children."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


CLOCKS: dict[str, Callable[[], float]] = {"cpu": cpu_seconds, "wall": time.perf_counter}


def write_photos(root: Path, numbers: range) -> Path:
    """All distinct, and about the size of Caltech-101's. Each class has a pattern of its own."""
    for number in numbers:
        label = number % CLASSES
        pattern, noise = (np.random.default_rng(seed).integers(0, 128, (50, 75, 3)) for seed in (label, [1, number]))
        (root / str(label)).mkdir(parents=True, exist_ok=True)
        image = Image.fromarray((pattern + noise).astype(np.uint8)).resize(SHAPE, Image.Resampling.BICUBIC)
        image.save(root / str(label) / f"{number}.jpg")
    return root


def plain_loop(root: str, network: str, size: int, sample: int, workers: int, clock: Callable[[], float]) -> float:
    """Encodes a sample in float32 and fits on as many rows as there are photos. Returns the seconds so spared."""
    import timm
    import torch
    from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
    from torch.utils.data import DataLoader, Subset
    from torchvision.datasets import ImageFolder

    name = network.removeprefix("timm/")
    sized = {"img_size": size} if timm.get_pretrained_cfg(name).fixed_input_size else {}
    model = timm.create_model(name, pretrained=True, num_classes=0, **sized).eval()
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, size, size)}
    folder = ImageFolder(root, timm.data.create_transform(**config))
    sample, started = min(sample, len(folder)), clock()
    with torch.inference_mode():
        loader = DataLoader(Subset(folder, range(sample)), batch_size=32, num_workers=workers)
        features = torch.cat([model(images) for images, _ in loader]).numpy()
    spared = (clock() - started) * (len(folder) / sample - 1)
    rows = np.random.default_rng(0).normal(size=(len(folder), features.shape[1]))
    LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.2).fit(rows, folder.targets)
    return spared


@click.command(help=__doc__)
@click.option("--photos", default=1000, show_default=True)
@click.option("--network", default=DEFAULT_PRETRAINED, show_default=True, help="A timm model.")
@click.option("--image-size", default=DEFAULT_SIZE, show_default=True)
@click.option("--sample", default=192, show_default=True, help="Photos that the loop encodes.")
@click.option("--workers", default=0, show_default=True, help="The loop's DataLoader workers.")
@click.option("--clock", type=click.Choice(list(CLOCKS)), default="cpu", show_default=True)
@click.option("--loop-on", hidden=True)
def main(photos: int, network: str, image_size: int, sample: int, workers: int, clock: str, loop_on: str) -> None:
    now = CLOCKS[clock]
    if loop_on:
        click.echo(plain_loop(loop_on, network, image_size, sample, workers, now))
        return

    with tempfile.TemporaryDirectory() as scratch:
        environment = os.environ | {"FACIL_LT_CACHE": f"{scratch}/cache"}

        def timed(*arguments: object) -> tuple[float, str]:
            started, command = now(), [sys.executable, *map(str, arguments)]
            done = subprocess.run(command, cwd=scratch, env=environment, capture_output=True, text=True)
            if done.returncode:
                raise click.ClickException(done.stderr)
            return now() - started, done.stdout

        root = write_photos(Path(scratch, "photos"), range(photos))
        write_photos(Path(scratch, "more"), range(photos, photos + UPDATE))
        loop = (Path(__file__).resolve(), *sys.argv[1:], "--loop-on", root)
        # Once untimed, which also downloads the weights.
        timed(*loop, "--sample", 1)
        seconds, spared = timed(*loop)
        theirs = seconds + float(spared)
        click.echo(f"{photos:,} photos, {network} at {image_size} pixels, {clock} seconds")
        click.echo(f"Plain loop, extrapolated from {sample} photos: {theirs:.1f}")

        def ours(title: str, *arguments: object) -> None:
            seconds, _ = timed("-m", "facil_lt", *arguments, "--device", "cpu")
            click.echo(f"{title}: {seconds:.1f}, {theirs / seconds:.2f} times as fast")

        train = ("train", "--dataset", root, "--pretrained", "--network", network, "--image-size", image_size)
        ours("First training", *train)
        ours(f"Learning {UPDATE} more", "learn", "results", "more")
        seconds, _ = timed("-m", "facil_lt", "predict", "results", f"more/{photos % CLASSES}", "--device", "cpu")
        click.echo(f"Predicting one: {seconds:.1f}, and importing torch alone {timed('-c', 'import torch')[0]:.1f}")
        (root / "0").rename(root / "renamed")
        ours("Training after renaming a class", *train)


if __name__ == "__main__":
    main()
