"""Functions that make a value afresh around other tensors. `Structure` puts them together."""

from __future__ import annotations

import types
from collections.abc import Callable, Sequence
from typing import Any

import torch

from compliance.private import MODULE_TABLES

# Takes the tensors, and the copies made so far by the id of their originals.
Builder = Callable[[Sequence[torch.Tensor], dict[int, Any]], Any]


def _new(kind: type) -> Builder:
    return lambda tensors, made: kind()


NEW_TABLES = {name: _new(kind) for name, kind in MODULE_TABLES.items()}


def filler(
    original: Any,
    duplicate: Callable[[Any], Any],
    put: Callable[[Any, Any, Any], None],
    parts: dict[Any, Builder | None],
    snapshot: Any = None,
) -> Builder:
    """Builds a copy of `original`, as it is now or as in `snapshot`, with its parts rebuilt."""
    key = id(original)
    snapshot = duplicate(original) if snapshot is None else snapshot
    changing = [(name, part) for name, part in parts.items() if part is not None]

    def build(tensors: Sequence[torch.Tensor], made: dict[int, Any]) -> Any:
        if key not in made:
            built = made[key] = duplicate(snapshot)
            for name, part in changing:
                put(built, name, part(tensors, made))
        return made[key]

    return build


def empty(container: Any) -> Builder:
    """Unlike a module's empty table, it stays one container wherever the original occurs."""
    key, kind = id(container), type(container)
    return lambda tensors, made: made.setdefault(key, kind())


def closure(function: types.FunctionType, parts: Sequence[Builder | None]) -> Builder:
    """Builds a copy of `function` with a new cell for each part. The others stay shared."""

    def build(tensors: Sequence[torch.Tensor], made: dict[int, Any]) -> Any:
        cells = tuple(
            types.CellType(part(tensors, made)) if part else cell
            for part, cell in zip(parts, function.__closure__ or (), strict=True)
        )
        built = types.FunctionType(
            function.__code__, function.__globals__, function.__name__, function.__defaults__, cells
        )
        built.__kwdefaults__ = function.__kwdefaults__
        vars(built).update(vars(function))
        return built

    return build


def bare_module(kind: type, state: dict[str, Any]) -> Any:
    """`copy.copy` goes through pickling hooks, which parametrized modules refuse."""
    module: Any = object.__new__(kind)
    vars(module).update(state)
    return module


def set_in_dict(target: Any, name: str, value: Any) -> None:
    vars(target)[name] = value
