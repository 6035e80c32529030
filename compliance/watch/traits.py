"""What tells one call from another: its options, its numbers and its shapes, but not its values."""

from __future__ import annotations

import enum
import functools
import hashlib
import types
import weakref
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from compliance.engine.private import MODULE_REGISTRIES
from compliance.engine.structure import ATOMS, attributes
from compliance.watch import private

_NUMBERS = frozenset({int, float, complex})
_CHOICES = (str, bool, type(None), torch.dtype, torch.device, enum.Enum)
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_DEEPEST_OBJECT = 3
_ITEMS_COMPARED = 8  # of a long list of numbers or names


class Key(NamedTuple):
    """Equal for calls that are alike. Smaller keys make better samples."""

    is_trivial: bool  # no tensor has two elements
    size: int  # in bytes
    options: bytes  # flags, names, dtypes, and which tensors are there and require grad
    numbers: bytes
    shapes: bytes


def glance(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """A quick stand-in for the key, good within one test. It runs on every call."""
    seen: list[Any] = [*kwargs]
    for value in (*args, *kwargs.values()) if kwargs else args:
        kind = type(value)
        if kind is Tensor:
            seen += value.shape, value.dtype, value.requires_grad, value.is_cpu
        else:
            seen.append((kind, value) if kind in ATOMS else _glance_at(value))
    if isinstance(callee, torch.nn.Module):
        # A new module may get the address of a dead one, but never its reference.
        return weakref.ref(callee), *seen, *map(id, vars(callee).values())
    return callee, *seen


def _glance_at(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return type(value), value.shape, value.dtype, value.requires_grad
    if type(value) in (list, tuple):
        return glance(None, value, {})
    traits = Traits(value)
    return *traits.options, *traits.numbers, *traits.shapes


class Traits:
    """A walk through a call that copies nothing, unlike the engine's `Structure`."""

    def __init__(self, value: Any) -> None:
        self.tensors: list[Tensor] = []
        self.options: list[Any] = []
        self.numbers: list[Any] = []
        self.shapes: list[Any] = []
        self._visited: set[int] = set()
        self._add(value, 0)

    def key(self) -> Key:
        counts = [tensor.numel() for tensor in self.tensors]
        size = sum(n * t.element_size() for n, t in zip(counts, self.tensors, strict=True))
        digests = map(_digest, (self.options, self.numbers, self.shapes))
        return Key(max(counts, default=0) < 2 or 0 in counts, size, *digests)

    def _add(self, value: Any, depth: int) -> None:
        kind = type(value)
        if kind in _NUMBERS:
            self.options.append(kind)
            self.numbers.append(value)
        elif isinstance(value, _CHOICES):
            self.options.append(value)
        elif isinstance(value, _DEFINITIONS):
            self.options.append(getattr(value, "__qualname__", value.__name__))
        elif isinstance(value, tuple):
            self._add_items(value, depth)
        elif id(value) in self._visited:
            self.options.append("again")
        else:
            self._visited.add(id(value))
            self._add_object(value, depth)

    def _add_object(self, value: Any, depth: int) -> None:
        if isinstance(value, Tensor):
            self._add_tensor(value)
        elif isinstance(value, list):
            self._add_items(value, depth)
        elif isinstance(value, dict):
            self._add_named(value, depth)
        elif isinstance(value, functools.partial):
            self._add((value.func, value.args, value.keywords), depth)
        elif isinstance(value, torch.nn.Module):
            self.options.append(type(value).__qualname__)
            state = vars(value)
            self._add_named(
                {k: state[k] for k in state if k not in private.MODULE_INTERNALS}, depth
            )
            for registry in MODULE_REGISTRIES:
                self._add_named(state[registry], depth)
        else:
            self.options.append(type(value).__qualname__)
            if depth < _DEEPEST_OBJECT and not type(value).__module__.startswith("logging"):
                self._add_named(dict(attributes(value)), depth + 1)

    def _add_items(self, items: Any, depth: int) -> None:
        self.numbers.append(len(items))
        for index, item in enumerate(items):
            if index < _ITEMS_COMPARED or type(item) not in ATOMS:
                self._add(item, depth)

    def _add_named(self, items: Mapping[Any, Any], depth: int) -> None:
        for name, item in items.items():
            self.options.append(name if type(name) is str else type(name))
            self._add(item, depth)

    def _add_tensor(self, tensor: Tensor) -> None:
        self.tensors.append(tensor)
        self.options += tensor.dtype, tensor.device.type, tensor.requires_grad, tensor.layout
        self.options.append(type(tensor))
        if not (tensor.is_nested or torch.nn.parameter.is_lazy(tensor)):
            self.numbers.append(tensor.ndim)
            self.shapes.append(tensor.shape)


def _digest(parts: list[Any]) -> bytes:
    """The same in every process, which `hash` is not."""
    return hashlib.blake2b(repr(parts).encode(errors="replace"), digest_size=8).digest()
