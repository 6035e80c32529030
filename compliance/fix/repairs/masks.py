"""`y[mask] = value` becomes `masked_fill` or `where`."""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.aliasing import require_temporary
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.nodes import Small, atom, bare, code, expression, small, within
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.selecting import guarded, is_boolean, is_elementwise, name_called, where
from compliance.fix.syntax.writes import ItemAssignment


def edits(spot: Spot) -> Iterator[Edit]:
    for write in filter(None, map(ItemAssignment.of, spot.nodes(Small))):
        scope, along = spot.scope(write.node), write.along()
        if along and is_boolean(scope, along[1]):
            require_temporary(scope, write.target, write.node, write.name)
            for mask in _aligned(bare(along[1]), along[0], write.name):
                for text in _values(scope, write, along[1], mask):
                    change = {write.node: small(f"{write.name} = {text}")}
                    yield Edit(scope.source, "the mask selects, and is no index", change)


def _aligned(mask: str, dim: int, name: str) -> list[str]:
    """An index starts at a dimension, where broadcasting starts at the last."""
    held = atom(mask)
    if dim < 0:
        return [f"{held}[...{', None' * (-1 - dim)}]" if dim < -1 else mask]
    missing = f"{name}.dim() - {held}.dim(){f' - {dim}' * bool(dim)}"
    return [mask, f"{held}.unsqueeze(-1)", f"{held}[(...,) + (None,) * ({missing})]"]


def _values(scope: Scope, write: ItemAssignment, index: cst.CSTNode, mask: str) -> Iterator[str]:
    name, value = write.name, write.value
    if not scope.is_tensor(value):
        yield f"{name}.masked_fill({mask}, {bare(value)})"
        return
    reads = [it for it in within(value, cst.Subscript) if code(index) in map(_text, it.slice)]
    for call in within(value, cst.Call):
        if not is_elementwise(name_called(call)) and {*reads} & {*within(call, cst.Subscript)}:
            raise Refusal(f"`{name_called(call)}` would see the elements that the mask leaves out")
    whole = code(value, {it: code(it.value) for it in reads})
    # What the mask leaves out may be NaN, which would spread to the gradients of other operands.
    cleaned = code(value, {it: where(scope, mask, code(it.value), "1") for it in reads})
    for text in (guarded(scope, whole, mask), guarded(scope, cleaned, mask)):
        yield where(scope, mask, text, name)
        yield where(scope, mask, f"{atom(bare(expression(text)))}.to({name}.dtype)", name)


def _text(element: cst.SubscriptElement) -> str:
    return code(element.slice).strip()
