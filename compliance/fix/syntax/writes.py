"""The statements that write into a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from compliance.fix.syntax import nodes
from compliance.fix.syntax.aliasing import sharers
from compliance.fix.syntax.nodes import assigned, code, method_of, walk
from compliance.fix.syntax.operators import is_in_place
from compliance.fix.syntax.scope import Scope


@dataclass(frozen=True)
class Write:
    node: cst.CSTNode
    target: cst.BaseExpression
    operands: list[cst.BaseExpression]  # the values and the indices


def writes_in(root: cst.CSTNode) -> Iterator[Write]:
    for node in walk(root):
        pairs = [it for it in assigned(node) if isinstance(it[0], cst.Subscript)]
        for target, value in (
            [(node.target, node.value)] if isinstance(node, cst.AugAssign) else pairs
        ):
            parts = target.slice if isinstance(target, cst.Subscript) else ()
            indices = [it.slice.value for it in parts if isinstance(it.slice, cst.Index)]
            yield Write(node, target, [value, *indices])
        if isinstance(node, cst.Call) and (method := method_of(node)) and is_in_place(method[1]):
            yield Write(node, method[0], [arg.value for arg in node.args])


def writes_sharing(scope: Scope, target: cst.BaseExpression) -> list[Write]:
    """All in the function that may go into the same memory."""
    memory = {it for it in sharers(scope, target) if not isinstance(it, cst.Name)}
    return [it for it in writes_in(scope.function.body) if memory & {*sharers(scope, it.target)}]


def operator_of(node: cst.AugAssign) -> str:
    return code(node.operator).strip().removesuffix("=")


@dataclass(frozen=True)
class ItemAssignment:
    """`name[index] = value`. For `+=` and its like, the value is the whole new one."""

    node: cst.Assign | cst.AugAssign
    target: cst.Subscript
    name: str
    value: cst.BaseExpression

    @classmethod
    def of(cls, node: cst.CSTNode | None) -> ItemAssignment | None:
        if isinstance(node, cst.AugAssign):
            whole = nodes.operation(code(node.target), operator_of(node), code(node.value))
            target, value = node.target, nodes.expression(whole)
        elif isinstance(node, cst.Assign) and len(node.targets) == 1:
            target, value = node.targets[0].target, node.value
        else:
            return None
        if isinstance(target, cst.Subscript) and isinstance(target.value, cst.Name):
            return cls(node, target, target.value.value, value)
        return None

    @property
    def indices(self) -> list[cst.CSTNode]:
        """Expressions and slices."""
        return [getattr(it.slice, "value", it.slice) for it in self.target.slice]
