"""Takes tensors and modules apart for pickle. `torch.save` is slower, and refuses some modules."""

from __future__ import annotations

import ctypes
from collections.abc import Container
from typing import Any

import numpy as np
import torch
from torch import Tensor, UntypedStorage
from torch.nn import Module, Parameter

from compliance.calls.builders import bare_module
from compliance.calls.layouts import is_strided
from compliance.private import MODULE_COMPILED_CALL, MODULE_TABLES, set_math_bits
from compliance.watch import private

Reduced = tuple[Any, ...]  # as `__reduce__` returns it

_LARGEST_C_INT = 2**31 - 1  # `string_at` takes its size as one
_HOOKS = frozenset(private.MODULE_HOOKS)


def has_bytes(tensor: Tensor) -> bool:
    """Whether its storage and its facts make it up."""
    return is_strided(tensor) and not tensor.is_meta


def bytes_of(storage: UntypedStorage, device: torch.device | None) -> bytes:
    """A device of None, here and below, is the CPU: a tensor is quicker to tell than a storage."""
    size, address = storage.nbytes(), storage.data_ptr()
    if not address:
        return bytes(size)
    if device is None and size <= _LARGEST_C_INT:
        return ctypes.string_at(address, size)
    flat = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return flat.cpu().numpy().tobytes()


def storage_from(data: bytes, device: torch.device | None) -> UntypedStorage:
    return torch.tensor(np.frombuffer(data, np.uint8), device=device or "cpu").untyped_storage()


def facts_of(tensor: Tensor, laid_out: Tensor) -> tuple[Any, ...]:
    """What `tensor_from` needs beside the storage of `laid_out`, the tensor or a copy of it."""
    return (
        laid_out.storage_offset(),
        (*laid_out.shape,),
        laid_out.stride(),
        laid_out.is_conj(),
        laid_out.is_neg(),
        tensor.dtype,
        type(tensor) is Parameter,
        tensor.requires_grad,
    )


def tensor_from(storage: UntypedStorage, *facts: Any) -> Tensor:
    *place, is_conj, is_neg, dtype, is_parameter, requires_grad = facts
    tensor = torch.empty(0, dtype=dtype, device=storage.device).set_(storage, *place)
    set_math_bits(tensor, is_conj, is_neg)
    return (Parameter(tensor, False) if is_parameter else tensor).requires_grad_(requires_grad)


def reduced_module(module: Module, test_modules: Container[str | None]) -> Reduced:
    """By its attributes, since parametrized modules refuse their pickling hooks.

    It leaves out the hooks that `test_modules` define, as a test's probes are not the op's.
    """
    state = {}
    for name, item in module.__dict__.items():
        if name not in MODULE_TABLES:
            state[name] = item
        elif item:
            state[name] = _without(test_modules, item) if name in _HOOKS else item
    state.pop(MODULE_COMPILED_CALL, None)
    return _module, (type(module),), state, None, None, fill


def _without(test_modules: Container[str | None], hooks: dict[int, Any]) -> dict[int, Any]:
    kept = hooks.copy()
    for key, hook in hooks.items():
        if getattr(hook, "__module__", None) in test_modules:
            del kept[key]
    return kept


def _module(kind: type) -> Any:
    return bare_module(kind, {name: table() for name, table in MODULE_TABLES.items()})


def fill(value: object, state: dict[str, Any]) -> None:
    vars(value).update(state)
