"""Unlabelled images for an approach that distils on them."""

import hashlib
from pathlib import Path

import numpy as np

from facil_lt.core.errors import FacilError
from facil_lt.data.assembly import decoded, stop_on
from facil_lt.data.cache import CachedImages, short_digest
from facil_lt.data.dataset import Dataset, Split
from facil_lt.data.layouts import read_listing


def _digests(split: Split) -> np.ndarray:
    images = split.images
    if isinstance(images, CachedImages):
        return images.digests
    return np.array([short_digest(images[row].tobytes()) for row in range(len(images))], np.int64)


def load_auxiliary(path: Path, learned: Dataset, skip_problems: bool) -> Dataset:
    """All of the images, as the training split of one nameless class. They must tell nothing of what is learned."""
    listing = read_listing(path)
    names = {entry.label.casefold() for entry in listing.entries}
    if shared := [name for name in learned.class_names if name.casefold() in names]:
        raise FacilError(f"--aux-dataset {path} shares class names with the dataset: {', '.join(shared)}.")
    images = decoded(listing, (path, "auxiliary"), learned.preprocessing)
    stop_on(listing.problems, f"--aux-dataset {path}", skip_problems, len(images) > 0)
    copies = np.flatnonzero(np.isin(images.digests, np.concatenate([_digests(learned.train), _digests(learned.test)])))
    if len(copies):
        raise FacilError(
            f"--aux-dataset {path} shares identical images with the dataset: {len(copies):,}, "
            f"such as {listing.name_of(listing.entries[copies[0]])}."
        )
    images = images.select(np.argsort(images.digests))
    train, test = Split(images, np.zeros(len(images), np.int64)), Split(images[:0], np.zeros(0, np.int64))
    digest = hashlib.sha256(images.digests.astype("<i8").tobytes()).hexdigest()
    return Dataset([""], train, test, digest, learned.preprocessing, listing.problems)
