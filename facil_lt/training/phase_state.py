"""All that a phase changes as it trains, and how it is saved."""

from typing import Any

import torch

from facil_lt.training.fingerprint import Fingerprint
from facil_lt.training.step import Step


class PhaseState:
    """The tensors and PyTorch optimisers that a step can reach as it begins, and the random generators."""

    def __init__(self, step: Step, other_inputs: object, device: torch.device) -> None:
        self._step, self._device = step, device
        self._found = Fingerprint((step, other_inputs))
        self.key, self._outline = self._found.key, Fingerprint(step, with_values=False).key

    def is_whole(self) -> bool:
        """False once training has made a tensor or changed a plain value, which `restore` could not bring back."""
        return Fingerprint(self._step, with_values=False).key == self._outline

    def saved(self) -> dict[str, Any]:
        device = self._device
        return {
            "tensors": [tensor.detach() for tensor in self._found.tensors],
            "optimisers": [optimiser.state_dict() for optimiser in self._found.torch_optimisers],
            "random": torch.get_rng_state(),
            "device_random": None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device),
        }

    @torch.no_grad()
    def restore(self, saved: dict[str, Any]) -> None:
        for tensor, value in zip(self._found.tensors, saved["tensors"], strict=True):
            tensor.copy_(value)
        for optimiser, state in zip(self._found.torch_optimisers, saved["optimisers"], strict=True):
            optimiser.load_state_dict(state)
        torch.set_rng_state(saved["random"])
        if saved["device_random"] is not None:
            torch.get_device_module(self._device).set_rng_state(saved["device_random"], self._device)
