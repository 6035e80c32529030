"""Finds the tensors inside a value, and rebuilds the value around other tensors."""

from __future__ import annotations

import collections
import copy
import dataclasses
import enum
import functools
import logging
import operator
import random
import types
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch

from compliance import private
from compliance.calls.builders import (
    NEW_TABLES,
    Builder,
    bare_module,
    closure,
    empty,
    filler,
    set_in_dict,
)

ATOMS = frozenset({int, float, bool, complex, str, type(None), torch.dtype, torch.Size})
_STATEFUL = (np.ndarray, np.random.Generator, np.random.RandomState, random.Random, set)
_OPAQUE = (type, types.ModuleType, types.FunctionType, enum.Enum, logging.Logger)
# Unknown objects can lead anywhere in the heap, so the search through them is kept shallow.
_DEEPEST_UNKNOWN_OBJECT = 3
# Their own `copy` is several times as fast as `copy.copy`.
_PLAIN_CONTAINERS = (list, dict, collections.OrderedDict)


class Structure:
    """The tensors in lists, tuples, dicts, dataclasses, modules and other objects.

    A tensor that occurs twice is one tensor, so tied weights stay tied.
    """

    def __init__(self) -> None:
        self.tensors: list[torch.Tensor] = []
        self.paths: list[tuple[Any, str]] = []  # a root, and the way from it: `[0].weight`
        self.has_script_module = False  # its tensors live in C++, out of reach
        self._builders: dict[int, Builder | None] = {}
        self._seen: list[Any] = []  # keeps ids from being reused
        self._tensor_visits = 0
        self._unknown_depth = 0
        self._module_depth = 0

    def add(self, value: Any, root: Any, path: str = "") -> Builder | None:
        """Takes in `value`'s tensors. None means that the value itself serves for every run."""
        if type(value) in ATOMS:
            return None
        if id(value) in self._builders:
            self._tensor_visits += self._builders[id(value)] is not None
        else:
            self._seen.append(value)
            key = id(value)
            self._builders[key] = lambda tensors, made: made.get(key, value)  # for cycles
            self._builders[key] = self._builder_for(value, root, path)
        return self._builders[id(value)]

    def add_whole(self, value: Any, root: Any, path: str = "") -> Builder:
        """As `add`, with a builder for a value that serves as it is too."""
        return self.add(value, root, path) or (lambda tensors, made: value)

    def _builder_for(self, value: Any, root: Any, path: str) -> Builder | None:
        if isinstance(value, torch.Tensor):
            index = len(self.tensors)
            self.tensors.append(value)
            self.paths.append((root, path))
            self._tensor_visits += 1
            return lambda tensors, made: tensors[index]
        if isinstance(value, (tuple, list, dict)) and not isinstance(value, torch.nn.Module):
            take_in = self._tuple if isinstance(value, tuple) else self._container
            return take_in(value, root, path)
        # Compiled code is tied to the original module, and would run eagerly anyway.
        if (original := private.before_compiling(value)) is not value:
            return self.add(original, root, path)
        if isinstance(value, torch.nn.Module):
            self._module_depth += 1
            builder = self._module(value, root, path)
            self._module_depth -= 1
            return builder
        if isinstance(value, torch.Generator):
            return filler(value, torch.Generator.clone_state, setattr, {})
        if isinstance(value, _STATEFUL):
            return filler(value, set.copy if type(value) is set else copy.deepcopy, setattr, {})
        if isinstance(value, types.MethodType):
            owner = self.add(value.__self__, root, path)
            return owner and (lambda *given: types.MethodType(value.__func__, owner(*given)))
        if isinstance(value, functools.partial):
            return self._partial(value, root, path)
        if isinstance(value, types.FunctionType) and self._module_depth:
            return self._closure(value, root, path)
        if isinstance(value, _OPAQUE) or type(value).__module__.startswith("torch._"):
            return None
        return self._object(value, root, path)

    def _container(self, value: Any, root: Any, path: str) -> Builder:
        is_plain = type(value) in _PLAIN_CONTAINERS and not getattr(value, "__dict__", None)
        if is_plain and not value:
            return empty(value)
        items = value.items() if isinstance(value, dict) else enumerate(value)
        parts = {key: self.add(item, root, f"{path}[{key!r}]") for key, item in items}
        return filler(value, type(value).copy if is_plain else copy.copy, operator.setitem, parts)

    def _tuple(self, value: Any, root: Any, path: str) -> Builder | None:
        names = getattr(value, "_fields", None)
        parts = [
            self.add(item, root, f"{path}.{names[i]}" if names else f"{path}[{i}]")
            for i, item in enumerate(value)
        ]
        if not any(parts):
            return None
        make = getattr(value, "_make", type(value))
        pairs = list(zip(parts, value, strict=True))
        return lambda *given: make([part(*given) if part else item for part, item in pairs])

    def _partial(self, value: Any, root: Any, path: str) -> Builder:
        function = self.add_whole(value.func, root, path)
        args = self.add_whole(value.args, root, f"{path}.args")
        keywords = self.add_whole(value.keywords, root, f"{path}.keywords")
        return lambda *given: functools.partial(function(*given), *args(*given), **keywords(*given))

    def _closure(self, function: types.FunctionType, root: Any, path: str) -> Builder | None:
        """A module's lambda or decorated method must use the module's copy, not the original."""
        parts = [
            self.add(held, root, path) if self._leads_back(held) else None
            for held in map(contents_of, function.__closure__ or ())
        ]
        return closure(function, parts) if any(parts) else None

    def _leads_back(self, value: Any) -> bool:
        if isinstance(value, types.MethodType):
            return self._leads_back(value.__self__)
        if isinstance(value, functools.partial):
            return any(map(self._leads_back, (value.func, *value.args, *value.keywords.values())))
        if isinstance(value, torch.nn.Module | torch.Tensor):
            return self._is_taken_in(value)
        return isinstance(value, types.FunctionType)

    def _is_taken_in(self, value: Any) -> bool:
        return id(value) in self._builders

    def _module(self, module: torch.nn.Module, root: Any, path: str) -> Builder | None:
        if not is_python_module_class(type(module)):
            self.has_script_module |= isinstance(module, torch.jit.ScriptModule)
            return None
        state = dict(vars(module))
        state.pop(private.MODULE_COMPILED_CALL, None)
        parts: dict[str, Builder | None] = {}
        for registry in filter(state.get, private.MODULE_REGISTRIES):
            members = state[registry]
            inner = {key: self.add(item, root, f"{path}.{key}") for key, item in members.items()}
            parts[registry] = filler(members, type(members).copy, operator.setitem, inner)
        for key, item in state.items():
            if key in NEW_TABLES and not item:
                parts[key] = NEW_TABLES[key]
            elif key not in parts:
                parts[key] = self.add(item, root, f"{path}.{key}")
        blank = functools.partial(bare_module, type(module))
        return filler(module, blank, set_in_dict, parts, state)

    def _object(self, value: Any, root: Any, path: str) -> Builder | None:
        is_unknown = not dataclasses.is_dataclass(value)
        if is_unknown and self._unknown_depth >= _DEEPEST_UNKNOWN_OBJECT:
            return None
        visits = self._tensor_visits
        self._unknown_depth += is_unknown
        parts = {key: self.add(item, root, f"{path}.{key}") for key, item in attributes(value)}
        self._unknown_depth -= is_unknown
        if self._tensor_visits == visits:
            return None
        return filler(value, copy.copy, object.__setattr__, parts)


def leaves(value: Any) -> list[Any]:
    """The tensors and other values inside a result, in order."""
    if isinstance(value, torch.Tensor) or type(value) in ATOMS:
        return [value]
    if isinstance(value, list | tuple | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        return [leaf for item in items for leaf in leaves(item)]
    structure = Structure()
    structure.add(value, "result")
    return list(structure.tensors) or [value]


def _is_python_module_class(kind: type) -> bool:
    """Whether their attributes make up its modules, as is not so if scripted or compiled."""
    if not issubclass(kind, torch.nn.Module) or issubclass(kind, torch.jit.ScriptModule):
        return False
    return not kind.__module__.startswith("torch._")


is_python_module_class: Callable[[type], bool] = functools.lru_cache(256)(_is_python_module_class)


def attributes(value: Any) -> list[tuple[str, Any]]:
    """What an object keeps in its `__dict__` and its slots."""
    found = [*getattr(value, "__dict__", {}).items()]
    kind: type = type(value)
    for name in _slots_of(kind):
        if hasattr(value, name):
            found.append((name, getattr(value, name)))
    return found


@functools.lru_cache(maxsize=256)
def _slots_of(kind: type) -> tuple[str, ...]:
    return tuple(
        name
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for name, member in vars(base).items()
        if isinstance(member, types.MemberDescriptorType)
    )


def contents_of(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # it is empty
        return None
