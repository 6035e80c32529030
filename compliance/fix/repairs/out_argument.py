"""`torch.add(a, b, out=y)` becomes `y = torch.add(a, b)`, with the dtype and layout of `y`.

Safe if a factory or a known operator made `y`, nothing else can see it, its layout is known, and
the operator is elementwise, a `sum` or its like, `cat` or `stack`.
"""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.assumptions import Waiver
from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.aliasing import origins, require_temporary
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.likeness import are_alike
from compliance.fix.syntax.nodes import (
    arguments,
    assigned,
    atom,
    code,
    elements,
    keywords,
    name_called,
    names_in,
    only,
    positional,
    within,
)
from compliance.fix.syntax.operators import FACTORIES, Operation, is_elementwise
from compliance.fix.syntax.rewriting import Rewrite, has_effects
from compliance.fix.syntax.scope import Scope

_SUMMARY = "the returned value stands for `out=`"
# They compute in the dtype of `out`.
_ACCUMULATE = {"sum", "prod", "mean", "nansum", "cumsum", "cumprod"}


def edits(spot: Spot) -> Iterator[Edit]:
    for call in spot.nodes(cst.Call):
        out = keywords(call).get("out")
        if out is None or not spot.source.torch_function(call):
            continue
        scope, parent = spot.scope(call), spot.source.parent(call)
        try:
            yield _rebound(scope, call, out)
        except Refusal:
            if not isinstance(parent, cst.Expr) or elements(out):
                raise
            origins(scope, out)  # the caller's `out` may have to be resized
            yield _written(scope, parent, call, out)


def _rebound(scope: Scope, call: cst.Call, out: cst.BaseExpression) -> Edit:
    parent, targets = scope.source.parent(call), elements(out) or [out]
    is_statement = isinstance(parent, cst.Expr)
    is_rebound = is_statement or [code(it) for it, _ in assigned(parent)] == [code(out)]
    if is_statement and not all(isinstance(it, cst.Name) for it in targets):
        raise Refusal("`out` is a view")
    rewrite = Rewrite(scope)
    for target in targets:
        rewrite.assume_all(require_temporary(scope, target, call, code(target) * is_rebound))
    if elements(out):
        doubt = "the results have the dtypes and layouts of the tensors in `out`"
        rewrite.assume(doubt, Waiver.UNLIKE_TENSORS, Waiver.STRIDES)
        value = _without_out(call)
    else:
        value = _value(rewrite, call, out)
    bound = f"{', '.join(map(code, targets))} = {value}"
    rewrite.replace(*((parent, bound) if is_statement else (call, value)))
    return rewrite.edit(_SUMMARY)


def _value(rewrite: Rewrite, call: cst.Call, out: cst.BaseExpression) -> str:
    scope, name, made = rewrite.scope, name_called(call), _only_maker(rewrite.scope, out)
    dtype = (
        _dtype_if_unused(rewrite, call, out, made)
        or f"{rewrite.named('out', code(out), call)}.dtype"
    )
    if name in _ACCUMULATE and "dtype" not in keywords(call):
        value = _without_out(call, f"dtype={dtype}")
    else:
        value = f"{_without_out(call)}.to({dtype})"
    if not (is_elementwise(name) or name in _ACCUMULATE or name in ("cat", "stack")):
        doubt = f"`{name}` computes the same without `out=`, and not under autocast"
        rewrite.assume(doubt, Waiver.AUTOCAST, Waiver.UNLIKE_TENSORS)
    kind = made and made.name.removeprefix("new_")
    if made and kind in FACTORIES and "memory_format" not in keywords(made.call):
        # An empty `out` is resized, and takes the layout that the result would have had.
        return value if arguments(made.call)[:1] == ["0"] else f"{value}.contiguous()"
    first = positional(call)[:1]
    if not (is_elementwise(name) and first and are_alike(scope, first[0], out)):
        rewrite.assume(f"no caller needs the memory layout of `{code(out)}`", Waiver.STRIDES)
    return value


def _only_maker(scope: Scope, out: cst.BaseExpression) -> Operation | None:
    return Operation.of(scope, scope.only_value(out) if isinstance(out, cst.Name) else out)


def _dtype_if_unused(
    rewrite: Rewrite, call: cst.Call, out: cst.BaseExpression, made: Operation | None
) -> str | None:
    """Drops the line before, if it makes `out` and says its dtype. That is returned."""
    scope, source = rewrite.scope, rewrite.scope.source
    if not made or not isinstance(out, cst.Name) or has_effects(scope, made.call):
        return None
    line, here = source.line_of(made.call), source.line_of(call)
    block = source.parent(line).body
    is_next = here in block and block.index(here) == block.index(line) + 1
    is_read = sum(it.value == out.value for it in within(here, cst.Name)) > 1
    given = keywords(made.call).get("dtype")
    if given is None and made.name.endswith(("_like", "new_empty", "new_zeros")):
        dtype = f"{atom(code(made.operands[0]))}.dtype"
    elif given is not None and facts.is_dtype(scope, given):
        dtype = code(given)
    else:
        return None
    is_alone = len(assigned(only(line) or line)) == 1 and out.value not in names_in(made.call)
    if not (is_next and is_alone and isinstance(source.parent(call), cst.Expr)) or is_read:
        return None
    rewrite.changes[line] = []
    return dtype


def _without_out(call: cst.Call, *more: str) -> str:
    return f"{code(call.func)}({', '.join([*arguments(call, without=['out']), *more])})"


def _written(scope: Scope, statement: cst.Expr, call: cst.Call, out: cst.BaseExpression) -> Edit:
    """The write stays, for the repairs of writes to take up."""
    rewrite, value = Rewrite(scope), _without_out(call)
    doubt = f"the result has the shape and dtype of `{code(out)}`, and needs no gradient"
    rewrite.assume(doubt, Waiver.UNLIKE_TENSORS, Waiver.OTHER_RANKS)
    is_item = isinstance(out, cst.Subscript)
    text = f"{code(out)} = {value}" if is_item else f"{atom(code(out))}.copy_({value})"
    rewrite.replace(statement, text)
    return rewrite.edit(_SUMMARY)
