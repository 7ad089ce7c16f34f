"""Random streams derived from what they are for, so that no draw depends on an earlier one."""

import hashlib

import numpy as np


def derive_seed(*purpose: int | str) -> int:
    return int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:7], "big")


def stream(*purpose: int | str) -> np.random.Generator:
    return np.random.default_rng(derive_seed(*purpose))
