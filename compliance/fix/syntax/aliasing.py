"""Whether anyone could tell a write into a tensor from a new tensor under the same name.

The calls that verify an edit take only some paths. This reads them all.
"""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.assumptions import Assumption
from compliance.fix.syntax import facts
from compliance.fix.syntax.nodes import code, elements, keywords, name_called, positional
from compliance.fix.syntax.operators import MAY_SHARE, VIEW_ATTRIBUTES, Operation, is_in_place
from compliance.fix.syntax.scope import Binding, Scope
from compliance.fix.syntax.source import Refusal
from compliance.fix.syntax.uses import uses_of

_ITERATE = ("zip", "enumerate", "reversed", "list", "tuple", "next", "iter")
_LOOK_UP = ("get", "pop", "numpy", "rearrange")


def bases(scope: Scope, node: cst.BaseExpression) -> list[cst.BaseExpression]:
    """The variables, attributes and new tensors whose memory an expression may share."""
    parts = elements(node)
    if isinstance(node, cst.Subscript | cst.NamedExpr):
        parts = [node.value]
    elif isinstance(node, cst.Attribute):
        parts = [node.value] if node.attr.value in VIEW_ATTRIBUTES else None
    elif isinstance(node, cst.IfExp):
        parts = [node.body, node.orelse]
    elif isinstance(node, cst.BooleanOperation):
        parts = [node.left, node.right]
    elif isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Plus):
        parts = [node.expression]
    elif isinstance(node, cst.ListComp | cst.GeneratorExp):
        parts = [node.elt]
    elif isinstance(node, cst.Call):
        parts = _shared_by_call(scope, node)
    return [node] if parts is None else [it for part in parts for it in bases(scope, part)]


def _shared_by_call(scope: Scope, call: cst.Call) -> list[cst.BaseExpression] | None:
    name, given, operation = name_called(call), positional(call), Operation.of(scope, call)
    if code(call.func) in _ITERATE or name in ("broadcast_tensors", "meshgrid"):
        return given
    if name == "einsum":  # of one tensor, it may be a view
        return given[1:] if len(given) == 2 else None
    if operation and "out" in keywords(call):
        return [keywords(call)["out"]]
    if operation and (name in MAY_SHARE or is_in_place(name)):
        return operation.operands[:1]
    if operation and operation.has_effect and "requires_grad" not in keywords(call):
        return operation.operands[:1]
    if name in _LOOK_UP or name in MAY_SHARE or is_in_place(name):
        is_method = isinstance(call.func, cst.Attribute) and not scope.source.qualified(call.func)
        return (
            [call.func.value] if isinstance(call.func, cst.Attribute) and is_method else given[:1]
        )
    return None


def sharers(scope: Scope, node: cst.BaseExpression) -> Iterator[cst.BaseExpression]:
    """`bases`, and those of whatever a variable among them was bound to."""
    pending, seen = bases(scope, node), set()
    while pending:
        if (base := pending.pop()) not in seen:
            seen.add(base)
            yield base
            for it in scope.reaching(base.value, base)[0] if isinstance(base, cst.Name) else ():
                pending += bases(scope, it.value)


def origins(scope: Scope, target: cst.BaseExpression) -> list[cst.BaseExpression]:
    """The expressions that may have made its memory. It refuses memory from outside."""
    found = []
    for base in sharers(scope, target):
        is_name = isinstance(base, cst.Name)
        is_given = is_name and scope.reaching(code(base), base)[1] and code(base) != "None"
        if is_given or isinstance(base, cst.Attribute) or code(base) in scope.not_local:
            raise Refusal(f"the caller may see the write into `{code(base)}`, so it stays")
        found += [] if is_name else [base]
    return found


def is_new(scope: Scope, origin: cst.BaseExpression) -> bool:
    """Whether a known operator made it. A helper or a module may return what it was given."""
    if operation := Operation.of(scope, origin):
        return operation.makes_new or operation.name == "einsum"
    operands = facts.arithmetic_operands(origin)
    return facts.is_number(scope, origin) or (bool(operands) and not any(map(elements, operands)))


def is_private(scope: Scope, node: cst.BaseExpression) -> bool:
    """Whether the function made the tensor, never writes it, and lets nobody else have it."""
    try:
        made = origins(scope, node)
    except Refusal:
        return False
    kinds = {use.kind for it in made for use in uses_of(scope, it)}
    return all(is_new(scope, it) for it in made) and kinds <= {"described", "operand"}


def require_temporary(
    scope: Scope, target: cst.BaseExpression, at: cst.CSTNode, rebound: str = ""
) -> list[Assumption]:
    """Refuses if the write into `target` at `at` may be seen, other than through `rebound`.

    It returns what has to be assumed of the calls that the source says nothing of.
    """
    source, made = scope.source, origins(scope, target)
    names = [it for it in sharers(scope, target) if isinstance(it, cst.Name)]
    group = {binding for it in names for binding in scope.reaching(it.value, it)[0]}
    # In these, the memory may last from one round to the next.
    loops = {
        loop
        for loop in scope.loops(at)
        if any(loop not in scope.loops(it) or not source.is_before(it, at) for it in made)
    }

    def is_earlier(node: cst.CSTNode) -> bool:
        return source.is_before(node, at) or not loops.isdisjoint(scope.loops(node))

    for binding in scope.bindings:
        aliases = (it for it in bases(scope, binding.value) if isinstance(it, cst.Name))
        shares = any(group.intersection(scope.reaching(it.value, it)[0]) for it in aliases)
        if (shares or binding.value in made) and is_earlier(binding.value):
            group.add(binding)
    _require_unread(scope, group, at, rebound)
    _require_same_grad_mode(scope, made, at)
    doubts = [f"`{_maker(it)}` returns a new tensor" for it in made if not is_new(scope, it)]
    for kind, node in (use for it in made for use in uses_of(scope, it)):
        holder = source.parent(node)
        is_stored = isinstance(holder, cst.AssignTarget)  # that comes last, though it stands first
        if not is_earlier(source.parent(holder) if is_stored else node):
            continue
        if kind == "passed":
            doubts.append(f"`{_maker(node)}` neither keeps nor returns the written tensor")
        elif isinstance(node, cst.FunctionDef | cst.Lambda):
            raise Refusal("an inner function may hold the tensor that is written")
        elif kind == "kept" or isinstance(node, cst.Yield):
            raise Refusal(f"`{code(node).strip()}` may hold the tensor that is written")
    return [Assumption(it) for it in dict.fromkeys(doubts)]


def _require_unread(scope: Scope, group: set[Binding], at: cst.CSTNode, rebound: str) -> None:
    for name in sorted({it.name.value for it in group}):
        held = group.intersection(scope.reaching(name, at)[0])
        for binding in held:
            if binding.is_item and name == rebound:
                raise Refusal(
                    f"`{name}` is an item of `{code(binding.value)}`, which the write changes"
                )
        if held and name != rebound and scope.is_read_after(name, at):
            raise Refusal(f"`{name}` may share the memory that is written, and is read later")


def _require_same_grad_mode(scope: Scope, made: list[cst.BaseExpression], at: cst.CSTNode) -> None:
    """A tensor that is written under `no_grad` keeps its graph, and a new one has none."""
    for block in (it for it in scope.source.ancestors(at) if isinstance(it, cst.With)):
        head = ", ".join(code(it.item) for it in block.items)
        if "autocast" not in head and any(block not in scope.source.ancestors(it) for it in made):
            raise Refusal(f"the tensor is made outside `with {head}`, and written inside it")


def _maker(node: cst.CSTNode) -> str:
    return code(node.func if isinstance(node, cst.Call) else node)
