"""`torch.add(a, b, out=y)` becomes `y = torch.add(a, b)`."""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.aliasing import own_bindings, require_temporary
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.nodes import (
    Changes,
    assigned,
    atom,
    code,
    elements,
    expression,
    keywords,
    names_in,
    small,
    with_arguments,
)
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.writes import Factory, unused_factory

_SUMMARY = "the returned value stands for `out=`"


def edits(spot: Spot) -> Iterator[Edit]:
    for call in spot.nodes(cst.Call):
        if (out := keywords(call).get("out")) is None:
            continue
        scope, parent = spot.scope(call), spot.source.parent(call)
        value = with_arguments(call, [it for it in call.args if it.value is not out])
        try:
            yield from _rebound(scope, call, out, value)
        except Refusal:
            if not isinstance(parent, cst.Expr):
                raise
            own_bindings(scope, out)  # the caller's `out` may have to be resized
            yield _written(scope, parent, out, code(value))


def _rebound(
    scope: Scope, call: cst.Call, out: cst.BaseExpression, value: cst.Call
) -> Iterator[Edit]:
    parent, targets = scope.source.parent(call), elements(out) or [out]
    is_statement = isinstance(parent, cst.Expr)
    is_rebound = is_statement or [code(it) for it, _ in assigned(parent)] == [code(out)]
    if is_statement and not all(isinstance(it, cst.Name) for it in targets):
        raise Refusal("`out` is a view")
    for target in targets:
        require_temporary(scope, target, call, code(target) * is_rebound)
    names = [it.value for it in targets if isinstance(it, cst.Name)]
    unused = [unused_factory(scope, it, call) for it in names if it not in names_in(value)]
    dropped: Changes = {it[1]: [] for it in unused if it}
    factory = unused[0][0] if unused and unused[0] else Factory.of(scope, out)
    dtype = factory.dtype if factory else f"{atom(code(out))}.dtype"
    for text in [code(value), f"{code(value)}.to({dtype})"][: 1 + (len(targets) == 1)]:
        bound = f"{', '.join(names)} = {text}"
        change: Changes = {parent: small(bound)} if is_statement else {call: expression(text)}
        yield Edit(scope.source, _SUMMARY, {**dropped, **change})


def _written(scope: Scope, statement: cst.Expr, out: cst.BaseExpression, value: str) -> Edit:
    """The write stays, for the repairs of writes to take up."""
    is_item = isinstance(out, cst.Subscript)
    text = f"{code(out)} = {value}" if is_item else f"{atom(code(out))}.copy_({value})"
    return Edit(scope.source, _SUMMARY, {statement: small(text)})
