"""`y[mask] = value` becomes `masked_fill` or `where`."""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.aliasing import require_temporary
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.nodes import (
    Changes,
    Small,
    atom,
    bare,
    code,
    expression,
    only,
    small,
    within,
)
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.selecting import (
    aligned,
    guarded,
    is_boolean,
    is_elementwise,
    name_called,
    where,
)
from compliance.fix.syntax.writes import ItemAssignment


def edits(spot: Spot) -> Iterator[Edit]:
    for write in filter(None, map(ItemAssignment.of, spot.nodes(Small))):
        scope, along = spot.scope(write.node), write.along()
        if not (along and is_boolean(scope, along[1])):
            continue
        require_temporary(scope, write.target, write.node, write.name)
        (dim, index), lines = along, dict[str, cst.CSTNode]()
        value = expression(_inlined(scope, write.value, write.node, code(index), lines))
        users = {scope.source.line_of(write.node), *lines.values()}
        dropped: Changes = {
            line: []
            for name, line in lines.items()
            if users.issuperset(map(scope.source.line_of, scope.reads(name)))
        }
        for mask in aligned(bare(index), dim, write.name):
            for text in _values(scope, write.name, value, _reads(value, code(index)), mask):
                change = {write.node: small(f"{write.name} = {text}"), **dropped}
                yield Edit(scope.source, "the mask selects, and is no index", change)


def _inlined(
    scope: Scope,
    value: cst.BaseExpression,
    at: cst.CSTNode,
    index: str,
    lines: dict[str, cst.CSTNode],
) -> str:
    """With `x[mask]` for a variable that was bound to that. `lines` gets where each was."""
    changes = {}
    for name in within(value, cst.Name):
        held, on_entry = scope.reaching(name.value, at)
        if len(held) == 1 and not on_entry and name.value in scope.dtypes:
            line = scope.source.line_of(held[0].node)
            if (alone := only(line)) and code(alone).startswith(f"{name.value} = "):
                text = _inlined(scope, held[0].value, held[0].node, index, lines)
                if _reads(expression(text), index):
                    changes[name], lines[name.value] = atom(text), line
    return code(value, changes)


def _reads(value: cst.BaseExpression, index: str) -> list[cst.Subscript]:
    subscripts = within(value, cst.Subscript)
    return [it for it in subscripts if index in [code(part.slice).strip() for part in it.slice]]


def _values(
    scope: Scope, name: str, value: cst.BaseExpression, reads: list[cst.Subscript], mask: str
) -> Iterator[str]:
    if not scope.is_tensor(value):
        yield f"{name}.masked_fill({mask}, {bare(value)})"
        return
    for call in within(value, cst.Call):
        if not is_elementwise(name_called(call)) and {*reads} & {*within(call, cst.Subscript)}:
            raise Refusal(f"`{name_called(call)}` would see the elements that the mask leaves out")
    whole = code(value, {it: code(it.value) for it in reads})
    # What the mask leaves out may be NaN, which would spread to the gradients of other operands.
    cleaned = code(value, {it: where(scope, mask, code(it.value), "1") for it in reads})
    for text in (guarded(scope, whole, mask), guarded(scope, cleaned, mask)):
        yield where(scope, mask, text, name)
        yield where(scope, mask, f"{atom(bare(expression(text)))}.to({name}.dtype)", name)
