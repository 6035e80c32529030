"""Protects what an op can reach without being given a copy: closures, globals, shared objects.

Those are constants, so they are never wrapped, and the op gets the caller's own. But a check calls
the op many times, and each call of `lambda x: norm(x)` moves `norm`'s statistics.
"""

import contextlib
import functools
import operator
import types
from collections.abc import Callable, Iterable

import torch

from compliance.calls import kinds, layouts
from compliance.calls.kinds import FUNCTION, MODULE, OBJECT, TENSOR
from compliance.calls.reach import (
    MOST_OBJECTS,
    Memoized,
    Reach,
    bind,
    is_restored_module,
    namespace_of,
    remembered_by,
)
from compliance.calls.walk import Node, Walk
from subclasses.private import replace_contents

_HOMES = (Memoized, types.FunctionType, type, type(torch.autograd.Function))  # of a cache


class Captured:
    """What the values can reach, as it is now. `whole` is for arguments, which must not change.

    Otherwise a list or an object without tensors is left to change, as a test's probes do.
    `variables_put_back` sees to those that are globals.
    """

    def __init__(self, values: Iterable[object], *, whole: bool = False) -> None:
        reach = Reach(values)
        self.is_complete = len(reach.nodes) <= MOST_OBJECTS
        self._restorers: list[Callable[[], object]] = []
        self._holders = [node for node in reach.nodes[1:] if node.kind and node.kind.put]
        self._bindings = [(home, name, it) for (_, name), (home, it) in reach.bindings.items()]
        values = [node.value for node in reach.nodes]
        self.modules = [node.value for node in reach.nodes if node.kind is MODULE]
        own = [it for it in values if type(it) in _HOMES and is_restored_module(it.__module__)]
        self._memoized = [it for it in own if type(it) is Memoized]
        # These may be thousands, as in einops. `_holders` shows if one gets a tensor later.
        rows = (row for row in map(remembered_by, self._memoized) if not _hold_tensors(row))
        self._without_tensors = {id(it): it for row in rows for it in row}
        self._homes = [(it, {*vars(it)}) for it in own if type(it) is not Memoized]
        in_state = {0} if whole else set()  # a module or an argument holds them as data
        for index, node in enumerate(reach.nodes[1:], start=1):
            holder, place = node.holders[0]
            is_held = holder in in_state and place < len(reach.nodes[holder].parts)
            if node.kind is MODULE or (is_held and node.kind is not FUNCTION):
                in_state.add(index)
            if node.kind is TENSOR:
                with contextlib.suppress(Exception):  # it is lazy, or its class cannot be copied
                    self._restorers.append(_tensor_restorer(node.value))
            if type(value := node.value) is torch.Generator:
                self._restorers.append(functools.partial(value.set_state, value.get_state()))
            elif node.kind and node.kind.put:
                is_state = index in in_state or node.kind is TENSOR
                if is_state or _tensors(node.parts):
                    self._restorers.append(functools.partial(put_back, node, is_state))
        for home, name, it in self._bindings:
            if _tensors([it]):
                self._restorers.append(functools.partial(bind, home, name, {name: it}))

    def buffers(self) -> dict[str, torch.Tensor]:
        """Those of the modules, as they are now, each under a name of its own."""
        return {
            f"`{name}` of the captured {type(module).__name__} (module {number})": buffer
            for number, module in enumerate(self.modules, start=1)
            for name, buffer in module.named_buffers(recurse=False)
        }

    def has_cached(self) -> bool:
        """Whether a tensor has been left where there was none, or another."""
        return bool(self._emptiers())

    def restore(self, *, caches_too: bool = False) -> None:
        """With `caches_too`, those tensors go, and an `lru_cache` that holds any is cleared."""
        for restorer in [*(self._emptiers() if caches_too else ()), *self._restorers]:
            with contextlib.suppress(Exception):  # as for an expanded tensor, whose base serves
                restorer()

    def _unproven(self, memoized: object) -> list[object]:
        return [it for it in remembered_by(memoized) if id(it) not in self._without_tensors]

    def _emptiers(self) -> list[Callable[[], object]]:
        found = [it.cache_clear for it in self._memoized if _hold_tensors(self._unproven(it))]
        variables: list[Callable[[], object]] = []  # they may say what a cache holds
        for node in self._holders:
            if (parts := _changed_parts(node)) is not None:
                undo, known = functools.partial(put_back, node, True), {*map(id, node.parts)}
                if _hold_tensors(part for part in parts if id(part) not in known) or (
                    _hold_tensors(node.parts) and not _hold_tensors(parts)
                ):
                    found.append(undo)
                elif type(node.value) is types.CellType:
                    variables.append(undo)
        for home, name, before in self._bindings:
            if (now := namespace_of(home).get(name)) is not before:
                undo = functools.partial(bind, home, name, {name: before})
                (found if _hold_tensors([now, before]) else variables).append(undo)
        for home, names in self._homes:
            added = (
                name for name in vars(home).keys() - names if _hold_tensors([vars(home)[name]])
            )
            found += [functools.partial(delattr, home, name) for name in added]
        return [*found, *variables] if found else []


def _hold_tensors(values: Iterable[object]) -> bool:
    try:
        return any(node.kind is TENSOR for node in Walk(values).nodes)
    except Exception:  # a proxy may raise at any question
        return False


def _changed_parts(node: Node) -> list[object] | None:
    assert node.kind is not None
    with contextlib.suppress(Exception):
        parts = [*node.kind.items(node.value), *kinds.attributes(node.value).values()]
        if len(parts) != len(node.parts) or any(map(operator.is_not, parts, node.parts)):
            return parts
    return None


def _tensors(parts: Iterable[object]) -> set[int]:
    return {id(part) for part in parts if issubclass(type(part), torch.Tensor)}


def put_back(node: Node, is_state: bool) -> None:
    if (parts := _changed_parts(node)) is None:
        return
    if is_state or node.kind is OBJECT or not _tensors(node.parts) <= _tensors(parts):
        for name in kinds.attributes(node.value).keys() - node.names:
            object.__delattr__(node.value, name)
        kinds.fill(node.value, type(node.value), node.parts, node.names)


def _tensor_restorer(tensor: torch.Tensor) -> Callable[[], None]:
    alias, was_leaf, requires_grad = tensor.detach(), tensor.is_leaf, tensor.requires_grad
    values = alias.clone()

    def restore() -> None:
        if was_leaf and not tensor.is_leaf:  # something that requires grad was added to it
            tensor.detach_()
        if was_leaf and tensor.requires_grad != requires_grad:
            tensor.requires_grad = requires_grad
        with torch.inference_mode(tensor.is_inference()):
            if layouts.is_ordinary(alias) and not (alias.is_meta or tensor.is_set_to(alias)):
                replace_contents(tensor, alias)
            if layouts.is_identical(tensor, values):
                return
            if tensor.layout is torch.sparse_coo:  # it may have other indices now
                replace_contents(tensor, values.clone())
            else:
                tensor.data.copy_(values)

    return restore
