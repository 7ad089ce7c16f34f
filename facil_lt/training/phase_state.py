"""All that a phase changes as it trains, and how it is saved."""

import json
import random
from typing import Any

import numpy as np
import torch

from facil_lt.training.fingerprint import Fingerprint
from facil_lt.training.step import Step


def seed_generators(seed: int) -> None:
    """NumPy's and Python's too, since a plug-in's mixup often draws from them."""
    torch.manual_seed(seed)
    np.random.seed(seed % 2**32)
    random.seed(seed)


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
            "numpy_random": json.dumps(np.random.get_state(legacy=False), default=np.ndarray.tolist),
            "python_random": random.getstate(),
            "device_random": None if device.type == "cpu" else torch.get_device_module(device).get_rng_state(device),
        }

    @torch.no_grad()
    def restore(self, saved: dict[str, Any]) -> None:
        for tensor, value in zip(self._found.tensors, saved["tensors"], strict=True):
            tensor.copy_(value)
        optimisers = self._found.torch_optimisers
        originals = [optimiser.param_groups for optimiser in optimisers]
        for optimiser, state, groups in zip(optimisers, saved["optimisers"], originals, strict=True):
            optimiser.load_state_dict(state)
            # Loading makes new groups, but a wrapper sets the rate through those that it shares.
            for group, loaded in zip(groups, optimiser.param_groups, strict=True):
                group.update(loaded)
            optimiser.param_groups = groups
        torch.set_rng_state(saved["random"])
        np.random.set_state(json.loads(saved["numpy_random"]))
        random.setstate(saved["python_random"])
        if saved["device_random"] is not None:
            torch.get_device_module(self._device).set_rng_state(saved["device_random"], self._device)
