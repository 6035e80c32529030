"""Reading `x.data` becomes `x.detach()`.

`detach()` shares the version counter, so a later write into `x` breaks a backward that saved it.
Safe if only known operators get the result, and either none saves it or nothing can write `x`.
A result that the function writes has no repair.
"""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.aliasing import is_private
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.nodes import bare, code, within
from compliance.fix.syntax.operators import LIKES, PREDICATES, Operation
from compliance.fix.syntax.rewriting import Rewrite
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.uses import uses_of


def edits(spot: Spot) -> Iterator[Edit]:
    found = (it for it in spot.nodes(cst.Attribute) if it.attr.value == "data")
    reads = [it for it in found if spot.scope(it).is_tensor(it.value)]
    reads = [
        it for it in reads if not any(it in within(other, cst.Attribute)[1:] for other in reads)
    ]
    if not reads:
        return
    scope = spot.scope(reads[0])
    rewrite = Rewrite(scope)
    for read in reads:
        uses, name = uses_of(scope, read), bare(read.value)
        if any(use.kind == "written" for use in uses):
            raise Refusal("a write through `.data` is hidden from autograd, and would not stay so")
        are_read = all(use.kind in ("operand", "described") for use in uses)
        is_saved = any(use.kind == "operand" and _may_save(scope, use.node) for use in uses)
        if not are_read or (is_saved and not is_private(scope, read.value)):
            rewrite.assume(f"nothing writes `{name}` before the backward, through `.data` or not")
        rewrite.replace(read, f"{code(read.value)}.detach()")
    yield rewrite.edit("`detach()` stands for `.data`")


def _may_save(scope: Scope, step: cst.CSTNode) -> bool:
    """Autograd saves an operand only for the gradient of another, and a sum needs none."""
    operation = Operation.of(scope, step)
    name = operation.name if operation else code(getattr(step, "operator", step)).strip()
    if name in ("+", "-", "+=", "-=", "add", "sub", *PREDICATES, *LIKES):
        return False
    if isinstance(step, cst.Comparison | cst.Assign):
        return False
    operands = operation.operands if operation else facts.arithmetic_operands(step)
    return sum(not facts.is_setting(scope, it) for it in operands) != 1
