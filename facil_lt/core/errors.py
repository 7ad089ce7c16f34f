"""Failures that reach the user as one message."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


class FacilError(Exception):
    """A problem that the user can fix. The message names its cause."""


class Diverged(FacilError):
    """The loss is no longer a finite number."""


class Stopped(Exception):
    """The run saved its progress and stopped because its caller asked it to."""


class GpuFull(FacilError):
    """This run did not fit into the memory that the GPU has free."""


def is_out_of_memory(error: RuntimeError) -> bool:
    """Only PyTorch's own allocator has a class for it. CUDA, cuBLAS, cuDNN and MPS each say it in words."""
    words = r"(CUDA error:|MPS backend) out of memory|_STATUS_(ALLOC|\w+_DEVICE_ALLOCATION)_FAILED"
    return type(error).__name__ == "OutOfMemoryError" or bool(re.search(words, str(error)))


@contextmanager
def explaining_full_gpu() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise GpuFull(
            "The GPU ran out of memory. If other programs use it, the same command continues once they have ended. "
            "Otherwise lower --batch-size or --image-size, or give a smaller --network."
        ) from error
