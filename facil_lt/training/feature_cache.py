"""The features of a backbone that is not training, so that each image is encoded once."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facil_lt.core.workspace import cache_dir
from facil_lt.data.cache import digests_of
from facil_lt.data.cache_folder import trim
from facil_lt.training.cache import SUFFIX, Cache
from facil_lt.training.fingerprint import Fingerprint
from facil_lt.training.images import Images

IMAGES_PER_FILE = 1024

Encode = Callable[[Images, slice], Tensor]
"""Encodes a part of some images, and shows progress through all of them."""


@dataclass
class SharedFeatures:
    """The folder in which runs leave a pretrained backbone's features for one another."""

    run: str
    attempt: str = ""
    """Set while `--force` repeats a run."""
    borrowed: dict[str, float] = field(default_factory=lambda: {"images": 0, "seconds": 0.0, "cpu_seconds": 0.0})
    """What this run was spared by others."""

    @property
    def cache(self) -> Cache:
        return Cache(cache_dir() / "features", math.inf, self.attempt)

    def borrowed_phases(self) -> list[dict[str, Any]]:
        """The same for a record, so that its cost does not depend on which run came first."""
        cost = {name: round(value, 3) for name, value in self.borrowed.items()}
        entry = {"task": 0, "name": "features", "main": False, "epochs": 1, **cost, "images": round(cost["images"])}
        return [entry | {"restored_seconds": cost["seconds"], "cached": True}] if cost["images"] else []


class FeatureTable:
    """One row for each image of a store, filled as images are asked for."""

    def __init__(self, images: int, width: int, device: torch.device) -> None:
        self.features, self.known = torch.empty(images, width, device=device), np.zeros(images, bool)

    def fill(self, missing: Images, encode: Encode) -> None:
        self.put(missing.rows, encode(missing, slice(0, None)))

    def put(self, rows: np.ndarray, features: Tensor) -> None:
        self.features[rows], self.known[rows] = features.to(self.features), True

    def rows(self, images: Images, encode: Encode) -> Tensor:
        if len(missing := images[~self.known[images.rows]]):
            self.fill(missing, encode)
        return self.features[images.rows]


class SharedFeatureTable(FeatureTable):
    """Also kept on disk by each image's digest, in files that are each written once, so that runs need no lock."""

    def __init__(self, images: int, width: int, device: torch.device, shared: SharedFeatures, key: str) -> None:
        super().__init__(images, width, device)
        self.shared, self.key = shared, key
        self._read: set[str] = set()
        self._digests: np.ndarray | None = None
        self._costs = np.zeros((images, 3))
        """Of each row that another run computed and this one has not used yet, in the order of `borrowed`."""

    def rows(self, images: Images, encode: Encode) -> Tensor:
        features = super().rows(images, encode)
        for name, cost in zip(self.shared.borrowed, self._costs[images.rows].sum(0).tolist(), strict=True):
            self.shared.borrowed[name] += cost
        self._costs[images.rows] = 0
        return features

    def fill(self, missing: Images, encode: Encode) -> None:
        if self._digests is None:
            self._digests = digests_of(missing.store.pixels, np.arange(len(missing.store)))
        self._read_new_files(self._digests)
        missing = missing[~self.known[missing.rows]]
        for start in range(0, len(missing), IMAGES_PER_FILE):
            span, started, cpu_started = slice(start, start + IMAGES_PER_FILE), time.perf_counter(), time.process_time()
            rows = missing[span].rows
            self.put(rows, encode(missing, span))
            state = {"digests": torch.tensor(self._digests[rows]), "features": self.features[rows].cpu()}
            cost = [len(rows), time.perf_counter() - started, time.process_time() - cpu_started]
            name = f"{self.key}-{Fingerprint(self._digests[rows]).key}"
            self.shared.cache.save(name, state | {"run": self.shared.run, "cost": cost})
            self._read.add(name)
        if len(missing):
            trim()

    def _read_new_files(self, digests: np.ndarray) -> None:
        for name in sorted({path.stem for path in self.shared.cache.folder.glob(f"{self.key}-*{SUFFIX}")} - self._read):
            self._read.add(name)
            if saved := self.shared.cache.load(name):
                theirs = saved["digests"].numpy()
                rows, order = np.flatnonzero(~self.known & np.isin(digests, theirs)), theirs.argsort()
                self.put(rows, saved["features"][order[np.searchsorted(theirs[order], digests[rows])]])
                if saved["run"] != self.shared.run:
                    self._costs[rows] = np.array(saved["cost"]) / len(theirs)
