"""Which code and hardware produced a result."""

import functools
import platform
import re
import shutil
import subprocess
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from facil_lt.core.code import PACKAGE


@functools.cache
def versions() -> dict[str, str]:
    libraries = ("facil-lt", "torch", "torchvision", "numpy")
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in libraries}


@functools.cache
def commit() -> str | None:
    """From git in a checkout; a wheel carries it in its version."""
    if (PACKAGE.parent / ".git").exists() and shutil.which("git"):
        describe = ["git", "describe", "--always", "--dirty", "--abbrev=9", "--exclude=*"]
        return subprocess.run(describe, cwd=PACKAGE, capture_output=True, text=True).stdout.strip() or None
    found = re.search(r"\+g([0-9a-f]+)(\.d\d+)?", versions()["facil-lt"])
    return found[1] + ("-dirty" if found[2] else "") if found else None


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    cpuinfo = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", cpuinfo.read_text()) if cpuinfo.exists() else None
    return named[1] if named else platform.machine()


def provenance(device: torch.device) -> dict[str, Any]:
    machine = {"device": device.type, "hardware": hardware_name(device), "threads": torch.get_num_threads()}
    return {"commit": commit(), **machine, "versions": versions()}


def numerics(device: torch.device) -> object:
    """What decides the rounding. The package's own version does not: its code is compared itself."""
    libraries = [version for name, version in versions().items() if name != "facil-lt"]
    return device.type, hardware_name(device), torch.get_num_threads(), libraries
