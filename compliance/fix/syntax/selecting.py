"""What an expression needs before `torch.where` may compute it where it is not chosen."""

import re

import libcst as cst
import torch

from compliance.fix.syntax.nodes import (
    bare,
    code,
    expression,
    literal,
    method_of,
    name_called,
    positional,
    walk,
    within,
    without_reads,
)
from compliance.fix.syntax.operators import PREDICATES, VIEWS
from compliance.fix.syntax.scope import Scope

# The zero cotangent of the side that is not chosen times an infinite slope is NaN. So each of
# these gets a harmless operand there.
_HARMLESS = {
    **dict.fromkeys(("log", "log2", "log10", "sqrt", "rsqrt", "reciprocal", "pow", "lgamma"), "1"),
    **dict.fromkeys(("exp", "expm1", "sinh", "cosh", "log1p", "erfinv"), "0"),
    **dict.fromkeys(("acos", "asin", "atanh", "arccos", "arcsin", "arctanh"), "0"),
    **{"acosh": "2", "logit": "0.5"},
}


def is_boolean(scope: Scope, node: cst.CSTNode) -> bool:
    """Whether it was a mask when the op ran. `facts` says if it always is."""
    if isinstance(node, cst.Call) and name_called(node) in (*PREDICATES, "any", "all"):
        return True
    if isinstance(node, cst.UnaryOperation | cst.BinaryOperation | cst.Subscript | cst.Call):
        method = method_of(node)
        parts = [getattr(node, it, None) for it in ("expression", "left", "value")]
        keeps = method and method[1] in (*VIEWS, "reshape", "flatten")
        first = method[0] if method and keeps else next(filter(None, parts), None)
        return first is not None and is_boolean(scope, first)
    return isinstance(node, cst.Comparison) or scope.dtypes.get(code(node)) is torch.bool


def reads_a_tensor(scope: Scope, test: cst.BaseExpression) -> bool:
    """Whether the truth of a test depends on a tensor's values."""
    if isinstance(test, cst.BooleanOperation):
        return reads_a_tensor(scope, test.left) or reads_a_tensor(scope, test.right)
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return reads_a_tensor(scope, test.expression)
    asks_kind = re.search(r"\bis\b|isinstance|\bis_\w+", code(test))
    return scope.is_tensor(without_reads(test)) and not asks_kind


def guarded(scope: Scope, text: str, condition: str, *, is_chosen_if: bool = True) -> str:
    """With a harmless value for each risky operand, wherever the expression is not chosen."""

    def guard(node: cst.BaseExpression) -> str:
        changes, covered = {}, set[cst.CSTNode]()
        for part in walk(node):
            for operand, harmless in () if part in covered else _risks(scope, part):
                if scope.is_tensor(operand):
                    covered.update(walk(operand))
                    sides = [bare(expression(guard(operand))), harmless][
                        :: 1 if is_chosen_if else -1
                    ]
                    changes[operand] = where(scope, condition, *sides)
        return code(node, changes)

    return guard(expression(text))


def where(scope: Scope, condition: str, first: str, second: str) -> str:
    parts = (bare(expression(it)) for it in (condition, first, second))
    return f"{scope.source.torch}.where({', '.join(parts)})"


def unnested(scope: Scope, text: str) -> list[str]:
    """Lines that name each `where` inside another, and then the expression with those names."""
    lines: dict[str, str] = {}  # the variable for each value

    def name_for(wish: str, value: str) -> str:
        return lines.setdefault(value, scope.fresh_name(wish, taken=lines.values()))

    def wheres_in(node: cst.CSTNode) -> list[cst.Call]:
        found = [
            it for it in within(node, cst.Call) if code(it.func) == f"{scope.source.torch}.where"
        ]
        return [it for it in found if len(positional(it)) == 3]

    def flat(node: cst.CSTNode) -> str:
        found = wheres_in(node)
        outermost = [it for it in found if not any(it in wheres_in(up)[1:] for up in found)]
        return code(node, {it: flat_where(it, is_inner=node is not whole) for it in outermost})

    def flat_where(call: cst.Call, is_inner: bool) -> str:
        condition, *sides = (flat(it) for it in positional(call))
        if conditions.count(code(positional(call)[0])) > 1 and not condition.isidentifier():
            condition = name_for("condition", condition)
        value = where(scope, condition, *sides)
        kept = [it for it in sides if literal(expression(it)) is None]
        is_guard = len(kept) == 1
        wish = f"safe_{kept[0] if kept[0].isidentifier() else 'value'}" if is_guard else "otherwise"
        return name_for(wish, value) if is_inner else value

    whole = expression(text)
    conditions = [code(positional(it)[0]) for it in wheres_in(whole)]
    last = flat(whole)
    return [*(f"{name} = {value}" for value, name in lines.items()), last]


def _risks(scope: Scope, node: cst.CSTNode) -> list[tuple[cst.BaseExpression, str]]:
    if isinstance(node, cst.BinaryOperation):
        if isinstance(node.operator, cst.Power):
            return [] if _is_whole(node.right) else [(node.left, "1")]
        return [(node.right, "1")] if isinstance(node.operator, cst.Divide) else []
    if not isinstance(node, cst.Call):
        return []
    method, name, operands = method_of(node), name_called(node), positional(node)
    if method and not scope.source.qualified(node.func):
        operands.insert(0, method[0])
    if name in ("div", "divide", "true_divide", "atan2"):
        return [(it, "1") for it in operands[1:2]]
    if name not in _HARMLESS or (name == "pow" and _is_whole(operands[-1])):
        return []
    return [(it, _HARMLESS[name]) for it in operands[:1]]


def _is_whole(exponent: cst.BaseExpression) -> bool:
    value = literal(exponent)
    return value is not None and value >= 1 and value == int(value)
