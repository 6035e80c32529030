"""What tells one call from another: its options, its numbers and its shapes, but not its values."""

from __future__ import annotations

import collections
import enum
import functools
import logging
import operator
import types
import zlib
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch.nn import Module, Parameter

from compliance.calls.structure import ATOMS, attributes
from compliance.watch import private

LAZY = "that initialise a lazy module"

_NUMBERS = frozenset({int, float, complex})
_CHOICES = frozenset({str, bool, type(None), torch.dtype, torch.device})
_CONTAINERS = frozenset({list, tuple, dict, set, collections.OrderedDict})
_EMPTY = (len, 0)
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_DEEPEST_OBJECT = 3
_ITEMS_COMPARED = 8  # of a long list of numbers or names
_CACHED = 512  # more would soon cost the tests a full garbage collection
_tensor_facts = operator.attrgetter("shape", "device", "dtype", "layout", "requires_grad")


@dataclass(eq=False, slots=True)  # the caches below make each once, and an id is quick to hash
class Traits:
    """Of a tensor, a module or a whole call. The digests are the same in every process."""

    options: int = 0  # flags, names, dtypes, and which tensors are there and require grad
    numbers: int = 0
    shapes: int = 0
    size: int = 0  # in bytes
    most_elements: int = 0
    has_empty_tensor: bool = False
    kinds: tuple[tuple[str, torch.dtype], ...] = ()  # each device and dtype, as they occur
    obstacle: str | None = None  # why a call cannot be checked, to follow the word "calls"


# By id, which the entry keeps from being reused. The last item has the ids of its own values.
Modules = dict[int, tuple[Module, Traits, tuple[int, ...]]]


class Walk:
    """A walk through a call that copies nothing, unlike the engine's `Structure`.

    It leaves a mark for each value: a choice as it is, a number as a pair, and a tensor or a
    module as its traits. Tests build the same modules over and over, so marks are summed up once.
    `modules` lets nested calls walk each module once.
    """

    __slots__ = ("_modules", "_visited")

    def __init__(self, modules: Modules) -> None:
        self._modules = modules
        self._visited: set[int] = set()

    def traits_of(self, values: Iterable[Any]) -> Traits:
        return _summed_up(self.marks_of(values))

    def marks_of(self, values: Iterable[Any], depth: int = 0) -> tuple[Hashable, ...]:
        marks: list[Any] = []
        for value in values:
            kind = type(value)
            if kind in _CHOICES:
                marks.append(value)
            elif kind is Parameter or kind is Tensor:
                marks.append(_of_tensor(*_tensor_facts(value)))
            elif kind in _NUMBERS:
                marks.append((kind, value))
            elif kind in _CONTAINERS and not value:
                marks.append(_EMPTY)
            elif isinstance(value, Module):
                marks.append(self._of_module(value))
            elif isinstance(value, tuple):
                marks += self._of_items(value, depth)
            elif id(value) not in self._visited:
                self._visited.add(id(value))
                marks += self._of_object(value, depth)
        return tuple(marks)

    def _of_module(self, module: Module) -> Traits:
        key = id(module)
        if key not in self._modules:
            own = private.own_values(module)
            self._modules[key] = module, _NOTHING, ()  # for a child that holds its parent
            try:
                marks = self.marks_of(own + private.members(module))
            except Exception:
                del self._modules[key]
                raise
            traits = _summed_up((type(module).__qualname__, *marks))
            self._modules[key] = module, traits, (*map(id, own),)
        return self._modules[key][1]

    def _of_items(self, items: Sequence[Any], depth: int) -> tuple[Hashable, ...]:
        is_long_and_plain = len(items) > _ITEMS_COMPARED and type(items[-1]) in ATOMS
        compared = items[:_ITEMS_COMPARED] if is_long_and_plain else items
        return (len, len(items)), *self.marks_of(compared, depth)

    def _of_object(self, value: Any, depth: int) -> tuple[Hashable, ...]:
        if isinstance(value, Tensor):
            subclass = f"on a tensor subclass ({type(value).__name__})"
            return (_blocked(LAZY if torch.nn.parameter.is_lazy(value) else subclass),)
        if isinstance(value, Proxy):  # copying one would add to its graph
            return (_blocked("under torch.fx"),)
        if isinstance(value, list):
            return self._of_items(value, depth)
        if isinstance(value, dict):
            return self._of_items([*value], depth) + self._of_items([*value.values()], depth)
        if isinstance(value, functools.partial):
            return self.marks_of((value.func, value.args, value.keywords), depth)
        if isinstance(value, enum.Enum):
            return (value.name,)
        if isinstance(value, _DEFINITIONS):
            return (getattr(value, "__qualname__", value.__name__),)
        is_opaque = depth >= _DEEPEST_OBJECT or isinstance(value, logging.Logger)
        inner = [] if is_opaque else [item for _, item in attributes(value)]
        return type(value).__qualname__, *self.marks_of(inner, depth + 1)


_NOTHING = Traits()


@functools.cache
def _blocked(obstacle: str) -> Traits:
    return Traits(obstacle=obstacle)


@functools.cache
def _type_of(device: torch.device) -> str:
    """torch is slow to tell, as it goes through a C++ stream."""
    return device.type


@functools.lru_cache(maxsize=_CACHED)
def _of_tensor(shape: torch.Size, device: torch.device, dtype: torch.dtype, *more: Any) -> Traits:
    count, place = shape.numel(), _type_of(device)
    return Traits(
        _digest(device, dtype, *more),
        len(shape),
        hash(shape),
        count * dtype.itemsize,
        count,
        not count,
        ((place, dtype),),
        "on meta tensors" if place == "meta" else None,
    )


@functools.lru_cache(maxsize=_CACHED)
def _summed_up(marks: tuple[Any, ...]) -> Traits:
    options, numbers, shapes = [], [], []
    size = most_elements = 0
    has_empty_tensor, obstacle = False, None
    kinds: tuple[tuple[str, torch.dtype], ...] = ()
    for mark in marks:
        if type(mark) is tuple:
            options.append(mark[0])
            numbers.append(mark[1])
            continue
        if type(mark) is not Traits:
            options.append(mark)
            continue
        options.append(mark.options)
        numbers.append(mark.numbers)
        shapes.append(mark.shapes)
        size += mark.size
        if mark.most_elements > most_elements:
            most_elements = mark.most_elements
        has_empty_tensor |= mark.has_empty_tensor
        obstacle = obstacle or mark.obstacle
        if mark.kinds != kinds:
            kinds = tuple(dict.fromkeys(kinds + mark.kinds)) if kinds else mark.kinds
    digests = _digest(*options), _digest(*numbers), hash(tuple(shapes))
    return Traits(*digests, size, most_elements, has_empty_tensor, kinds, obstacle)


@functools.lru_cache(maxsize=_CACHED, typed=True)
def _digest(*values: Any) -> int:
    """`hash` differs between processes for strings, and is the same for -1 and -2."""
    return zlib.crc32(repr(values).encode(errors="replace"))
