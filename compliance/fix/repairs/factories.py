"""`torch.zeros(size)` that is written from `x`, or that meets it, becomes `x.new_zeros(size)`.

Safe if `x` is always a tensor, and the new tensor was on its device. The dtype is spelled out.
A `_like` factory stays, as it has a layout to keep.
"""

from collections.abc import Iterator, Sequence

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.aliasing import sharers
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import Small, atom, bare, code, keywords, literal, positional
from compliance.fix.syntax.nodes import elements as elements_of
from compliance.fix.syntax.placing import factories_on, lenders, lending
from compliance.fix.syntax.rewriting import Rewrite
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.writes import writes_in, writes_sharing

_MOST_NUMBERS = 8
_UNDERSTOOD = {"dtype", "device", "size", "fill_value", "start", "end", "step"}


def edits(spot: Spot) -> Iterator[Edit]:
    if spot.finding.rule == "mixed-operands":
        for source, line in [*spot.related("made-at"), (spot.source, spot.finding.line or 0)]:
            for call in factories_on(source, line):
                yield from _made_from_others(spot.scope(call, source), call, [], [])
        return
    for write in (it for node in spot.nodes(Small) for it in writes_in(node)):
        scope = spot.scope(write.node)
        others = writes_sharing(scope, write.target)
        operands = [operand for it in (write, *others) for operand in it.operands]
        yield from _behind(scope, write.target, operands, [it.node for it in others])
    for source, line in spot.related("reached-from"):  # the tensor may be the caller's
        for call in source.on_line(line, cst.Call):
            for arg in call.args:
                rest = [it for it in call.args if it is not arg]
                yield from _behind(spot.scope(call, source), arg.value, rest, [])


def _behind(
    scope: Scope,
    target: cst.BaseExpression,
    operands: Sequence[cst.CSTNode],
    writes: Sequence[cst.CSTNode],
) -> Iterator[Edit]:
    for call in sharers(scope, target):
        if isinstance(call, cst.Call) and (feeding := scope.feeding(operands, call)):
            yield from _made_from_others(scope, call, feeding, writes)


def _made_from_others(
    scope: Scope, call: cst.Call, likely: Sequence[str], writes: Sequence[cst.CSTNode]
) -> Iterator[Edit]:
    kind = scope.source.torch_function(call)
    is_understood = keywords(call).keys() <= _UNDERSTOOD and "**" not in map(_star, call.args)
    if kind not in _FORMS or not is_understood:
        return
    for name in lenders(scope, [call], likely):
        rewrite = Rewrite(scope, lending(scope, call, name))
        if text := _FORMS[kind](rewrite, call, name):
            rewrite.replace(call, text)
            yield rewrite.edit(f"the new tensor is made from `{name}`", writes)


def _filled(rewrite: Rewrite, call: cst.Call, name: str) -> str | None:
    kind, given = rewrite.scope.source.torch_function(call), keywords(call)
    kept = [f"{it.star}{code(it.value)}" for it in call.args if not it.keyword]
    kept += [f"{key}={code(given[key])}" for key in ("size", "fill_value") if key in given]
    fill = given.get("fill_value") or call.args[min(1, len(call.args) - 1)].value
    inferred = _dtype_of_numbers(rewrite, [fill]) if kind == "full" else _default_dtype(rewrite)
    dtype = _dtype(rewrite, call, inferred)
    return dtype and _new(name, f"{kind}", ", ".join(kept), dtype)


def _eye(rewrite: Rewrite, call: cst.Call, name: str) -> str | None:
    dtype, sizes = _dtype(rewrite, call, _default_dtype(rewrite)), positional(call)
    if dtype is None or len(sizes) != 1 or _star(call.args[0]):
        return None
    return f"{rewrite.torch}.diag_embed({_new(name, 'ones', code(sizes[0]), dtype)})"


def _range(rewrite: Rewrite, call: cst.Call, name: str) -> str | None:
    """It counts in int64, which is exact."""
    given, long = positional(call), f"{rewrite.torch}.long"
    bounds = dict(zip(("start", "end", "step") if given[1:] else ("end",), given, strict=False))
    bounds |= keywords(call)
    start = literal(bounds["start"]) if "start" in bounds else 0
    step = literal(bounds["step"]) if "step" in bounds else 1
    dtype = _dtype(rewrite, call, long)
    are_plain = isinstance(start, int) and isinstance(step, int) and start >= 0 and step > 0
    if not (dtype and are_plain and "end" in bounds) or any(map(_star, call.args)):
        return None
    if not facts.is_int(rewrite.scope, bounds["end"]):
        rewrite.assume(f"`{bare(bounds['end'])}` is always an int")
    text = f"({_new(name, 'ones', bare(bounds['end']), long)}.cumsum(0) - 1)"
    if (start, step) != (0, 1):
        text += f"[{start or ''}::{step}].contiguous()" if step != 1 else f"[{start}:].clone()"
    return text if dtype == long else f"{text}.to({dtype})"


def _constants(rewrite: Rewrite, call: cst.Call, name: str) -> str | None:
    data = positional(call)[0]
    parts = elements_of(data)
    numbers = [data] if parts is None else parts
    dtype = _dtype(rewrite, call, _dtype_of_numbers(rewrite, numbers))
    are_numbers = all(facts.is_number(rewrite.scope, it) for it in numbers)
    if not (dtype and are_numbers and 0 < len(numbers) <= _MOST_NUMBERS):
        return None
    made = [_new(name, "full", f"(), {bare(it)}", dtype) for it in numbers]
    return made[0] if parts is None else f"{rewrite.torch}.stack([{', '.join(made)}])"


def _new(name: str, kind: str, arguments: str, dtype: str) -> str:
    if dtype != f"{name}.dtype":
        arguments += f", dtype={dtype}"
    return f"{name}.new_{kind}({arguments})"


def _dtype(rewrite: Rewrite, call: cst.Call, inferred: str | None) -> str | None:
    given = keywords(call).get("dtype")
    if given is None or code(given) == "None":
        return inferred
    if not facts.is_dtype(rewrite.scope, given):  # None means another dtype to `new_zeros`
        rewrite.assume(f"`{bare(given)}` is never None")
    return atom(code(given))


def _default_dtype(rewrite: Rewrite) -> str:
    return f"{rewrite.torch}.empty(0).dtype"  # TorchScript lacks `get_default_dtype`


def _dtype_of_numbers(rewrite: Rewrite, numbers: Sequence[cst.BaseExpression]) -> str | None:
    kinds = {type(literal(it)) for it in numbers}
    if float in kinds or any(code(it).lstrip("-").startswith("float(") for it in numbers):
        return _default_dtype(rewrite)
    return f"{rewrite.torch}.long" if kinds == {int} else None


def _star(arg: cst.Arg) -> str:
    return arg.star


_FORMS = {
    **dict.fromkeys(("zeros", "ones", "empty", "full"), _filled),
    "eye": _eye,
    "arange": _range,
    "tensor": _constants,
}
