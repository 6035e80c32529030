"""`.item()`, `float()`, `math.sqrt` and `max` in arithmetic become operators on tensors."""

from collections.abc import Iterator

import libcst as cst
import torch

from compliance.fix.spot import Spot
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.nodes import (
    Changes,
    assigned,
    atom,
    code,
    expression,
    method_of,
    positional,
    read_by,
    within,
    without_reads,
)
from compliance.fix.syntax.scope import Scope

_PASS_IT_ON = (
    *(cst.BinaryOperation, cst.UnaryOperation, cst.Comparison, cst.ComparisonTarget, cst.IfExp),
    *(cst.BooleanOperation, cst.Element, cst.List, cst.Tuple, cst.BaseComp, cst.Arg),
)
_BUILTINS = ("abs", "max", "min", "sum", "float", "int", "len")


def edits(spot: Spot) -> Iterator[Edit]:
    calls = [it for it in spot.nodes(cst.Call) if _is_scalar(spot.scope(it), it)]
    inner = {it for call in calls for it in within(call, cst.Call)[1:]}
    if not (outermost := [it for it in calls if it not in inner]):
        return
    scope = spot.scope(outermost[0])
    for call in outermost:
        _require_arithmetic(scope, call, set())
    # A number has no gradient, shape or dtype of its own.
    casts = [f".to({name}.dtype)" for name in scope.visible(outermost[0])[:2]]
    for end in ("", ".detach()", ".detach().squeeze()"):
        for cast in ("", *casts):
            changes: Changes = {
                it: expression(_in_tensors(scope, it, end + cast)) for it in outermost
            }
            yield Edit(scope.source, "the value stays in a tensor", changes)


def _is_scalar(scope: Scope, call: cst.Call) -> bool:
    """Whether it makes a Python number of a tensor, or compares tensors as numbers."""
    is_python = read_by(call) or _of_math(scope, call) or code(call.func) in ("max", "min")
    operands = [read] if (read := read_by(call)) else positional(call)
    return bool(is_python) and any(scope.is_tensor(without_reads(it)) for it in operands)


def _of_math(scope: Scope, call: cst.Call) -> str | None:
    home, _, name = (scope.source.qualified(call.func) or "").partition(".")
    return name if home == "math" and hasattr(torch, name) else None


def _in_tensors(scope: Scope, node: cst.BaseExpression, end: str) -> str:
    if not (isinstance(node, cst.Call) and _is_scalar(scope, node)):
        calls = [it for it in within(node, cst.Call) if _is_scalar(scope, it)]
        return code(node, {it: _in_tensors(scope, it, end) for it in calls})
    read = read_by(node)
    operands = [read] if read else positional(node)
    first, *rest = (_in_tensors(scope, it, end) for it in operands)
    torch, name = scope.source.torch, code(node.func)
    if name in ("max", "min"):
        tensors = [scope.is_tensor(without_reads(it)) for it in operands]
        if len(operands) != 2:
            raise Refusal(f"`{name}` does not have two operands")
        if all(tensors):
            return f"{torch}.{name}imum({first}, {rest[0]})"
        tensor, bound = (first, rest[0]) if tensors[0] else (rest[0], first)
        return f"{atom(tensor)}.clamp({'min' if name == 'max' else 'max'}={bound})"
    if scope.is_tensor(operands[0]):  # or else a read inside it has been given the end
        is_sure = not scope.may_be_number(operands[0])
        first = (atom(first) if is_sure else f"{torch}.as_tensor({first})") + end
    if function := _of_math(scope, node):
        return f"{torch}.{function}({', '.join([first, *rest])})"
    return f"{atom(first)}.long()" if name == "int" else atom(first)


def _require_arithmetic(scope: Scope, node: cst.CSTNode, seen: set[str]) -> None:
    """Refuses if the number may get to where a tensor would act otherwise, such as a message."""
    parent = scope.source.parent(node)
    method = method_of(parent)
    names = [code(target) for target, _ in assigned(parent)]
    if isinstance(parent, cst.AugAssign):
        names = [] if scope.is_tensor(parent.target) else [code(parent.target)]
    if method and method[1] == "append":
        names = [code(method[0])]
    if names and all(name.isidentifier() and name not in scope.not_local for name in names):
        for name in {*names} - seen:
            seen.add(name)
            for read in scope.reads(name):
                _require_arithmetic(scope, read, seen)
    elif (isinstance(parent, _PASS_IT_ON) and not within(parent, cst.SimpleString)) or (
        isinstance(parent, cst.Call) and (code(parent.func) in _BUILTINS or _of_math(scope, parent))
    ):
        _require_arithmetic(scope, parent, seen)
    elif not (isinstance(parent, cst.If | cst.Attribute) or _meets_a_tensor(scope, node, parent)):
        raise Refusal("the number is needed as a number, and not only in arithmetic")


def _meets_a_tensor(scope: Scope, node: cst.CSTNode, parent: cst.CSTNode) -> bool:
    if isinstance(parent, cst.Call) and scope.is_tensor(parent.func):
        return True
    is_store = isinstance(parent, cst.AugAssign) or any(
        isinstance(target, cst.Subscript) and scope.is_tensor(target)
        for target, _ in assigned(parent)
    )
    return is_store or bool(scope.source.torch_function(parent)) or scope.is_tensor(node)
