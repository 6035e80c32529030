"""`if (x < 0).any(): raise` asks a helper, which looks at every row under vmap.

Unsafe: while the code is compiled, or has fake or meta tensors, there is no value, and no check.
"""

from collections.abc import Iterator
from itertools import pairwise

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.helpers import IS_EVER
from compliance.fix.syntax.nodes import (
    arguments,
    atom,
    bare,
    code,
    expression,
    name_called,
    without_reads,
)
from compliance.fix.syntax.rewriting import Rewrite
from compliance.fix.syntax.selecting import reads_a_tensor


def edits(spot: Spot) -> Iterator[Edit]:
    for node in spot.validations():
        rewrite = Rewrite(spot.scope(node))
        if not reads_a_tensor(rewrite.scope, node.test):
            continue
        rewrite.assume("the check may be skipped under torch.compile and torch.export")
        rewrite.assume(
            "`torch.func.debug_unwrap`, of torch 2.7 and later, may serve beyond debugging"
        )
        if isinstance(node, cst.Assert):
            text = f"not {atom(_ever(rewrite, node.test, False))}"
        else:
            text = _ever(rewrite, node.test, True)
        rewrite.changes[node.test] = expression(text)
        yield rewrite.edit("the validation looks at every row, and at none that has no values")


def _ever(rewrite: Rewrite, test: cst.BaseExpression, answer: bool) -> str:
    """Whether the test has this answer in some row."""
    scope = rewrite.scope
    if not reads_a_tensor(scope, test):
        return code(test) if answer else f"not {atom(code(test))}"
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return _ever(rewrite, test.expression, not answer)
    test = _unchained(test)
    if isinstance(test, cst.BooleanOperation):
        needs_both = isinstance(test.operator, cst.And) == answer
        # Two reads have to be true of the same row.
        if not (needs_both and all(reads_a_tensor(scope, it) for it in (test.left, test.right))):
            sides = [_ever(rewrite, it, answer) for it in (test.left, test.right)]
            if needs_both:
                sides = [f"({it})" if " or " in it else it for it in sides]
            return (" and " if needs_both else " or ").join(sides)
    return rewrite.helper(IS_EVER, _as_tensor(rewrite, test), str(answer))


def _as_tensor(rewrite: Rewrite, test: cst.BaseExpression) -> str:
    """The test, with its answer in a tensor."""
    test = _unchained(test)
    if not reads_a_tensor(rewrite.scope, test):
        raise Refusal(f"`{bare(test)}` decides whether a later part of the test is computed")
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return f"{atom(_as_tensor(rewrite, test.expression))}.logical_not()"
    if isinstance(test, cst.BooleanOperation):
        name = "and" if isinstance(test.operator, cst.And) else "or"
        left, right = (_as_tensor(rewrite, it) for it in (test.left, test.right))
        return f"{atom(left)}.logical_{name}({bare(expression(right))})"
    if isinstance(test, cst.Call) and name_called(test) == "allclose":
        return (
            f"{code(test.func).removesuffix('allclose')}isclose({', '.join(arguments(test))}).all()"
        )
    is_builtin = isinstance(test, cst.Call) and code(test.func) in ("any", "all")
    if (
        isinstance(test, cst.Call)
        and is_builtin
        and not isinstance(test.args[0].value, cst.BaseComp)
    ):
        return f"{atom(code(test.args[0].value))}.{code(test.func)}()"
    return bare(without_reads(test))


def _unchained(test: cst.BaseExpression) -> cst.BaseExpression:
    """`a < b < c` as `a < b and b < c`."""
    if not (isinstance(test, cst.Comparison) and test.comparisons[1:]):
        return test
    values = [test.left, *(it.comparator for it in test.comparisons)]
    pairs = zip(pairwise(map(code, values)), test.comparisons, strict=True)
    return expression(" and ".join(f"{a}{code(it.operator)}{b}" for (a, b), it in pairs))
