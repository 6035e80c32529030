"""Finds everything that some values hold, nearest first, and says where each tensor is."""

import functools
import types
import weakref
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from math import inf
from typing import Any

import torch

from compliance import private
from compliance.calls import kinds
from compliance.calls.kinds import ATOMS, FUNCTION, MODULE, OBJECT, TENSOR, Kind, kind_of
from compliance.errors import UsageError
from subclasses.wrapper import can_wrap

DEEPEST_TENSOR = 500
TOO_DEEP = f"is nested more than {DEEPEST_TENSOR} levels deep, which is the limit"
_POINTERS = (types.CellType, weakref.ref)


@dataclass(eq=False, slots=True)
class Node:
    """One object. Nodes know each other by index, so that a walk dies without the collector."""

    value: Any
    kind: Kind | None
    holders: list[tuple[int, int]]  # each is a node, and a place in its parts
    links: dict[int, int]  # a place in `parts`, and its node
    depth: int = 0
    root: int = 0  # which of the walk's values leads here first
    owner: Kind | None = None  # MODULE if that way leads through a module, or else maybe OBJECT
    parts: Sequence[object] = ()  # its items, then its attributes
    names: Sequence[str] = ()  # of the attributes


class Walk:
    """An object that occurs twice is one node, unless its id is among those to take `apart`.

    What a closure or a weak reference points to counts only if the walk gets there anyway.
    """

    def __init__(self, values: Iterable[object], apart: Collection[int] = (), deepest: float = inf):
        self.nodes = [Node(tuple(values), kind_of(tuple), [], {})]
        self._known: dict[tuple[int, ...], int] = {}
        self._apart = apart
        pointers: list[tuple[int, int]] = []
        for index, node in enumerate(self.nodes):  # it grows on the way
            if node.depth < deepest:
                self._open(node)
            for place, part in enumerate(node.parts):
                if type(part) in ATOMS:
                    continue
                if type(part) in _POINTERS:
                    pointers.append((index, place))
                else:
                    self._link(index, place, part)
            if pointers and index + 1 == len(self.nodes):
                pointers = [pointer for pointer in pointers if not self._follow(*pointer)]

    @functools.cached_property
    def tensor_nodes(self) -> list[Node]:
        """In the order in which one would read them."""
        found = [node for node in self.nodes if node.kind is TENSOR]
        if found and found[-1].depth > DEEPEST_TENSOR:
            raise UsageError(f"a tensor {TOO_DEEP}")
        if found and found[0].depth != found[-1].depth:
            found.sort(key=lambda node: [place for _, place in self.way_to(node)])
        return found

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [node.value for node in self.tensor_nodes]

    @functools.cached_property
    def copied(self) -> set[int]:
        """What leads to a tensor or a module, and the lists and other data that those hold.

        Any other object is shared by all copies, since the op may know it by its identity.
        """
        nodes = self.nodes
        changing = self._leading_to([i for i, n in enumerate(nodes) if n.kind in (TENSOR, MODULE)])
        data = [index for index, node in enumerate(nodes) if node.kind and node.kind.is_data]
        changing |= self._leading_to(data, except_in=(OBJECT, FUNCTION, kinds.METHOD))
        copied, reached = set(), [0]
        for index in reached:  # it grows on the way
            if index not in copied and (index in changing or not index):
                copied.add(index)
                reached += nodes[index].links.values()
        return copied

    def shared(self) -> list[object]:
        """The objects that copies hold as they are, apart from tuples of numbers and the like."""
        inside = {i for index in self.copied for i in self.nodes[index].links.values()}
        nodes = (self.nodes[index] for index in sorted(inside - self.copied))
        return [n.value for n in nodes if n.links or n.kind is None or n.kind.put]

    def way_to(self, node: Node) -> list[tuple[Node, int]]:
        """Each holder on the shortest way from the top, with the place in it."""
        steps = []
        while node.holders:
            index, place = node.holders[0]
            steps.append((node := self.nodes[index], place))
        return steps[::-1]

    def path(self, node: Node) -> str:
        """The way from its root, as one would write it: `[0].weight`."""
        path, in_registry = "", False
        for holder, place in self.way_to(node)[1:]:
            assert holder.kind is not None
            count = len(holder.parts) - len(holder.names)
            if in_registry:
                path, in_registry = f"{path}.{holder.parts[place - count // 2]}", False
            elif place < count:
                path += holder.kind.label(holder.value, place)
            elif holder.kind is MODULE and holder.names[place] in private.MODULE_REGISTRIES:
                in_registry = True
            else:
                path += f".{holder.names[place - count]}"
        return path

    def leader_of(self, node: Node) -> Node:
        """The tensor that this one is converted with, which is mostly itself.

        A `.grad` has the class of its tensor, and what a subclass holds is that class's affair.
        """
        for holder, place in self.way_to(node) if node.depth > 1 else ():
            if holder.kind is TENSOR and (place == 0 or not can_wrap(holder.value)):
                return holder
        return node

    def separable(self) -> set[int]:
        """The ids of what a caller could as well have passed as two equal objects.

        It is empty if nothing occurs twice. A module's ties, and the keys of a dict, are meant.
        """

        def is_loose(index: int, place: int) -> bool:
            holder = self.nodes[index]
            is_key = isinstance(holder.value, dict) and place < len(holder.value)
            is_mirrored = 0 < len(holder.names) < len(holder.parts)  # each item is an attribute too
            is_inside = MODULE in (holder.owner, holder.kind) or holder.kind in (TENSOR, FUNCTION)
            return not (is_key or is_mirrored or is_inside or type(holder.value) in _POINTERS)

        nodes = [self.nodes[i] for i in self.copied if self.nodes[i].kind is not MODULE]
        loose = [node for node in nodes if all(is_loose(*at) for at in node.holders)]
        return {id(n.value) for n in loose} if any(n.holders[1:] for n in loose) else set()

    def _leading_to(self, pending: list[int], except_in: Collection[Kind] = ()) -> set[int]:
        found = set()
        for index in pending:  # it grows on the way
            if index not in found and self.nodes[index].kind not in except_in:
                found.add(index)
                pending += [holder for holder, _ in self.nodes[index].holders]
        return found

    def _open(self, node: Node) -> None:
        if (kind := node.kind) is None:
            return
        node.parts = kind.items(node.value)
        if kind is MODULE:
            found = self._module_attributes(node.value)
        else:  # a function reads its attributes through its name, so a copy's would go unused
            found = {} if kind is FUNCTION else kinds.attributes(node.value)
        if found:
            node.parts, node.names = [*node.parts, *found.values()], [*found]

    def _module_attributes(self, module: torch.nn.Module) -> dict[str, object]:
        """Nearly all of its tables are empty, and a copy gets new ones."""
        tables, items = private.MODULE_TABLES, kinds.attributes(module).items()
        found = {name: part for name, part in items if name not in tables or part}
        found.pop(private.MODULE_COMPILED_CALL, None)
        return found

    def _link(self, index: int, place: int, value: object) -> None:
        nodes, kind = self.nodes, kind_of(type(value))
        if kind is None or kind is FUNCTION:
            # Compiled code is tied to the original module, and would run eagerly anyway.
            value = private.before_compiling(value)
            kind = kind_of(type(value))
        holder = nodes[index]
        root = holder.root if index else place
        key: tuple[int, ...] = (id(value),)
        if id(value) in self._apart:
            key += (index, place) if kind is TENSOR else (root,)
        if (known := self._known.setdefault(key, len(nodes))) == len(nodes):
            is_owner = holder.owner is not MODULE and holder.kind in (MODULE, OBJECT)
            owner = holder.kind if is_owner else holder.owner
            nodes.append(Node(value, kind, [], {}, holder.depth + 1, root, owner))
        holder.links[place] = known
        nodes[known].holders.append((index, place))

    def _follow(self, index: int, place: int) -> bool:
        """An object's own lambda or decorated method must use the object's copy."""
        holder = self.nodes[index]
        for target in kinds.contents_of(pointer := holder.parts[place]):
            if holder.kind is FUNCTION and holder.owner is None:
                leads_back = target is vars(holder.value).get("__wrapped__", holder)
            else:
                leads_back = self._leads_back(target)
            if leads_back:
                self._link(index, place, pointer)
                return True
        return False

    def _leads_back(self, value: object) -> bool:
        if isinstance(value, types.MethodType):
            return self._leads_back(value.__self__)
        if isinstance(value, functools.partial):
            return any(map(self._leads_back, (value.func, *value.args, *value.keywords.values())))
        return isinstance(value, types.FunctionType) or (id(value),) in self._known
