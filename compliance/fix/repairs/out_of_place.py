"""`y.add_(w)` and `y += w` on a temporary become `y = y.add(w)` and `y = y + w`."""

from collections.abc import Iterator

import libcst as cst
import torch

from compliance.fix.spot import Spot
from compliance.fix.syntax.aliasing import is_in_place, own_bindings, require_temporary
from compliance.fix.syntax.edits import Edit
from compliance.fix.syntax.nodes import (
    Changes,
    arguments,
    assigned,
    atom,
    code,
    expression,
    literal,
    method_of,
    operation,
    small,
)
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.selecting import name_called
from compliance.fix.syntax.writes import operator_of

_DRAWS = {"normal_": "randn_like", "uniform_": "rand_like"}


def edits(spot: Spot) -> Iterator[Edit]:
    for node in spot.nodes(cst.AugAssign):
        if isinstance(node.target, cst.Name):
            yield from _of_assignment(spot.scope(node), node, node.target.value)
    for call in spot.nodes(cst.Call):
        outer = spot.source.parent(spot.source.parent(call))
        if _receiver(call) and _receiver(outer) is not call:
            yield from _of_chain(spot.scope(call), call)


def _of_assignment(scope: Scope, node: cst.AugAssign, name: str) -> Iterator[Edit]:
    require_temporary(scope, node.target, node, name)
    value = operation(name, operator_of(node), code(node.value))
    # A sum that starts as the number 0 has no dtype until its first term.
    is_number = any(literal(it.value) is not None for it in scope.reaching(name, node)[0])
    dtype = f'dtype=getattr({name}, "dtype", None)' if is_number else f"{name}.dtype"
    for text in (value, f"({value}).to({dtype})"):
        summary = f"`{operator_of(node)}=` is out of place"
        yield Edit(scope.source, summary, {node: small(f"{name} = {text}")})


def _of_chain(scope: Scope, last: cst.Call) -> Iterator[Edit]:
    """All of `y.mul_(a).add_(b)`."""
    root: cst.BaseExpression = last
    while receiver := _receiver(root):
        root = receiver
    parent, name = scope.source.parent(last), root.value if isinstance(root, cst.Name) else ""
    is_statement = isinstance(parent, cst.Expr)
    if is_statement and not name:
        own_bindings(scope, root)
        if isinstance(root, cst.Subscript):  # the repairs of item assignments take it from here
            is_copy = _receiver(last) is root and name_called(last) in ("copy_", "fill_")
            value = code(last.args[0].value) if is_copy else _converted(scope, last)
            change: Changes = {parent: small(f"{code(root)} = {value}")}
            yield Edit(scope.source, "the write is an item assignment", change)
        return
    is_rebound = is_statement or [code(target) for target, _ in assigned(parent)] == [name]
    require_temporary(scope, root, last, name * is_rebound)
    value = _converted(scope, last)
    models = [name] if name else scope.tensors_in(root)[:2]
    casts = (f"{atom(value)}.to({it}.dtype)" for it in models)
    for text in (value, *casts):
        change = {parent: small(f"{name} = {text}")} if is_statement else {last: expression(text)}
        yield Edit(scope.source, f"`{name_called(last)}` is out of place", change)


def _converted(scope: Scope, node: cst.BaseExpression) -> str:
    if not (isinstance(node, cst.Call) and (method := method_of(node)) and _receiver(node)):
        method = method_of(node)
        is_clone = isinstance(node, cst.Call) and method and method[1] == "clone" and not node.args
        return code(method[0] if method and is_clone else node)
    (receiver, name), args = method, arguments(node)
    if name in ("copy_", "fill_") and args and scope.is_tensor(node.args[0].value):
        target = code(receiver)
        return f"{atom(args[0])}.to({target}).expand_as({target}).clone()"
    if name in _DRAWS and args in ([], ["0", "1"]):
        return f"{scope.source.torch}.{_DRAWS[name]}({_converted(scope, receiver)})"
    if not hasattr(torch.Tensor, name[:-1]) or name == "requires_grad_":
        return code(node, {receiver: _converted(scope, receiver)} if _receiver(receiver) else {})
    assert isinstance(node.func, cst.Attribute)
    return code(node, {receiver: atom(_converted(scope, receiver)), node.func.attr: name[:-1]})


def _receiver(node: cst.CSTNode) -> cst.BaseExpression | None:
    """Of an in-place method."""
    method = method_of(node)
    return method[0] if method and is_in_place(method[1]) else None
