"""`torch.zeros(size)` that is written from `x` becomes `x.new_zeros(size)`."""

from collections.abc import Iterator, Sequence

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.aliasing import sharers
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import (
    Small,
    atom,
    code,
    expression,
    keyword,
    keywords,
    with_arguments,
)
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.writes import Factory, writes_in, writes_sharing

_MOST_OPERANDS = 3


def edits(spot: Spot) -> Iterator[Edit]:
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
    for factory in filter(None, (Factory.of(scope, it) for it in sharers(scope, target))):
        feeding = scope.feeding(operands, factory.call)
        # What the factory takes its dtype from is the likeliest to spare the `dtype=`.
        feeding.sort(key=lambda name: factory.dtype != f"{name}.dtype")
        for name in feeding[:_MOST_OPERANDS]:
            summary = f"the tensor that is written is made from `{name}`"
            yield Edit(scope.source, summary, {factory.call: _made_from(factory, name)}, writes)


def _made_from(factory: Factory, name: str) -> cst.Call:
    call, given, has_dtype = factory.call, keywords(factory.call), factory.dtype == f"{name}.dtype"
    dropped = [given.get("dtype")] if has_dtype else []
    dropped += [it for key, it in given.items() if key == "device" and code(it).endswith(".device")]
    args = [it for it in call.args if it.value not in dropped]
    if factory.like:
        args[0] = args[0].with_changes(value=expression(f"{atom(code(factory.like))}.shape"))
    if not (has_dtype or "dtype" in given):
        args.append(keyword("dtype", factory.dtype))
    return with_arguments(call.with_changes(func=expression(f"{name}.new_{factory.kind}")), args)
