"""Whether anyone could tell a write into a tensor from a new tensor under the same name.

The calls that verify an edit take only some paths. This reads them all.
"""

from collections.abc import Iterator

import libcst as cst

from compliance.fix.syntax.nodes import assigned, code, elements, method_of, positional, walk
from compliance.fix.syntax.scope import Binding, Scope
from compliance.fix.syntax.source import Refusal

_VIEW_ATTRIBUTES = {"T", "mT", "H", "mH", "data", "real", "imag"}
# They return the tensor itself or a view of it, for some arguments at least.
_MAY_SHARE = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "ravel", "contiguous"),
    *("squeeze", "unsqueeze", "expand", "expand_as", "broadcast_to", "broadcast_tensors"),
    *("t", "transpose", "permute", "movedim", "moveaxis", "swapaxes", "swapdims", "adjoint"),
    *("narrow", "select", "diagonal", "unfold", "as_strided", "split", "chunk", "unbind"),
    *("tensor_split", "detach", "to", "type", "type_as", "cpu", "cuda", "conj", "positive"),
    *("float", "double", "half", "bfloat16", "long", "int", "bool", "as_tensor", "asarray"),
    *("atleast_1d", "atleast_2d", "atleast_3d", "view_as_real", "view_as_complex", "dropout"),
    *("from_numpy", "numpy", "get", "pop", "rearrange"),
}
_KEEPS = {"append", "extend", "insert", "update", "setdefault", "save_for_backward"}


def is_in_place(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def bases(scope: Scope, node: cst.BaseExpression) -> list[cst.BaseExpression]:
    """The variables, attributes and new tensors whose memory an expression may share."""
    method, parts = method_of(node), elements(node)
    if isinstance(node, cst.Subscript):
        parts = [node.value]
    elif isinstance(node, cst.Attribute):
        parts = [node.value] if node.attr.value in _VIEW_ATTRIBUTES else None
    elif isinstance(node, cst.IfExp):
        parts = [node.body, node.orelse]
    elif isinstance(node, cst.BooleanOperation):
        parts = [node.left, node.right]
    elif isinstance(node, cst.Call):
        imported = scope.source.qualified(node.func)
        name = (imported or code(node.func)).rpartition(".")[2]
        if name in _MAY_SHARE or is_in_place(name) or name in ("zip", "enumerate", "reversed"):
            parts = (
                [method[0]]
                if method and not imported
                else positional(node)[: 1 if imported else None]
            )
    return [node] if parts is None else [it for part in parts for it in bases(scope, part)]


def sharers(scope: Scope, node: cst.BaseExpression) -> Iterator[cst.BaseExpression]:
    """`bases`, and those of whatever a variable among them was bound to."""
    pending, seen = bases(scope, node), set()
    while pending:
        if (base := pending.pop()) not in seen:
            seen.add(base)
            yield base
            for it in scope.reaching(base.value, base)[0] if isinstance(base, cst.Name) else ():
                pending += bases(scope, it.value)


def own_bindings(scope: Scope, target: cst.BaseExpression) -> set[Binding]:
    """Those that may name its memory. It refuses memory that the function did not make."""
    found: set[Binding] = set()
    for base in sharers(scope, target):
        held, is_given = scope.reaching(base.value, base) if isinstance(base, cst.Name) else ([], 0)
        if is_given or isinstance(base, cst.Attribute) or code(base) in scope.not_local:
            raise Refusal(f"the caller may see the write into `{code(base)}`, so it stays")
        found.update(held)
    return found


def require_temporary(
    scope: Scope, target: cst.BaseExpression, at: cst.CSTNode, rebound: str = ""
) -> None:
    """Refuses if the write into `target` at `at` may be seen, other than through `rebound`."""
    group = own_bindings(scope, target)
    is_before, own = scope.source.is_before, [it.node for it in group]
    # In these, the memory may last from one round to the next.
    loops = {
        loop
        for loop in scope.loops(at)
        if any(loop not in scope.loops(it) or not is_before(it, at) for it in own)
    }

    def is_alias(value: cst.BaseExpression) -> bool:
        names = (it for it in bases(scope, value) if isinstance(it, cst.Name))
        shares = any(group.intersection(scope.reaching(it.value, it)[0]) for it in names)
        return shares and (is_before(value, at) or not loops.isdisjoint(scope.loops(value)))

    for binding in scope.bindings:
        if is_alias(binding.value):
            group.add(binding)
    for name in sorted({it.name.value for it in group} - {rebound}):
        if group.intersection(scope.reaching(name, at)[0]) and scope.is_read_after(name, at):
            raise Refusal(f"`{name}` may share the memory that is written, and is read later")
    for holder, value in _kept(scope):
        if is_alias(value):
            raise Refusal(f"`{holder}` may hold the tensor that is written")


def _kept(scope: Scope) -> Iterator[tuple[str, cst.BaseExpression]]:
    """What is put into a container or an attribute, with that."""
    for node in walk(scope.function.body):
        if isinstance(node, cst.Call) and (method := method_of(node)) and method[1] in _KEEPS:
            yield from ((code(method[0]), arg.value) for arg in node.args)
        if isinstance(node, cst.DictElement):
            yield "a dict", node.value
        for target, value in assigned(node):
            is_item = isinstance(target, cst.Subscript) and not scope.is_tensor(target.value)
            if is_item or isinstance(target, cst.Attribute):
                yield code(target), value
