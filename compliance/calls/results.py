"""Takes what an op returns apart into a flat list."""

from __future__ import annotations

import collections
import inspect
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

from compliance.calls.kinds import ATOMS, key_label
from compliance.calls.walk import DEEPEST_TENSOR, TOO_DEEP, Walk
from compliance.errors import UsageError

MOST_YIELDED = 10_000


class Leaves(list[Any]):
    """If a dict or an object gave the outputs names, `paths` has one for each."""

    paths: tuple[str, ...] = ()
    _arrival: tuple[tuple[int, ...], ...] = ()

    def name(self, index: int, count: int | None = None) -> str:
        """Of one of `count` outputs."""
        if self.paths:
            return f"output{self.paths[index]}"
        return "the output" if (count or len(self)) == 1 else f"output {index}"

    def with_values(self, values: Iterable[Any]) -> Leaves:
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


def leaves(value: Any) -> Leaves:
    """The tensors and other values in a result. It runs generators, whose body is the op's.

    What has keys comes in the order of its keys, so that equal results give equal lists.
    """
    if isinstance(value, torch.Tensor) or type(value) in ATOMS:
        return Leaves([value])
    if isinstance(value, list | tuple) and all(map(_is_leaf, value)):
        return Leaves(value)
    found, has_keys = [], False
    pending: list[tuple[str, tuple[int, ...], Any]] = [("", (), value)]
    while pending:
        path, way, item = entry = pending.pop()
        if len(way) > DEEPEST_TENSOR:
            raise UsageError(f"the result {TOO_DEEP}")
        ordered = _in_order(item)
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


def _is_leaf(value: Any) -> bool:
    return type(value) in ATOMS or isinstance(value, torch.Tensor)


def _in_order(value: Any) -> Iterable[tuple[str, Any]] | None:
    if inspect.iscoroutine(value) or inspect.isasyncgen(value):
        raise UsageError("it is async, so its body never runs; check a function that awaits it")
    if isinstance(value, Iterator) or type(value) is type({}.values()):
        value = list(itertools.islice(value, MOST_YIELDED + 1))
        if len(value) > MOST_YIELDED:
            raise UsageError(f"it yields more than {MOST_YIELDED:,} items, which is the limit")
    if type(value) in ATOMS or not isinstance(value, list | tuple | collections.deque):
        return None
    return [(f"[{index}]", item) for index, item in enumerate(value)]


def _with_keys(value: Any) -> Iterable[tuple[str, Any]] | None:
    """A mapping's entries, or the tensors of any other object that has some."""
    if isinstance(value, Mapping):
        entries = enumerate(value.items())
        return [(key_label(key) or f"[{index}]", item) for index, (key, item) in entries]
    if _is_leaf(value):
        return None
    walk = Walk([value])
    nodes = [node for node in walk.tensor_nodes if walk.leader_of(node) is node]
    return [(walk.path(node), node.value) for node in nodes] or None


def tensors_in(value: Any) -> list[torch.Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, torch.Tensor)]
