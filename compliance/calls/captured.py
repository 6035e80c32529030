"""Protects what an op can reach without being given a copy: closures, globals, shared objects.

Those are constants, so they are never wrapped, and the op gets the caller's own. But a check calls
the op many times, and each call of `lambda x: norm(x)` moves `norm`'s statistics.
"""

import contextlib
import functools
import gc
import itertools
import operator
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

from compliance import private
from compliance.calls import kinds, layouts
from compliance.calls.kinds import FUNCTION, MODULE, OBJECT, TENSOR
from compliance.calls.walk import Node, Walk
from subclasses.private import replace_contents

MOST_OBJECTS = 200_000
_CODE = (type, types.FunctionType)
# Their code holds none of the caller's state.
_LIBRARIES = {*sys.stdlib_module_names, "torch", "numpy", "compliance", "opinfo", "subclasses"}


class Reach(Walk):
    """Also follows what cannot be copied: the names that code uses, classes, objects made in C."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.bindings: dict[tuple[int, str], tuple[Any, torch.Tensor]] = {}  # globals and the like
        self._opened = 0
        super().__init__(values)

    @classmethod
    def finds_more(cls, value: Any, tensors: Iterable[torch.Tensor]) -> bool:
        """Whether it holds any other tensor, apart from what its code can name."""
        known = set(map(id, tensors))
        reach = cls([value] * (gc.is_tracked(value) and not kinds.is_machinery(type(value))))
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

    def _module_attributes(self, module: Any) -> dict[str, Any]:
        return kinds.attributes(module)

    def _follow(self, index: int, place: int) -> bool:
        self._link(index, place, self.nodes[index].parts[place])
        return True

    def _beyond(self, node: Node) -> Iterator[Any]:
        value = node.value
        if node.kind is FUNCTION:
            yield from self._named_in(value, vars(value))
            if _is_users(value.__globals__.get("__name__")):
                names = _names_in(value.__code__)
                package = value.__globals__.get("__package__")
                imported = (sys.modules.get(m) for n in names for m in (n, f"{package}.{n}"))
                held = itertools.chain(*map(kinds.contents_of, value.__closure__ or ()))
                yield from self._named_in(value.__globals__, names, [*imported, *held])
        elif isinstance(value, type):
            if _is_users(value.__module__):
                yield from (*value.__bases__, *self._named_in(value, vars(value)))
        elif node.kind is not None:
            yield type(value)
        elif isinstance(value, torch.nn.Module):
            yield from (*value.parameters(), *value.buffers())
        elif kinds.is_machinery(type(value)):
            yield from private.functions_behind(value)
        else:
            yield from gc.get_referents(value)

    def _named_in(self, home: Any, names: Iterable[str], more: Iterable[Any] = ()) -> Iterator[Any]:
        """What these names mean there, and in each module that they or `more` lead to."""
        homes = [home, *(item for item in more if isinstance(item, types.ModuleType))]
        seen = set()
        for home in homes:  # it grows on the way
            is_library = isinstance(home, types.ModuleType) and not _is_users(home.__name__)
            if is_library or id(home) in seen:
                continue
            seen.add(id(home))
            namespace = home if isinstance(home, dict) else vars(home)
            for name in filter(namespace.__contains__, list(names)):
                yield (value := namespace[name])
                if issubclass(type(value), types.ModuleType):
                    homes.append(value)
                elif issubclass(type(value), torch.Tensor):
                    self.bindings[id(home), name] = home, value


def _is_users(module: object) -> bool:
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


class Captured:
    """What the values can reach, as it is now. `whole` is for arguments, which must not change.

    Otherwise a list or an object without tensors is left to change, as a test's probes do.
    """

    def __init__(self, values: Iterable[Any], *, whole: bool = False) -> None:
        reach = Reach(values)
        self.is_complete = len(reach.nodes) <= MOST_OBJECTS
        self._restorers: list[Callable[[], object]] = []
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
                    self._restorers.append(functools.partial(_put_back, node, is_state))
        for (_, name), (home, tensor) in reach.bindings.items():
            assign = operator.setitem if isinstance(home, dict) else setattr
            self._restorers.append(functools.partial(assign, home, name, tensor))

    def restore(self) -> None:
        for restorer in self._restorers:
            with contextlib.suppress(Exception):  # as for an expanded tensor, whose base serves
                restorer()


def _tensors(parts: Iterable[Any]) -> set[int]:
    return {id(part) for part in parts if issubclass(type(part), torch.Tensor)}


def _put_back(node: Node, is_state: bool) -> None:
    assert node.kind is not None
    found = kinds.attributes(node.value)
    parts = [*node.kind.items(node.value), *found.values()]
    if list(map(id, parts)) == list(map(id, node.parts)):
        return
    if is_state or node.kind is OBJECT or not _tensors(node.parts) <= _tensors(parts):
        for name in found.keys() - node.names:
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
