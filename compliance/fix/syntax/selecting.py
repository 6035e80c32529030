"""What an expression needs before `torch.where` may compute it where it is not chosen."""

import functools

import libcst as cst
import torch

from compliance.fix.syntax.aliasing import is_in_place
from compliance.fix.syntax.nodes import (
    atom,
    bare,
    code,
    expression,
    literal,
    method_of,
    positional,
    walk,
)
from compliance.fix.syntax.scope import Scope

# The zero cotangent of the side that is not chosen times an infinite slope is NaN. So each of
# these gets a harmless operand there.
_HARMLESS = {
    **dict.fromkeys(("log", "log2", "log10", "sqrt", "rsqrt", "reciprocal", "pow", "lgamma"), "1"),
    **dict.fromkeys(("exp", "expm1", "sinh", "cosh", "log1p", "erfinv"), "0"),
    **dict.fromkeys(("acos", "asin", "atanh", "arccos", "arcsin", "arctanh"), "0"),
    **{"acosh": "2", "logit": "0.5"},
}
_PREDICATES = {"isnan", "isinf", "isfinite", "isclose", "eq", "ne", "lt", "le", "gt", "ge", "bool"}
_PREDICATES |= {"any", "all", "logical_and", "logical_or", "logical_not", "logical_xor"}
_CONVERSIONS = {
    "to",
    "type",
    "type_as",
    "float",
    "double",
    "half",
    "long",
    "int",
    "detach",
    "clone",
}
_CONVERSIONS |= {"zeros_like", "ones_like", "full_like", "unsqueeze", "squeeze", "where", "finfo"}


def name_called(call: cst.Call) -> str:
    return code(call.func).rpartition(".")[2].strip()


@functools.cache
def is_elementwise(name: str) -> bool:
    packet = None if name.startswith("_") else getattr(torch.ops.aten, name, None)
    overloads = [getattr(packet, it) for it in getattr(packet, "overloads", list)()]
    is_tagged = any(torch.Tag.pointwise in overload.tags for overload in overloads)
    is_known = name in _CONVERSIONS or name in _HARMLESS or name in _PREDICATES - {"any", "all"}
    return (is_tagged or is_known) and not is_in_place(name)


def is_boolean(scope: Scope, node: cst.CSTNode) -> bool:
    if isinstance(node, cst.Call) and name_called(node) in _PREDICATES:
        return True
    if isinstance(node, cst.UnaryOperation | cst.BinaryOperation | cst.Subscript | cst.Call):
        method = method_of(node)
        parts = [getattr(node, it, None) for it in ("expression", "left", "value")]
        keeps = method and method[1] in ("squeeze", "unsqueeze", "expand", "expand_as", "view", "t")
        first = method[0] if method and keeps else next(filter(None, parts), None)
        return first is not None and is_boolean(scope, first)
    return isinstance(node, cst.Comparison) or scope.dtypes.get(code(node)) is torch.bool


def aligned(mask: str, dim: int, tensor: str) -> list[str]:
    """A mask that is an index starts at a dimension, where broadcasting starts at the last."""
    held = atom(mask)
    if dim < 0:
        return [f"{held}[...{', None' * (-1 - dim)}]" if dim < -1 else mask]
    missing = f"{tensor}.dim() - {held}.dim(){f' - {dim}' * bool(dim)}"
    return [mask, f"{held}.unsqueeze(-1)", f"{held}[(...,) + (None,) * ({missing})]"]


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
