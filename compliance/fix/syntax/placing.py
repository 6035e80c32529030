"""Which tensor a factory call can take its device from, and whether a caller could tell."""

from collections.abc import Sequence

import libcst as cst

from compliance.fix.assumptions import Assumption, Waiver
from compliance.fix.syntax import facts
from compliance.fix.syntax.helpers import READY_FOR, SPREAD
from compliance.fix.syntax.nodes import code, elements, keywords, name_called
from compliance.fix.syntax.operators import FACTORIES, Operation, is_random
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.source import Source
from compliance.fix.syntax.uses import uses_of

_MOST_LENDERS = 2
_MOVES = {"to", "cpu", "cuda", "type", "type_as", "as_tensor", "copy_", READY_FOR, SPREAD}


def factories_on(source: Source, line: int) -> list[cst.Call]:
    """The outermost, which are those that an edit can replace together."""
    calls = [it for it in source.on_line(line, cst.Call) if source.torch_function(it) in FACTORIES]
    return [
        it for it in calls if not any(up in calls for up in source.ancestors(source.parent(it)))
    ]


def lenders(scope: Scope, calls: Sequence[cst.Call], likely: Sequence[str] = ()) -> list[str]:
    """The best few tensors: those that need the fewest assumptions, and arguments before others."""

    def doubts(name: str) -> tuple[int, bool]:
        count = sum(len(lending(scope, call, name)) for call in calls)
        return count, name.partition(".")[0] not in scope.parameters

    return sorted(likely or scope.visible(calls[0]), key=doubts)[:_MOST_LENDERS]


def lending(scope: Scope, call: cst.Call, name: str) -> list[Assumption]:
    """What has to be assumed, if the factory makes its tensor on the device of `name`."""
    found = []
    if not facts.is_tensor_at(scope, name, call):
        found.append(Assumption(f"`{name}` is always a tensor", (Waiver.NUMBERS,)))
    device = keywords(call).get("device")
    is_there = device is not None and _device_named(scope, device) == name
    if not is_there and not _meets(scope, call, name, call, set()):
        found.append(Assumption(f"`{code(call.func)}` should make its tensor where `{name}` is"))
    return found


def _device_named(scope: Scope, node: cst.BaseExpression) -> str | None:
    """The `x` of `x.device`, also through a variable."""
    if isinstance(node, cst.Name):
        value = scope.only_value(node)
        return _device_named(scope, value) if value else None
    is_device = isinstance(node, cst.Attribute) and node.attr.value == "device"
    return code(node.value) if isinstance(node, cst.Attribute) and is_device else None


def _meets(
    scope: Scope, node: cst.CSTNode, name: str, made: cst.Call, seen: set[cst.CSTNode]
) -> bool:
    """Whether all that is computed from the node meets `name` before it leaves the function."""
    if node in seen:
        return True
    seen.add(node)
    for use in uses_of(scope, node):
        if use.kind in ("returned", "passed", "kept"):
            # An in-place operator has refused another device by then.
            steps = (it.node for it in uses_of(scope, node) if it.kind == "written")
            certain = (it for it in steps if scope.runs_whenever(it, use.node))
            if not any(_joins(scope, it, name, made) for it in certain):
                return False
        elif use.kind == "operand" and not _joins(scope, use.node, name, made):
            is_value = isinstance(use.node, cst.BaseExpression)
            if not (is_value and _meets(scope, use.node, name, made, seen)):
                return False
    return True


def _joins(scope: Scope, node: cst.CSTNode, name: str, made: cst.Call) -> bool:
    """Whether the step has an operand on that device, which its result is then on too."""
    if isinstance(node, cst.Subscript):  # an index may be on the CPU, and be drawn there
        return not is_random(name_called(made)) and _is_on(scope, node.value, name, made)
    operands = (
        [node.target, node.value] if isinstance(node, cst.AugAssign) else _operands(scope, node)
    )
    return any(_is_on(scope, it, name, made) for it in operands)


def _is_on(scope: Scope, node: cst.CSTNode, name: str, made: cst.Call) -> bool:
    root = name.partition(".")[0]
    if code(node) == name and scope.reaching(root, node) == scope.reaching(root, made):
        return True
    if isinstance(node, cst.Name):
        held, on_entry = scope.reaching(node.value, node)
        earlier = [it for it in held if scope.source.is_before(it.value, node)]
        is_settled = bool(held) and earlier == held and not on_entry
        return is_settled and scope.answers.to(
            (node, name, made), lambda: all(_is_on(scope, it.value, name, made) for it in held)
        )
    if isinstance(node, cst.Subscript):
        return _is_on(scope, node.value, name, made)
    return any(_is_on(scope, it, name, made) for it in elements(node) or _operands(scope, node))


def _operands(scope: Scope, node: cst.CSTNode) -> list[cst.BaseExpression]:
    """Those that have to be on the result's device."""
    if operation := Operation.of(scope, node):
        moves = operation.name in _MOVES | FACTORIES or "device" in keywords(operation.call)
        gives_number = facts.is_number(scope, node) or operation.name in ("size", "tolist", "numpy")
        if moves or gives_number:
            return []
        return operation.operands[:1] if operation.name.endswith("_as") else operation.operands
    return facts.arithmetic_operands(node)
