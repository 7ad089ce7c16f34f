import os
from pathlib import Path

import pytest
import torch
from click.testing import CliRunner

from facil_lt.cli import main

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"
CUDA_IS_AVAILABLE, VISIBLE_GPUS = torch.cuda.is_available(), os.environ.get("CUDA_VISIBLE_DEVICES")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """No test touches the user's cache or data, and results do not depend on the number of cores."""
    os.environ.pop("FACIL_LT_DATA", None)
    os.environ.update(FACIL_LT_CACHE=str(tmp_path_factory.mktemp("cache")), OMP_NUM_THREADS="1")
    torch.set_num_threads(1)


@pytest.fixture(scope="session", autouse=True)
def _on_cpu():
    """`--device auto` is the CPU, here and in every process that a test starts: only there do runs repeat exactly."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("torch.cuda.is_available", lambda: False)
        patch.setenv("CUDA_VISIBLE_DEVICES", "")
        yield


@pytest.fixture
def exact_cuda(monkeypatch):
    """Gives a test the real GPU, with repeatable kernels."""
    if not CUDA_IS_AVAILABLE:
        pytest.skip("no CUDA device")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    if VISIBLE_GPUS:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", VISIBLE_GPUS)
    with torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False):
        yield


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Runs `facil-lt` in this process, inside an empty folder, and fails on a traceback."""
    monkeypatch.chdir(tmp_path)
    return lambda *arguments: CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


@pytest.fixture(scope="session")
def shared_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real datasets are not in ../shared/data")
    return SHARED_DATA
