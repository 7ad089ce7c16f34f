"""Choosing the device and precision, and setting up the process for them."""

import ctypes
import functools
import os
import platform
import re
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import nn
from torch.utils.hooks import RemovableHandle

from facil_lt.core.errors import FacilError, explaining_full_gpu, is_out_of_memory

CUDA_12_BUILD, CUDA_13_BUILD = "CUDA 12.6 (cu126) of PyTorch 2.14", "CUDA 13.2 (cu132)"
OLDEST_FOR_CUDA_13 = (7, 5)


class GpuUnusable(FacilError):
    """No run could start on this GPU now."""


def find_device(name: str) -> torch.device:
    """Runs nothing on a GPU, so a sweep that only plans does not take one that admits a single process."""
    if name.lower() == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
        if name == "cpu" and (problem := _unseen_gpu()):
            warnings.warn(f"Using the CPU. {problem} --device cpu turns this warning off.", stacklevel=1)
    kind, _, number = name.lower().partition(":")
    counts = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}
    if kind not in counts or (number and not number.isdecimal()):
        raise FacilError(f"--device {name}: give auto, cpu, cuda, cuda:N or mps.")
    if int(number or 0) >= counts[kind]():
        problem = _unseen_gpu() if kind == "cuda" and not counts[kind]() else ""
        raise GpuUnusable(f"--device {name}: {problem or 'PyTorch finds no such device on this machine.'}")
    if kind != "cuda":
        return torch.device(kind)
    device = torch.device(kind, int(number or 0))
    with _starting(device):
        torch.cuda.get_device_capability(device)
    return device


def choose_device(name: str) -> torch.device:
    """A device that has run a kernel, and whose float32 is the real thing."""
    device = find_device(name)
    if device.type == "cuda":
        with explaining_full_gpu(), _starting(device):
            torch.ones(1, device=device).add(1).item()
        # By default cuDNN rounds float32 convolutions to TF32's ten bits.
        torch.backends.cudnn.allow_tf32 = False
    return device


def _install(build: str) -> str:
    return f"install the PyTorch wheel for {build}, as pytorch.org/get-started shows"


def _unseen_gpu() -> str:
    """Why PyTorch finds no GPU although the driver lists one that the user has not hidden; or nothing."""
    listed = None
    if os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1", "NoDevFiles"):
        with suppress(OSError, subprocess.SubprocessError):
            listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, errors="replace", timeout=10).stdout
            listed = re.search(r"^GPU \d+: (.+?) \(UUID", listing, re.MULTILINE)
    if not listed:
        return ""
    if not torch.version.cuda:
        builds = f"{CUDA_13_BUILD}, or for {CUDA_12_BUILD} with a V100 or older"
        return f"This PyTorch is built without CUDA, so it cannot use the {listed[1]}: {_install(builds)}."
    return (
        f"PyTorch cannot use the {listed[1]}. If its driver is older than CUDA {torch.version.cuda}, update it, or "
        f"{_install(CUDA_12_BUILD)}."
    )


@contextmanager
def _starting(device: torch.device) -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        cause, advice = str(error).partition("\n")[0].rstrip("."), "Give"
        if "no kernel image" in cause:
            old = torch.cuda.get_device_capability(device) < OLDEST_FOR_CUDA_13
            cause = f"PyTorch {torch.__version__} has no kernels for the {torch.cuda.get_device_name(device)}"
            advice = f"Either {_install(CUDA_12_BUILD if old else CUDA_13_BUILD)}, or give"
        elif "busy or unavailable" in cause:
            advice = "It may be in exclusive mode, with another process on it. Wait for that one, or give"
        raise GpuUnusable(f"{device} cannot be used: {cause}. {advice} another --device, such as cpu.") from error


def native_precision(device: torch.device) -> str:
    """bf16 only where the hardware computes in it: emulation is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.get_device_capability(device) >= (8, 0)
    else:
        native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return "bf16" if native else "fp32"


def tune_process(device: torch.device, threads: int | None) -> None:
    if threads:
        torch.set_num_threads(threads)
    if device.type == "cuda":
        torch.cuda.set_device(device)
        # Steps have few shapes, so timing cuDNN's algorithms once pays. Its choice can differ from run to run.
        torch.backends.cudnn.benchmark = not torch.backends.cudnn.deterministic
    if device.type == "mps":
        guard_batch_norm()
    # Weight decay drives dead weights into the denormal range, where a CPU is many times slower.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands large blocks back to the kernel, and every step faults its activations in again.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**30)


@functools.cache
def guard_batch_norm() -> RemovableHandle:
    """On MPS, BatchNorm's gradients are wrong unless its input is contiguous (pytorch 175189), and ours is not.

    One hook for the process also covers libraries' models, and the networks that a plug-in builds.
    """

    def contiguous(module: nn.Module, inputs: tuple[Any, ...]) -> Any:
        affected = isinstance(module, nn.BatchNorm2d) and inputs[0].device.type == "mps"
        return (inputs[0].contiguous(), *inputs[1:]) if affected else None

    return nn.modules.module.register_module_forward_pre_hook(contiguous)
