"""Pickles a frozen call with all that was set aside: classes, functions and what they hold."""

from __future__ import annotations

import functools
import io
import marshal
from collections import OrderedDict
from collections.abc import Callable, Container
from types import CodeType, FunctionType
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import torch
from torch import Tensor
from torch.nn import Module, Parameter

from compliance.watch import private, reducing
from compliance.watch.reducing import Reduced

_AS_USUAL = frozenset({OrderedDict, torch.dtype, torch.device, torch.Size})


def pickler(test_modules: Container[str | None]) -> Callable[[Any], bytes]:
    importable: dict[int, Any] = {}  # by id; cloudpickle is slow to tell

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def reducer_override(self, value: Any) -> Any:
            if id(value) in importable or type(value) in _AS_USUAL:
                return NotImplemented
            if type(value) in (Tensor, Parameter) and reducing.has_bytes(value):
                return _reduced_tensor(value)
            if type(value) is torch.UntypedStorage:
                return _reduced_storage(value)
            if isinstance(value, Module) and not isinstance(value, torch.jit.ScriptModule):
                return reducing.reduced_module(value, test_modules)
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


def _reduced_tensor(tensor: Tensor) -> Reduced:
    """Tensors with one storage still share it, as they give pickle the same object."""
    facts = tensor.untyped_storage(), *reducing.facts_of(tensor, tensor)
    return reducing.tensor_from, facts, vars(tensor) or None, None, None, reducing.fill


def _reduced_storage(storage: torch.UntypedStorage) -> Reduced:
    device = None if storage.device.type == "cpu" else storage.device
    return reducing.storage_from, (reducing.bytes_of(storage, device), device)


def _operator(name: str, is_overload: bool) -> Any:
    path = name.replace("::", ".").split(".")
    try:
        return functools.reduce(getattr, [*path, "default"][: 2 + is_overload], torch.ops)
    except AttributeError:
        raise LookupError(f"importing the package does not define {name}") from None
