"""`.item()`, `float()`, `math.sqrt` and `max` in arithmetic become operators on tensors.

Unsafe, as a Python number has a wider range than a float16 or a uint8. Safe only for the likes of
`x / x.abs().max().item()`: a reduction of `x`, read with `.item()`, that meets nothing but `x`.
"""

from collections.abc import Iterator

import libcst as cst
import torch

from compliance.fix.assumptions import Waiver
from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.aliasing import is_private
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.likeness import are_alike
from compliance.fix.syntax.nodes import (
    assigned,
    atom,
    code,
    method_of,
    name_called,
    positional,
    read_by,
    within,
    without_reads,
)
from compliance.fix.syntax.operators import Operation
from compliance.fix.syntax.rewriting import Rewrite
from compliance.fix.syntax.scope import Scope

_PASS_IT_ON = (
    *(cst.BinaryOperation, cst.UnaryOperation, cst.Comparison, cst.ComparisonTarget, cst.IfExp),
    *(cst.BooleanOperation, cst.Element, cst.List, cst.Tuple, cst.BaseComp, cst.Arg),
)
_KEEP_DTYPE = ("max", "min", "amax", "amin", "median", "mean", "std", "var", "norm")
_BUILTINS = ("abs", "max", "min", "sum", "float", "int", "len")


def edits(spot: Spot) -> Iterator[Edit]:
    calls = [it for it in spot.nodes(cst.Call) if _is_scalar(spot.scope(it), it)]
    inner = {it for call in calls for it in within(call, cst.Call)[1:]}
    outermost = [it for it in calls if it not in inner]
    if not outermost or spot.validations():
        return
    scope = spot.scope(outermost[0])
    for call in outermost:
        _require_arithmetic(scope, call, set())
    is_exact = all(_meets_only_its_source(scope, it) for it in outermost)
    # A number takes on the dtype of what it meets.
    casts = [] if is_exact else [f".to({it}.dtype)" for it in scope.visible(outermost[0])[:1]]
    for cast in ("", *casts):
        rewrite = Rewrite(scope)
        if not is_exact:
            doubt = "the number, and what is computed from it, fits the dtype of its tensor"
            rewrite.assume(doubt, Waiver.NARROW_DTYPES, Waiver.UNLIKE_TENSORS)
        for call in outermost:
            rewrite.replace(call, _in_tensors(scope, call, cast))
        yield rewrite.edit("the value stays in a tensor")


def _meets_only_its_source(scope: Scope, call: cst.Call) -> bool:
    """The tensor that it meets then has its dtype, and computes with both as with a number."""
    read, source = read_by(call), scope.source
    reduction = Operation.of(scope, read) if name_called(call) == "item" else None
    if not reduction or reduction.name not in _KEEP_DTYPE or reduction.operands[1:]:
        return False
    tensor = reduction.operands[0]
    while (step := Operation.of(scope, tensor)) and step.name in ("abs", "detach"):
        tensor = step.operands[0]
    places: list[cst.CSTNode] = [call]
    for binding in (it for it in scope.bindings if it.value is call):
        name = binding.name.value
        if binding.is_part or name in scope.not_local or len(assigned(binding.node)) != 1:
            return False
        places = [it for it in scope.reads(name) if binding in scope.reaching(name, it)[0]]

    def meets(place: cst.CSTNode) -> bool:
        step = source.parent(place)
        if not (isinstance(step, cst.BinaryOperation) and step.right is place):
            return False
        is_same = isinstance(tensor, cst.Name) and code(step.left) == tensor.value
        is_same = is_same and are_alike(scope, step.left, tensor)
        return is_same and code(step.operator).strip() in ("+", "-", "*", "/")

    return facts.has_no_dimensions(scope, reduction.call) and all(map(meets, places))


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
        first = _as_value(scope, operands[0], first, name_called(node) == "item") + end
    if function := _of_math(scope, node):
        return f"{torch}.{function}({', '.join([first, *rest])})"
    return f"{atom(first)}.long()" if name == "int" else atom(first)


def _as_value(scope: Scope, tensor: cst.BaseExpression, text: str, is_sure: bool) -> str:
    """A number has no gradient and no shape, and stays as it is when the tensor is written."""
    is_sure = is_sure or facts.is_tensor(scope, tensor)
    text = (atom(text) if is_sure else f"{scope.source.torch}.as_tensor({text})") + ".detach()"
    text += "" if facts.has_no_dimensions(scope, tensor) else ".reshape(())"
    return text if is_private(scope, tensor) else f"{text}.clone()"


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
