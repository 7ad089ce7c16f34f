"""Sparing the garbage collector's scans of objects that will last."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    """For loading a library's models or many records: scanning them, also at exit, can double the time."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
