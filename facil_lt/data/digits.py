"""scikit-learn's copy of the UCI handwritten digits (Alpaydin and Kaynak 1998)."""

import functools
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

from facil_lt.core.settings import Settings
from facil_lt.data.dataset import Dataset, Split
from facil_lt.data.decoding import Preprocessing

# The smallest class has 174 images. Equal classes make the conventional scenario balanced, as on CIFAR-100.
TRAIN_PER_CLASS, TEST_PER_CLASS = 124, 50


def load(data_dir: Path, settings: Settings, preprocessing: Preprocessing) -> Dataset:
    return _digits()


@functools.cache
def _digits() -> Dataset:
    digits = load_digits()
    images = np.round(digits.images * 255 / 16).astype(np.uint8)[..., None].repeat(3, axis=-1)
    rows = [np.flatnonzero(digits.target == label) for label in range(10)]
    train = np.concatenate([of_class[:TRAIN_PER_CLASS] for of_class in rows])
    test = np.concatenate([of_class[-TEST_PER_CLASS:] for of_class in rows])
    splits = (Split(images[chosen], digits.target[chosen]) for chosen in (train, test))
    return Dataset.of([str(label) for label in range(10)], *splits)
