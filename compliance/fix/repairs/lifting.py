"""The write stays, and goes into a copy that is batched, or a subclass, if the operands are.

Safe if a known operator made the written tensor, and nothing else can see it. That holds
for any write: through a view, to an index, or in a loop.
"""

from collections.abc import Callable, Iterator

import libcst as cst

from compliance.fix.spot import Spot
from compliance.fix.syntax import facts
from compliance.fix.syntax.aliasing import origins, require_temporary, sharers
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.helpers import AS_WRITTEN, READY_FOR
from compliance.fix.syntax.nodes import Small, arguments, code, method_of, name_called, operation
from compliance.fix.syntax.operators import VIEWS, is_in_place
from compliance.fix.syntax.rewriting import Rewrite, has_effects
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.writes import Write, operator_of, writes_in, writes_sharing

_MOST_OPERANDS = 4
_SAVE_OPERANDS = ("mul", "div", "pow", "addcmul", "addcdiv", "lerp", "clamp")


def edits(spot: Spot) -> Iterator[Edit]:
    for statement in spot.nodes(Small):
        scope, writes = spot.scope(statement), list(writes_in(statement))
        if not writes:
            continue
        others = writes_sharing(scope, writes[0].target)
        ways: list[Callable[[Scope, list[Write]], Edit | None]] = [_at_the_write, _ahead]
        if scope.loops(statement) or len({scope.source.line_of(it.node) for it in others}) > 2:
            ways.reverse()  # one copy serves them all
        found: list[Edit | None] = []
        refusals = []
        for way in ways:
            try:
                found.append(way(scope, writes))
            except Refusal as refusal:
                refusals.append(refusal)
        if refusals and not any(found):
            raise refusals[-1]
        yield from filter(None, found)


def _at_the_write(scope: Scope, writes: list[Write]) -> Edit | None:
    """The copy depends on the operands as the write does, so their tangents count too."""
    root, line = _viewed(writes[0].target), scope.source.line_of(writes[0].node)
    if any(code(_viewed(it.target)) != code(root) for it in writes):
        return None
    if isinstance(root, cst.Name):
        rewrite, name = Rewrite(scope, require_temporary(scope, root, line, root.value)), root.value
    else:  # as in `torch.zeros_like(x).scatter_(...)`
        rewrite = Rewrite(scope, require_temporary(scope, root, writes[-1].node))
        is_made_here = origins(scope, root) == [root] and rewrite.has_room_before(root)
        if not is_made_here:
            return None
        name = rewrite.named("result", code(root), root)
        rewrite.replace(root, name)
    rounds = " in each round" * bool(scope.loops(line))
    if len(writes) == 1 and code(root) == name and (value := _computed_first(rewrite, writes[0])):
        _lift(rewrite, line, name, value, [])
        return _edit(rewrite, name, writes, 1, rounds)
    operands = [it for write in writes for it in write.operands if scope.is_tensor(it)]
    if not operands or not all(map(rewrite.has_room_before, operands)):
        return None
    values = {it: rewrite.named("value", code(it), it) for it in operands}
    for operand, value in values.items():
        if code(operand) != value:
            rewrite.replace(operand, value)
        unsure = (
            text for text, it in ((name, root), (value, operand)) if not facts.is_tensor(scope, it)
        )
        _lift(rewrite, line, name, value, list(unsure))
    return _edit(rewrite, name, writes, len(values), rounds)


def _computed_first(rewrite: Rewrite, write: Write) -> str | None:
    """`y[i] *= w` becomes a plain copy, as its backward would write too. It names the value."""
    scope, node, target = rewrite.scope, write.node, write.target
    part, line = code(target), scope.source.line_of(node)
    is_plain = facts.is_tensor(scope, target) and not has_effects(scope, target)
    if isinstance(target, cst.Name) or not is_plain or not rewrite.has_room_before(node):
        return None
    if isinstance(node, cst.AugAssign) and operator_of(node) in ("*", "/", "**"):
        value, form = operation(part, operator_of(node), code(node.value)), "{} = {}"
    elif isinstance(node, cst.Call) and name_called(node)[:-1] in _SAVE_OPERANDS:
        value = f"{part}.{name_called(node)[:-1]}({', '.join(arguments(node))})"
        form = "{}.copy_({})"
    else:
        return None
    name = rewrite.named("value", rewrite.helper(AS_WRITTEN, value, part), line)
    rewrite.replace(node, form.format(part, name))
    return name


def _ahead(scope: Scope, writes: list[Write]) -> Edit | None:
    """Before the first view or loop. It is made from what the operands will come from."""
    names = [it for it in sharers(scope, writes[0].target) if isinstance(it, cst.Name)]
    if not names:
        return None
    root, writes = names[-1], writes_sharing(scope, writes[0].target)
    uses = [scope.source.line_of(it) for it in (root, *(write.node for write in writes))]
    loops = [it for it in scope.loops(uses[0]) if root.value in scope.visible(it)]
    lines = [
        it
        for it in (*loops, *uses)
        if scope.reaching(root.value, it) == scope.reaching(root.value, root)
    ]
    line = min(lines, key=lambda it: scope.source.lines(it).start, default=None)
    if line is None or scope.source.parent(line) not in scope.source.ancestors(root):
        return None
    rewrite = Rewrite(scope, require_temporary(scope, root, line, root.value))
    feeding = scope.feeding([it for write in writes for it in write.operands], line)
    given = [it for it in feeding if it.partition(".")[0] in scope.parameters and it != root.value]
    if not 0 < len(given) <= _MOST_OPERANDS:
        return None
    for name in given:
        unsure = [] if facts.is_tensor(scope, root) else [root.value]
        unsure += [] if facts.is_tensor_at(scope, name, line) else [name]
        # Detached, as the loop may have no rounds, or write what has no gradient.
        _lift(rewrite, line, root.value, f"{name}.detach()", unsure)
    return _edit(rewrite, root.value, writes, len(given), "")


def _lift(rewrite: Rewrite, line: cst.CSTNode, name: str, value: str, unsure: list[str]) -> None:
    """`unsure` are the variables that may hold something else than a tensor."""
    text = f"{name} = {rewrite.helper(READY_FOR, name, value)}"
    tests = " and ".join(f"isinstance({it}, {rewrite.torch}.Tensor)" for it in unsure)
    rewrite.put_before(line, f"if {tests}:\n    {text}" if tests else text)


def _edit(rewrite: Rewrite, name: str, writes: list[Write], copies: int, rounds: str) -> Edit:
    summary = f"`{name}` takes on the kind of tensor that is written into it"
    cost = "one more copy" if copies == 1 else f"{copies} more copies"
    return rewrite.edit(summary, [it.node for it in writes], cost=f"{cost} of `{name}`{rounds}")


def _viewed(target: cst.BaseExpression) -> cst.BaseExpression:
    """The `y` of `y[0].diagonal()`."""
    method = method_of(target)
    if method and (method[1] in VIEWS or is_in_place(method[1])):
        return _viewed(method[0])
    if isinstance(target, cst.Attribute) and target.attr.value in ("T", "mT"):
        return _viewed(target.value)
    return _viewed(target.value) if isinstance(target, cst.Subscript) else target
