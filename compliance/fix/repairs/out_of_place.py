"""`y += w` and `y.mul_(w)` on a temporary compute a new `y`.

Safe if a known operator made `y`, nothing else can see it, and the step is elementwise. `w` may be
anything. Where `y` may be no tensor, the old step stays for that case.
"""

from collections.abc import Iterator

import libcst as cst
import torch

from compliance.fix.assumptions import Waiver
from compliance.fix.spot import Spot
from compliance.fix.syntax import facts, nodes
from compliance.fix.syntax.aliasing import require_temporary
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.helpers import AS_WRITTEN
from compliance.fix.syntax.likeness import are_alike
from compliance.fix.syntax.nodes import arguments, assigned, code, method_of, name_called, names_in
from compliance.fix.syntax.operators import PREDICATES, is_elementwise, is_in_place, is_random
from compliance.fix.syntax.rewriting import Rewrite
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.writes import operator_of

_DRAWS = {"normal_": "randn_like", "uniform_": "rand_like"}
_KEEP_LAYOUT = ("index_fill", "index_put")


def edits(spot: Spot) -> Iterator[Edit]:
    for node in spot.nodes(cst.AugAssign):
        is_write = spot.scope(node).is_tensor(node.target) and operator_of(node) != "@"
        if isinstance(node.target, cst.Name) and is_write:
            yield _of_assignment(spot.scope(node), node, node.target)
    for call in spot.nodes(cst.Call):
        outer = spot.source.parent(spot.source.parent(call))
        if _receiver(call) and _receiver(outer) is not call:
            yield from _of_chain(spot.scope(call), call)


def _of_assignment(scope: Scope, node: cst.AugAssign, target: cst.Name) -> Edit:
    name, sign = target.value, operator_of(node)
    rewrite = Rewrite(scope, require_temporary(scope, target, node, name))
    value = nodes.operation(name, sign, code(node.value))
    new = f"{name} = {_as_written(rewrite, value, name, target, [node.value])}"
    line = scope.source.line_of(node)
    if facts.is_tensor(scope, target) or nodes.only(line) is not node:
        rewrite.need_tensor(target)
        rewrite.replace(node, new)
    else:
        test = f"isinstance({name}, {rewrite.torch}.Tensor)"
        choice = nodes.statement(f"if {test}:\n    {new}\nelse:\n    {code(node)}")
        rewrite.changes[line] = [choice]
    return rewrite.edit(f"`{sign}=` is out of place")


def _of_chain(scope: Scope, last: cst.Call) -> Iterator[Edit]:
    """All of `y.mul_(a).add_(b)`."""
    steps, root = [last], _receiver(last) or last
    while isinstance(root, cst.Call) and (receiver := _receiver(root)):
        steps, root = [root, *steps], receiver
    parent, name = scope.source.parent(last), root.value if isinstance(root, cst.Name) else ""
    is_statement = isinstance(parent, cst.Expr)
    changing = [it for it in steps if _must_change(scope, it)]
    if (is_statement and not name) or not changing or not all(map(_has_twin, changing)):
        return
    is_rebound = is_statement or [code(target) for target, _ in assigned(parent)] == [name]
    if any(name in names_in(arg) for step in steps[1:] for arg in step.args):
        raise Refusal(f"a later step reads `{name}` after it is written")
    rewrite = Rewrite(scope, require_temporary(scope, root, steps[0], name * is_rebound))
    value = nodes.atom(code(root))
    for step in steps:
        if step in changing:
            value = _out_of_place(rewrite, step, rewrite.named("result", value, last), root)
        else:
            value = f"{value}.{name_called(step)}({', '.join(arguments(step))})"
    rewrite.replace(*((parent, f"{name} = {value}") if is_statement else (last, value)))
    yield rewrite.edit(f"`{name_called(changing[0])}` is out of place")


def _out_of_place(rewrite: Rewrite, step: cst.Call, target: str, root: cst.BaseExpression) -> str:
    name, given = name_called(step), arguments(step)
    if name in _DRAWS and given in ([], ["0", "1"]):
        return f"{rewrite.torch}.{_DRAWS[name]}({target})"
    twin = name[:-1]
    value = f"{target}.{twin}({', '.join(given)})"
    if twin == "masked_fill" or not (is_elementwise(twin) or twin in _KEEP_LAYOUT):
        doubt = f"`{twin}` gives what `{name}` does, and no caller needs the memory layout"
        rewrite.assume(doubt, Waiver.STRIDES)
    if not is_elementwise(twin) and twin != "masked_fill":
        return f"{value}.to({target}.dtype)"  # autocast leaves in-place steps alone
    return _as_written(rewrite, value, target, root, [arg.value for arg in step.args])


def _as_written(
    rewrite: Rewrite, value: str, name: str, target: cst.CSTNode, operands: list[cst.BaseExpression]
) -> str:
    """A write keeps the target's dtype, and refuses an operand that would change its shape."""
    scope = rewrite.scope
    tensors = (it for it in operands if not facts.is_setting(scope, it))
    if all(facts.has_no_dimensions(scope, it) or are_alike(scope, it, target) for it in tensors):
        return f"{nodes.atom(value)}.to({name}.dtype)"
    return rewrite.helper(AS_WRITTEN, value, name)


def _must_change(scope: Scope, step: cst.Call) -> bool:
    return is_random(name_called(step)) or any(scope.is_tensor(it.value) for it in step.args)


def _has_twin(step: cst.Call) -> bool:
    name = name_called(step)
    if name in _DRAWS and arguments(step) in ([], ["0", "1"]):
        return True
    return hasattr(torch.Tensor, name[:-1]) and name[:-1] not in (*PREDICATES, "requires_grad")


def _receiver(node: cst.CSTNode) -> cst.BaseExpression | None:
    """Of an in-place method."""
    method = method_of(node)
    return method[0] if method and is_in_place(method[1]) else None
