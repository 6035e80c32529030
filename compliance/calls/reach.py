"""Everything that an op can get at: also through closures, globals and classes."""

import contextlib
import functools
import gc
import itertools
import sys
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from compliance import private
from compliance.calls import kinds
from compliance.calls.kinds import FUNCTION, TENSOR
from compliance.calls.walk import Node, Walk

MOST_OBJECTS = 200_000
Memoized: Any = type(functools.cache(len))
Home = dict[str, object] | types.ModuleType | type | types.FunctionType  # it has variables
_CODE = (type, types.FunctionType)
# Their code holds none of the caller's state.
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "compliance", "opinfo", "subclasses"}


class Reach(Walk):
    """Also follows what cannot be copied: the names that code uses, classes, objects made in C."""

    def __init__(self, values: Iterable[object]) -> None:
        self.homes: dict[int, Home] = {}  # by id
        self.bindings: dict[tuple[int, str], tuple[Home, object]] = {}  # globals and the like
        self.names: list[tuple[str, ...]] = []  # those that each function uses
        self._opened = 0
        super().__init__(values)

    @classmethod
    def finds_more(cls, value: object, tensors: Iterable[torch.Tensor]) -> bool:
        """Whether it holds any other tensor, apart from what its code can name."""
        known = set(map(id, tensors))
        if not gc.is_tracked(value) or kinds.is_machinery(type(value)):
            return False
        reach = cls([value])
        return any(
            not any(isinstance(step.value, _CODE) for step, _ in reach.way_to(node))
            for node in reach.nodes
            if node.kind is TENSOR and id(node.value) not in known
        )

    def _open(self, node: Node) -> None:
        index, value = self._opened, node.value
        self._opened += 1
        # A lazy module takes its shape from its first call, and must keep it.
        if index >= MOST_OBJECTS or issubclass(type(value), torch.nn.modules.lazy.LazyModuleMixin):
            node.kind = None
            return
        with contextlib.suppress(Exception):  # a proxy may raise at any question
            super()._open(node)
            for place, other in enumerate(self._beyond(node), start=len(node.parts)):
                if type(other) not in kinds.ATOMS:
                    self._link(index, place, other)

    def _module_attributes(self, module: torch.nn.Module) -> dict[str, object]:
        return kinds.attributes(module)

    def _follow(self, index: int, place: int) -> bool:
        self._link(index, place, self.nodes[index].parts[place])
        return True

    def _beyond(self, node: Node) -> Iterator[object]:
        value = node.value
        if node.kind is FUNCTION:
            yield from self._named_in(value, vars(value))
            if is_restored_module(value.__globals__.get("__name__")):
                self.names.append(names := _names_in(value.__code__))
                package = value.__globals__.get("__package__")
                imported = (sys.modules.get(m) for n in names for m in (n, f"{package}.{n}"))
                held = itertools.chain(*map(kinds.contents_of, value.__closure__ or ()))
                yield from self._named_in(value.__globals__, names, [*imported, *held])
        elif isinstance(value, type):
            if is_restored_module(value.__module__):
                # Python 3.14's leads to the class's own dict, which only Python may change.
                own = [name for name in vars(value) if name != "__annotate_func__"]
                yield from (*value.__bases__, *self._named_in(value, own))
        elif isinstance(value, types.BuiltinMethodType) and isinstance(value.__self__, type):
            yield value.__self__  # `Function.apply`, which is C++ in newer torch
        elif node.kind is not None:
            yield type(value)
        elif isinstance(value, torch.nn.Module):
            yield from (*value.parameters(), *value.buffers())
        elif isinstance(value, Memoized):
            yield from (value.__wrapped__, *remembered_by(value))
        elif kinds.is_machinery(type(value)):
            yield from private.functions_behind(value)
        else:
            yield from gc.get_referents(value)

    def _named_in(
        self, home: Home, names: Iterable[str], more: Iterable[object] = ()
    ) -> Iterator[object]:
        """What these names mean there, and in each module that they or `more` lead to."""
        homes = [home, *(item for item in more if isinstance(item, types.ModuleType))]
        seen = set()
        for home in homes:  # it grows on the way
            is_library = isinstance(home, types.ModuleType) and not is_restored_module(
                home.__name__
            )
            if is_library or id(home) in seen:
                continue
            seen.add(id(home))
            namespace = namespace_of(home)
            if isinstance(home, dict | types.ModuleType) or is_restored_module(home.__module__):
                self.homes[id(home)] = home
            for name in filter(namespace.__contains__, list(names)):
                yield (value := namespace[name])
                if issubclass(type(value), types.ModuleType):
                    homes.append(value)
                else:
                    self.bindings[id(home), name] = home, value


def namespace_of(home: Home) -> Mapping[str, Any]:
    return home if isinstance(home, dict) else vars(home)


def bind(home: Home, name: str, values: Mapping[str, object]) -> None:
    """Gives the variable its value among these, or deletes it if it has none."""
    if isinstance(home, dict) and name in values:
        home[name] = values[name]
    elif isinstance(home, dict):
        del home[name]
    elif name in values:
        setattr(home, name, values[name])
    else:
        delattr(home, name)


def remembered_by(memoized: object) -> list[object]:
    """Not its table, which only its own C code may change."""
    tables = [it for it in gc.get_referents(memoized) if it is not vars(memoized)]
    held = (it.values() if type(it) is dict else [it] for it in tables if not callable(it))
    return [*itertools.chain(*held)]


def is_restored_module(module: object) -> bool:
    """Whether what the module of this name holds is put back after a check."""
    return str(module).partition(".")[0] not in _LIBRARIES


@functools.lru_cache(maxsize=8192)
def _names_in(code: types.CodeType) -> tuple[str, ...]:
    """With those of its comprehensions and inner functions, and words that `getattr` may get."""
    names = dict.fromkeys(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            names.update(dict.fromkeys(_names_in(constant)))
        elif isinstance(constant, str) and constant.isidentifier():
            names[constant] = None
    return tuple(names)
