"""Choosing the device and precision, and setting up the process for them."""

import ctypes
import platform

import torch

from facil_lt.core.errors import FacilError


def choose_device(name: str) -> torch.device:
    if name.lower() == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    kind, _, number = name.lower().partition(":")
    counts = {"cpu": lambda: 1, "cuda": torch.cuda.device_count, "mps": torch.mps.device_count}
    if kind not in counts or (number and not number.isdecimal()):
        raise FacilError(f"--device {name}: give auto, cpu, cuda, cuda:N or mps.")
    if int(number or 0) >= counts[kind]():
        raise FacilError(f"--device {name}: PyTorch finds no such device on this machine.")
    return torch.device(kind, int(number or 0)) if kind == "cuda" else torch.device(kind)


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
    # Weight decay drives dead weights into the denormal range, where a CPU is many times slower.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # By default glibc hands large blocks back to the kernel, and every step faults its activations in again.
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**30)
