"""One walk over everything that a phase can reach gives both its cache key and the tensors that hold its state."""

import argparse
import functools
import hashlib
import pickle
import random
import sys
import types
from collections import deque
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from facil_lt.core.code import LOOKS, STAMP, module_digest

_DATA = (int, float, str, bytes, list, tuple, dict, set, np.ndarray, np.generic, Tensor, torch.nn.Module)
_NAMESPACES = (types.SimpleNamespace, argparse.Namespace)


def _is_plug_ins(value: object) -> bool:
    module = value if isinstance(value, types.ModuleType) else sys.modules.get(getattr(value, "__module__", ""))
    return STAMP in getattr(module, "__dict__", {})


def _variables(owner: Any) -> dict[str, object]:
    """A plug-in's globals or class attributes. Its code does not settle them: a run may set them, or read a file."""
    found = vars(owner).items() if _is_plug_ins(owner) else ()
    named = ((name, value) for name, value in found if not name.startswith("__") and name not in LOOKS)
    return {name: value for name, value in named if isinstance(value, _DATA + _NAMESPACES) or _is_plug_ins(value)}


def _code_of(definition: Any) -> object:
    module = sys.modules.get(definition.__module__)
    return definition.__qualname__, module_digest(module), module, _variables(definition)


def _instructions(code: types.CodeType) -> object:
    """Tells apart the lambdas of one scope, wherever in the file they stand."""
    constants = [_instructions(each) if isinstance(each, types.CodeType) else each for each in code.co_consts]
    return code.co_code, code.co_names, constants


def _bytes_of(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8).numpy()


class Fingerprint:
    """An object can stand for itself with a `__fingerprint__` method, as a dataset does with its digest.

    Without values, the key says only which tensors there are, and what all else holds.
    """

    def __init__(self, root: object, with_values: bool = True) -> None:
        self.tensors: list[Tensor] = []
        self.torch_optimisers: list[torch.optim.Optimizer] = []
        """They make their state lazily, so it is saved through their own `state_dict`."""
        self._with_values, self._digest = with_values, hashlib.sha256()
        # Holding each visited object keeps its id from being reused.
        self._seen: dict[int, tuple[int, object]] = {}
        self._visit(root)
        self.key = self._digest.hexdigest()[:24]

    def _add(self, value: object) -> None:
        self._digest.update(repr(value).encode() + b"\0")

    def _visit(self, value: Any) -> None:
        if value is None or isinstance(value, int | float | str | bytes):
            self._add(value)
        elif isinstance(value, list | tuple | deque):
            self._add(len(value))
            for item in value:
                self._visit(item)
        elif isinstance(value, Mapping):
            self._visit(list(value.items()))
        elif isinstance(value, set | frozenset):
            self._visit(sorted(value, key=repr))
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            self._visit(value.tolist())
        elif isinstance(value, np.ndarray):
            self._add((value.dtype.str, value.shape))
            self._digest.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        elif id(value) in self._seen:
            self._add(("again", self._seen[id(value)][0]))
        else:
            self._seen[id(value)] = (len(self._seen), value)
            self._visit(self._contents(value))

    def _contents(self, value: Any) -> object:
        if isinstance(value, Tensor):
            self.tensors.append(value)
            held = (str(value.dtype), tuple(value.shape), _bytes_of(value)) if self._with_values else id(value)
            attached = (vars(value), value._backward_hooks, value._post_accumulate_grad_hooks)
            # The key of plain tensors must never change: saved models hold their backbone's.
            return (held, [list((each or {}).values()) for each in attached]) if any(attached) else held
        if isinstance(value, torch.optim.Optimizer):
            self.torch_optimisers.append(value)
            weights = [group["params"] for group in value.param_groups]
            # A wrapper such as SAM keeps another optimiser, which its own `state_dict` leaves out.
            others = {name: v for name, v in vars(value).items() if name not in ("state", "param_groups", "defaults")}
            return type(value), weights, others, Fingerprint(value.state_dict()).key if self._with_values else None
        if isinstance(value, type):
            return [_code_of(ancestor) for ancestor in value.__mro__]
        if isinstance(value, types.ModuleType):
            return _variables(value) if _is_plug_ins(value) else value.__name__
        if isinstance(value, types.MethodType):
            return value.__func__, value.__self__
        if isinstance(value, types.FunctionType):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            body = _instructions(value.__code__) if value.__name__ == "<lambda>" else None
            return _code_of(value), body, value.__defaults__, value.__kwdefaults__, cells
        if isinstance(value, np.random.Generator | np.random.RandomState | random.Random | torch.Generator):
            return pickle.dumps(value)
        if isinstance(value, functools.partial):
            return value.func, value.args, value.keywords
        if hasattr(value, "__fingerprint__"):
            return type(value), value.__fingerprint__()
        # A repr with an address in it only costs a cache miss.
        return type(value), vars(value) if hasattr(value, "__dict__") else repr(value)
