"""What tells one call from another: its options, its numbers and its shapes, but not its values."""

from __future__ import annotations

import enum
import functools
import logging
import operator
import types
import weakref
import zlib
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, Parameter

from compliance.engine.private import MODULE_REGISTRIES
from compliance.engine.structure import ATOMS, attributes
from compliance.watch import private

_NUMBERS = frozenset({int, float, complex})
_CHOICES = frozenset({str, bool, type(None), torch.dtype, torch.device})
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_DEEPEST_OBJECT = 3
_ITEMS_COMPARED = 8  # of a long list of numbers or names


class Key(NamedTuple):
    """Equal for calls that are alike. Smaller keys make better samples."""

    is_trivial: bool  # no tensor has two elements
    size: int  # in bytes
    options: int  # flags, names, dtypes, and which tensors are there and require grad
    numbers: int
    shapes: int


def glance(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
    """A quick stand-in for the key, good within one test. It runs on every call."""
    seen: list[Any] = [callee, *kwargs]
    for value in (*args, *kwargs.values()) if kwargs else args:
        kind = type(value)
        if kind is Tensor:
            seen += value.shape, value.dtype, value.requires_grad, value.is_cpu
        else:
            seen += kind, value if kind in ATOMS else _glance_at(value)
    if isinstance(callee, Module):
        # A new module may get the address of a dead one, but never its reference.
        seen[0] = weakref.ref(callee)
        seen += map(id, callee.__dict__.values())
    return tuple(seen)


private.never_compile(glance)


@private.uncompiled
def _glance_at(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return type(value), value.shape, value.dtype, value.requires_grad
    if type(value) in (list, tuple):
        return glance(None, value, {})
    modules: dict[int, Traits] = {}
    traits = Traits(modules).add([value])
    modules.clear()  # or a cycle would keep them alive
    return *traits.options, *traits.numbers, *traits.shapes


class Traits:
    """A walk through a call that copies nothing, unlike the engine's `Structure`.

    `modules` holds the traits of modules by id, so that nested calls walk each module once.
    """

    __slots__ = ("_module", "_modules", "_visited", "numbers", "options", "shapes", "tensors")

    def __init__(self, modules: dict[int, Traits]) -> None:
        self.tensors: list[Tensor] = []
        self.options: list[Any] = []
        self.numbers: list[Any] = []
        self.shapes: list[Any] = []
        self._visited: set[int] = set()
        self._modules = modules
        self._module: Module | None = None

    def key(self) -> Key:
        counts = [shape.numel() for shape in self.shapes]
        return Key(
            max(counts, default=0) < 2 or 0 in counts,
            sum(map(operator.mul, counts, map(Tensor.element_size, self.tensors))),
            _digest(tuple(self.options)),
            zlib.crc32(repr(self.numbers).encode()),
            hash(tuple(self.shapes)),
        )

    def add(self, values: Iterable[Any], depth: int = 0) -> Traits:
        options = self.options
        for value in values:
            kind = type(value)
            if kind in _NUMBERS:
                options.append(kind)
                self.numbers.append(value)
            elif kind in _CHOICES:
                options.append(value)
            elif kind is Parameter or kind is Tensor:
                self._add_tensor(value)
            elif isinstance(value, Module):
                self._add_module(value)
            elif isinstance(value, tuple):
                self._add_items(value, depth)
            elif id(value) not in self._visited:
                self._visited.add(id(value))
                self._add_object(value, depth)
        return self

    def _add_tensor(self, tensor: Tensor) -> None:
        self.tensors.append(tensor)
        self.options += tensor.dtype, tensor.is_cpu, tensor.requires_grad, tensor.layout
        shape = tensor.shape
        self.numbers.append(len(shape))
        self.shapes.append(shape)

    def _add_module(self, module: Module) -> None:
        if (own := self._modules.get(id(module))) is None:
            own = self._modules[id(module)] = Traits(self._modules)
            own._module = module  # so that no other takes its id
            state = vars(module)
            values = [state[name] for name in state if name not in private.MODULE_INTERNALS]
            for registry in MODULE_REGISTRIES:
                values += state[registry].values()
            own.options.append(type(module).__qualname__)
            own.add(values)
        self.tensors += own.tensors
        self.options += own.options
        self.numbers += own.numbers
        self.shapes += own.shapes

    def _add_items(self, items: Sequence[Any], depth: int) -> None:
        self.numbers.append(len(items))
        self.add(items[:_ITEMS_COMPARED], depth)
        if len(items) > _ITEMS_COMPARED and type(items[-1]) not in ATOMS:
            self.add(items[_ITEMS_COMPARED:], depth)

    def _add_object(self, value: Any, depth: int) -> None:
        if isinstance(value, Tensor):  # a subclass: the call will be left out
            self.tensors.append(value)
        elif isinstance(value, list):
            self._add_items(value, depth)
        elif isinstance(value, dict):
            self._add_items([*value], depth)
            self._add_items([*value.values()], depth)
        elif isinstance(value, functools.partial):
            self.add((value.func, value.args, value.keywords), depth)
        elif isinstance(value, enum.Enum):
            self.options.append(value.name)
        elif isinstance(value, _DEFINITIONS):
            self.options.append(getattr(value, "__qualname__", value.__name__))
        else:
            self.options.append(type(value).__qualname__)
            if depth < _DEEPEST_OBJECT and not isinstance(value, logging.Logger):
                self.add([item for _, item in attributes(value)], depth + 1)


@functools.lru_cache(maxsize=1024)
def _digest(options: tuple[Any, ...]) -> int:
    """The same in every process, which `hash` is not for strings."""
    return zlib.crc32(repr(options).encode(errors="replace"))
