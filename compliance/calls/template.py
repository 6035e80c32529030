"""What a walk found, with holes where its tensors were."""

import graphlib
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from compliance.calls import kinds
from compliance.calls.kinds import TENSOR, Kind
from compliance.calls.tensor_sets import TensorSet
from compliance.calls.walk import Node, Walk


class _Step(NamedTuple):
    """How to make one object. Tensors have the first slots."""

    slot: int
    cls: type
    kind: Kind
    extra: object
    parts: list[object]
    names: Sequence[str]
    links: list[tuple[int, int]]  # a place in `parts`, and the slot of what goes there

    def parts_from(self, built: Sequence[object]) -> list[object]:
        parts = self.parts.copy()
        for place, slot in self.links:
            parts[place] = built[slot]
        return parts


class Template:
    """It holds none of the tensors, and no later change to the values shows in it."""

    def __init__(self, walk: Walk) -> None:
        copied = walk.copied
        tensors = walk.tensor_nodes
        others = [walk.nodes[i] for i in sorted(copied) if walk.nodes[i].kind is not TENSOR]
        slots = {node: slot for slot, node in enumerate([*tensors, *others])}

        def step_for(node: Node) -> _Step:
            assert node.kind is not None
            linked = ((place, index) for place, index in node.links.items() if index in copied)
            links = [(place, slots[walk.nodes[index]]) for place, index in linked]
            parts = list(node.parts)
            for place, _ in links:
                parts[place] = None
            extra = node.kind.extra(node.value)
            return _Step(slots[node], type(node.value), node.kind, extra, parts, node.names, links)

        self._count = len(tensors)
        self._top, *steps = map(step_for, others)
        self._made = _in_making_order(steps)
        # Inner ones first, since a key must be whole before it is hashed.
        self._filled = [step_for(n) for n in tensors if n.links or n.names] + steps[::-1]

    def build(self, tensors: Sequence[object]) -> list[Any]:
        """The walk's values, around these tensors, which get the originals' attributes."""
        if not self._filled:
            return self._top.parts_from(tensors)
        built = [*tensors, *[None] * (len(self._made) + 1)]
        for step in self._made:
            items = (
                () if step.kind.put else step.parts_from(built)[: len(step.parts) - len(step.names)]
            )
            built[step.slot] = step.kind.make(step.cls, step.extra, items)
        for step in self._filled:
            kinds.fill(built[step.slot], step.cls, step.parts_from(built), step.names)
        return self._top.parts_from(built)

    def tensors_in(self, roots: Collection[int]) -> TensorSet:
        """The tensors that those of the walk's values hold."""
        links = {step.slot: step.links for step in self._filled}
        pending = [slot for place, slot in self._top.links if place in roots]
        for slot in pending:  # it grows on the way
            pending += [inner for _, inner in links.pop(slot, ())]
        return frozenset(slot for slot in pending if slot < self._count)


def _in_making_order(steps: list[_Step]) -> list[_Step]:
    """Those that start empty, then each of the others after its items."""
    whole = {step.slot: step for step in steps if not step.kind.put}
    if len(whole) > 1:
        counts = {slot: len(step.parts) - len(step.names) for slot, step in whole.items()}
        needs = {s: [i for at, i in whole[s].links if i in whole and at < counts[s]] for s in whole}
        whole = {slot: whole[slot] for slot in graphlib.TopologicalSorter(needs).static_order()}
    return [step for step in steps if step.slot not in whole] + list(whole.values())
