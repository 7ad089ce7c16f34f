"""The errors here are worded as CUDA, cuBLAS, cuDNN and PyTorch word them."""

import sys
import warnings
from unittest import mock

import pytest
import torch
from second_device import second_device
from sweep_support import QUICK_FLAGS

from facil_lt.core.devices import GpuUnusable, choose_device, find_device, tune_process
from facil_lt.core.errors import GpuFull, explaining_full_gpu

NO_KERNEL = "CUDA error: no kernel image is available for execution on the device\nFor debugging consider..."


def failing(target, message):
    return mock.patch(target, side_effect=RuntimeError(message))


@pytest.mark.parametrize(("capability", "build"), [((6, 1), "12.6"), ((7, 0), "12.6"), ((12, 0), "13.2")])
def test_a_gpu_without_kernels_is_refused_with_a_wheel_that_has_them(cli, capability, build):
    with second_device(), failing("torch.ones", NO_KERNEL):
        torch.cuda.get_device_capability.return_value = capability
        result = cli("train", *QUICK_FLAGS, "--device", "cuda")
    assert result.exit_code == 1
    assert "no kernels for the stand-in" in result.stderr
    assert f"wheel for CUDA {build} (cu{build.replace('.', '')})" in result.stderr
    if builds := getattr(torch.cuda, "PYTORCH_RELEASES_CODE_CC", None):
        assert 10 * capability[0] in builds[build]["x86_64"]


@pytest.mark.parametrize(
    ("target", "message", "explained"),
    [
        ("torch.ones", "CUDA error: CUDA-capable device(s) is/are busy or unavailable", "exclusive mode"),
        ("torch.cuda.get_device_capability", "The NVIDIA driver on your system is too old", "driver .* too old"),
    ],
)
def test_a_gpu_that_does_not_start_is_explained(target, message, explained):
    with second_device(), failing(target, message), pytest.raises(GpuUnusable, match=explained):
        choose_device("cuda")


@pytest.mark.skipif(sys.platform == "win32", reason="uses a shell script")
@pytest.mark.parametrize(("cuda", "cause"), [(None, "built without CUDA"), ("13.0", "older than CUDA 13.0")])
def test_a_gpu_that_pytorch_cannot_see_is_named(tmp_path, monkeypatch, cuda, cause):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 'GPU 0: Tesla T4 (UUID: GPU-0)'\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr("torch.version.cuda", cuda)
    monkeypatch.setattr("torch.cuda.device_count", lambda: 0)
    with warnings.catch_warnings(action="error"):
        assert choose_device("auto").type == "cpu", "a GPU that the user has hidden is no problem"
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    with pytest.warns(UserWarning, match="Using the CPU.*Tesla T4"):
        assert choose_device("auto").type == "cpu"
    with pytest.raises(GpuUnusable, match=cause):
        choose_device("cuda")


def test_finding_a_device_runs_nothing_on_it():
    with second_device(), failing("torch.ones", NO_KERNEL):
        assert find_device("cuda") == torch.device("cuda", 0)


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
        "MPS backend out of memory (MPS allocated: 9.02 GB)",
    ],
)
def test_every_library_s_lack_of_memory_is_recognised(message):
    with pytest.raises(GpuFull), explaining_full_gpu():
        raise RuntimeError(message)
    with pytest.raises(RuntimeError, match="illegal"), explaining_full_gpu():
        raise RuntimeError("CUDA error: an illegal memory access was encountered")


def test_train_explains_a_full_gpu(cli):
    with mock.patch("facil_lt.training.step.Step.__call__", side_effect=torch.OutOfMemoryError("CUDA out of memory.")):
        result = cli("train", *QUICK_FLAGS)
    assert result.exit_code == 1
    assert "ran out of memory" in result.stderr and "--batch-size" in result.stderr


@pytest.mark.parametrize("deterministic", [False, True])
def test_float32_is_not_tf32_and_cudnn_tunes_itself_unless_told_to_repeat(deterministic):
    cudnn = torch.backends.cudnn
    with second_device():
        cudnn.deterministic = deterministic
        assert cudnn.allow_tf32
        tune_process(choose_device("cuda"), None)
        assert not (cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32)
        assert cudnn.benchmark != deterministic
