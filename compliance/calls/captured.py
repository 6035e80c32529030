"""Protects the tensors and modules that an op reaches through its closure or its globals.

They are constants, so they are never wrapped, and the op gets the caller's own. But a check calls
the op many times, and each call of `lambda x: norm(x)` moves `norm`'s statistics.
"""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

import torch

from compliance import private
from compliance.calls import signatures
from compliance.calls.structure import Structure, contents_of


@contextlib.contextmanager
def restoring_captured(function: Any) -> Iterator[None]:
    captured = [value for value in _captured_by(function) if _holds_state(value)]
    structure = Structure()
    structure.add(captured, "captured")
    tensors = [t for t in structure.tensors if _is_restorable(t)]
    values = [tensor.detach().clone() for tensor in tensors]
    modules = [
        m for value in captured if isinstance(value, torch.nn.Module) for m in value.modules()
    ]
    tables = [vars(module) for module in modules]
    tables += [t[name] for t in tables for name in private.MODULE_REGISTRIES if name in t]
    contents = [dict(table) for table in tables]
    generators = [(v, v.get_state()) for v in captured if isinstance(v, torch.Generator)]
    try:
        yield
    finally:
        for table, content in zip(tables, contents, strict=True):
            table.clear()
            table.update(content)
        for tensor, value in zip(tensors, values, strict=True):
            if tensor.shape == value.shape and not torch.equal(tensor, value):
                tensor.data.copy_(value)
        for generator, state in generators:
            generator.set_state(state)


def _captured_by(function: Any) -> Iterator[Any]:
    body = inspect.unwrap(signatures.body_of(function))
    if inspect.isfunction(body):
        yield from map(contents_of, body.__closure__ or ())
        yield from (body.__globals__.get(name) for name in body.__code__.co_names)


def _holds_state(value: Any) -> bool:
    if isinstance(value, torch.nn.Module):
        # A lazy module takes its shape from its first call, and must keep it.
        lazy = any(map(torch.nn.parameter.is_lazy, value.parameters()))
        return not lazy and not isinstance(value, torch.jit.ScriptModule)
    return isinstance(value, torch.Tensor | torch.Generator)


def _is_restorable(tensor: torch.Tensor) -> bool:
    is_special = tensor.is_meta or tensor.is_nested or tensor.is_inference()
    return tensor.layout is torch.strided and not is_special
