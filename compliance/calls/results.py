"""Takes what an op returns apart into a flat list."""

from __future__ import annotations

import collections
import inspect
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from typing import Any

import numpy as np
import torch

from compliance import private
from compliance.calls.kinds import ATOMS, attributes, key_label
from compliance.calls.walk import DEEPEST_TENSOR, TOO_DEEP, Walk
from compliance.errors import UsageError

MOST_YIELDED = 10_000
MOST_BYTES_YIELDED = 1 << 30  # in one result, if its items are more than a few
_FEW_YIELDED = 4


class Leaves(list[Any]):
    """If a dict or an object gave the outputs names, `paths` has one for each."""

    paths: tuple[str, ...] = ()
    _arrival: tuple[tuple[int, ...], ...] = ()

    def name(self, index: int, count: int | None = None) -> str:
        """Of one of `count` outputs."""
        if self.paths:
            return f"output{self.paths[index]}"
        return "the output" if (count or len(self)) == 1 else f"output {index}"

    def with_values(self, values: Iterable[object]) -> Leaves:
        """Other values under the same names."""
        other = Leaves(values)
        vars(other).update(vars(self))
        return other

    def as_returned(self) -> Leaves:
        """In the order in which the op gave them."""
        order = sorted(range(len(self._arrival)), key=self._arrival.__getitem__)
        other = Leaves([self[index] for index in order] or self)
        other.paths = tuple(self.paths[index] for index in order)
        return other


def leaves(value: object) -> Leaves:
    """The tensors and other values in a result. It runs generators, whose body is the op's.

    What has keys comes in the order of its keys, so that equal results give equal lists.
    """
    if isinstance(value, torch.Tensor) or type(value) in ATOMS:
        return Leaves([value])
    if isinstance(value, list | tuple) and all(map(_is_leaf, value)):
        return Leaves(value)
    found, has_keys, yielded = [], False, _Yielded()
    pending: list[tuple[str, tuple[int, ...], object]] = [("", (), value)]
    while pending:
        path, way, item = entry = pending.pop()
        if len(way) > DEEPEST_TENSOR:
            raise UsageError(f"the result {TOO_DEEP}")
        ordered = _in_order(item, yielded)
        keyed = _with_keys(item) if ordered is None else None
        if (parts := ordered if keyed is None else keyed) is None:
            found.append(entry)
            continue
        inner = [(path + label, (*way, i), part) for i, (label, part) in enumerate(parts)]
        pending += reversed(sorted(inner, key=lambda part: part[0]) if keyed else inner)
        has_keys |= bool(keyed)
    result = Leaves([item for _, _, item in found])
    if has_keys and found:
        result.paths, result._arrival, _ = zip(*found, strict=True)
    return result


class _Yielded:
    """Runs the generators of one result, and stops them before they exhaust memory."""

    def __init__(self) -> None:
        self._count = self._bytes = 0
        self._counted: set[int] = set()

    def take(self, generator: Iterable[object]) -> list[object]:
        items = []
        for item in generator:
            items.append(item)
            self._add(item)
            is_too_large = self._count > _FEW_YIELDED and self._bytes > MOST_BYTES_YIELDED
            if is_too_large or len(items) > MOST_YIELDED:
                items.clear()  # the error's traceback would hold them
                most = "1 GiB" if is_too_large else f"{MOST_YIELDED:,} items"
                raise UsageError(f"it yields more than {most}, which is the limit")
        return items

    def _add(self, item: object) -> None:
        self._count += 1
        for node in Walk([item]).nodes:
            for part in node.parts:
                owner, size = _memory_of(part)
                if size and id(owner) not in self._counted:
                    self._counted.add(id(owner))
                    self._bytes += size


def _memory_of(value: object) -> tuple[object, int]:
    """What owns the memory that the value keeps alive, and its bytes. A view keeps its base's."""
    if isinstance(value, torch.Tensor):
        with private.without_function_modes():
            owner = value if (base := private.base_of(value)) is None else base
            return owner, owner.numel() * owner.itemsize if owner.layout is torch.strided else 0
    if isinstance(value, np.ndarray):
        array = value.base if isinstance(value.base, np.ndarray) else value
        return array, array.nbytes
    return value, len(value) if isinstance(value, str | bytes | bytearray) else 0


def _is_leaf(value: object) -> bool:
    return type(value) in ATOMS or isinstance(value, torch.Tensor)


def _in_order(value: object, yielded: _Yielded) -> Iterable[tuple[str, object]] | None:
    if inspect.iscoroutine(value) or inspect.isasyncgen(value):
        raise UsageError("it is async, so its body never runs; check a function that awaits it")
    if isinstance(value, Iterator):
        value = yielded.take(value)
    elif isinstance(value, ValuesView):
        value = list(value)
    if type(value) in ATOMS or not isinstance(value, list | tuple | collections.deque):
        return None
    return [(f"[{index}]", item) for index, item in enumerate(value)]


def _with_keys(value: object) -> Iterable[tuple[str, object]] | None:
    """A mapping's entries, or the tensors and plain fields of any other object that has tensors."""
    if isinstance(value, Mapping):
        entries = enumerate(value.items())
        return [(key_label(key) or f"[{index}]", item) for index, (key, item) in entries]
    if _is_leaf(value):
        return None
    walk = Walk([value])
    nodes = [node for node in walk.tensor_nodes if walk.leader_of(node) is node]
    if not nodes:
        return None
    fields = (item for item in attributes(value).items() if not item[0].startswith("_"))
    beside = [(f".{name}", field) for name, field in fields if type(field) in ATOMS]
    return [(walk.path(node), node.value) for node in nodes] + beside


def tensors_in(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]
