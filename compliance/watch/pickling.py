"""Pickles a recorded call. `torch.save` is slower, and refuses some modules."""

from __future__ import annotations

import ctypes
import functools
import io
import marshal
from collections import OrderedDict
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import torch
from torch import Tensor
from torch.nn import Module, Parameter

from compliance.engine import layouts
from compliance.engine.builders import bare_module
from compliance.engine.private import MODULE_COMPILED_CALL, MODULE_TABLES, set_math_bits
from compliance.watch import private

_AS_USUAL = frozenset({OrderedDict, torch.dtype, torch.device, torch.Size})
_LARGEST_C_INT = 2**31 - 1  # `string_at` takes its size as one


def pickler(test_modules: set[str]) -> Callable[[Any], bytes]:
    """It leaves out the hooks that `test_modules` define, as a test's probes are not the op's."""
    importable: dict[int, Any] = {}  # by id; cloudpickle is slow to tell

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if id(value) in importable or type(value) in _AS_USUAL:
                return NotImplemented
            if type(value) in (Tensor, Parameter) and layouts.is_ordinary(value.data):
                return _reduced_tensor(value)
            if type(value) is torch.UntypedStorage:
                return _reduced_storage(value)
            if isinstance(value, Module) and not isinstance(value, torch.jit.ScriptModule):
                return _reduced_module(value, test_modules)
            if isinstance(value, CodeType):  # cloudpickle drops the file, which findings point at
                return marshal.loads, (marshal.dumps(value),)
            if name := private.operator_name(value):
                return _operator, (name, not isinstance(value, private.OPERATOR_TYPES[1]))
            reduced = super().reducer_override(value)
            if reduced is NotImplemented and isinstance(value, (type, FunctionType)):
                importable[id(value)] = value
            return reduced

    def pickled(value: Any) -> bytes:
        data = io.BytesIO()
        Pickler(data).dump(value)
        return data.getvalue()

    return pickled


def _reduced_tensor(tensor: Tensor) -> tuple[Any, ...]:
    """Tensors with one storage still share it, as they give pickle the same object."""
    place = tensor.untyped_storage(), tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
    bits = tensor.is_conj(), tensor.is_neg()
    facts = place, bits, tensor.dtype, type(tensor) is Parameter, tensor.requires_grad
    return _tensor, facts, vars(tensor) or None, None, None, _fill


def _tensor(
    place: tuple[Any, ...],
    bits: tuple[bool, bool],
    dtype: torch.dtype,
    is_parameter: bool,
    requires_grad: bool,
) -> Tensor:
    tensor = torch.empty(0, dtype=dtype, device=place[0].device).set_(*place)
    set_math_bits(tensor, *bits)
    return (Parameter(tensor, False) if is_parameter else tensor).requires_grad_(requires_grad)


def _reduced_storage(storage: torch.UntypedStorage) -> tuple[Any, ...]:
    device, size = storage.device, storage.nbytes()
    if device.type == "meta":
        return functools.partial(torch.UntypedStorage, device="meta"), (size,)
    if device.type == "cpu" and size <= _LARGEST_C_INT:
        return _storage, (ctypes.string_at(storage.data_ptr(), size), "cpu")
    flat = torch.empty(0, dtype=torch.uint8, device=device).set_(storage)
    return _storage, (flat.cpu().numpy().tobytes(), str(device))


def _storage(data: bytes, device: str) -> torch.UntypedStorage:
    flat = torch.tensor(np.frombuffer(data, np.uint8), device=device)
    return flat.untyped_storage()


def _reduced_module(module: Module, test_modules: set[str]) -> tuple[Any, ...]:
    """By its attributes, since parametrized modules refuse their pickling hooks."""
    state = dict(vars(module))
    state.pop(MODULE_COMPILED_CALL, None)  # a module that was not copied may still have it
    for table in filter(state.get, private.MODULE_HOOKS):
        hooks = state[table] = state[table].copy()
        for key, hook in list(hooks.items()):
            if getattr(hook, "__module__", None) in test_modules:
                del hooks[key]
    return _module, (type(module),), state, None, None, _fill


def _module(kind: type) -> Any:
    return bare_module(kind, {name: table() for name, table in MODULE_TABLES.items()})


def _fill(value: object, state: dict[str, Any]) -> None:
    vars(value).update(state)


def _operator(name: str, is_overload: bool) -> Any:
    path = name.replace("::", ".").split(".")
    try:
        return functools.reduce(getattr, [*path, "default"][: 2 + is_overload], torch.ops)
    except AttributeError:
        raise LookupError(f"importing the package does not define {name}") from None
