"""The statements that write into a tensor, and the factories that such a tensor comes from."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass

import libcst as cst

from compliance.fix.syntax import nodes
from compliance.fix.syntax.aliasing import is_in_place, sharers
from compliance.fix.syntax.nodes import assigned, code, keywords, method_of, only, positional, walk
from compliance.fix.syntax.scope import Scope

_KINDS = ("zeros", "ones", "empty", "full")
_FLOAT = re.compile(r"-?(float\(|\w+\.(inf|nan)$)")


@dataclass(frozen=True)
class Write:
    node: cst.CSTNode
    target: cst.BaseExpression
    operands: list[cst.CSTNode]


def writes_in(root: cst.CSTNode) -> Iterator[Write]:
    for node in walk(root):
        pairs = [it for it in assigned(node) if isinstance(it[0], cst.Subscript)]
        for target, value in (
            [(node.target, node.value)] if isinstance(node, cst.AugAssign) else pairs
        ):
            yield Write(node, target, [value, *getattr(target, "slice", ())])
        if isinstance(node, cst.Call) and (method := method_of(node)) and is_in_place(method[1]):
            yield Write(node, method[0], [*node.args])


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

    @property
    def texts(self) -> list[str]:
        return [code(it).strip() for it in self.indices]

    @property
    def partial(self) -> list[int]:
        """The places of the indices that leave something out."""
        return [place for place, text in enumerate(self.texts) if text not in (":", "...")]

    def dim_at(self, place: int) -> int:
        return place - len(self.texts) * ("..." in self.texts[:place])

    def along(self) -> tuple[int, cst.CSTNode] | None:
        """The dimension and the index, if it takes the whole of every other."""
        if len(self.partial) != 1 or "None" in self.texts:
            return None
        return self.dim_at(self.partial[0]), self.indices[self.partial[0]]


@dataclass(frozen=True)
class Factory:
    """`torch.zeros(size)`, `torch.zeros_like(t)`, `t.new_zeros(size)` and their like."""

    call: cst.Call
    kind: str
    size: list[cst.BaseExpression]  # the arguments that give it, if it is not `like`'s
    like: cst.BaseExpression | None
    dtype: str

    @classmethod
    def of(cls, scope: Scope, call: cst.CSTNode) -> Factory | None:
        if not isinstance(call, cst.Call):
            return None
        method, args, torch = method_of(call), positional(call), scope.source.torch
        name = scope.source.torch_function(call) or ""
        like = owner = args.pop(0) if name.endswith("_like") and args else None
        if method and method[1].startswith("new_") and not name:
            owner, name = method[0], method[1].removeprefix("new_")
        if (kind := name.removesuffix("_like")) not in _KINDS:
            return None
        dtype = f"{nodes.atom(code(owner))}.dtype" if owner else f"{torch}.get_default_dtype()"
        if kind == "full":
            fill = keywords(call).get("fill_value") or args.pop()
            is_float = isinstance(nodes.literal(fill), float) or _FLOAT.match(code(fill))
            if not (owner or is_float):
                dtype = f"{torch}.tensor({code(fill)}).dtype"
        given = keywords(call).get("dtype")
        return cls(call, kind, args, like, code(given) if given else dtype)

    def size_at(self, dim: int) -> str | None:
        """As it is written."""
        sizes = (nodes.elements(self.size[0]) if len(self.size) == 1 else None) or self.size
        return code(sizes[dim]) if -len(sizes) <= dim < len(sizes) else None


def unused_factory(scope: Scope, name: str, at: cst.CSTNode) -> tuple[Factory, cst.CSTNode] | None:
    """The factory that `name` holds at `at`, with its line, if nothing has read it until then."""
    source, (held, on_entry) = scope.source, scope.reaching(name, at)
    if len(held) != 1 or on_entry or not (factory := Factory.of(scope, held[0].value)):
        return None
    line, here = source.line_of(held[0].node), source.line_of(at)
    is_alone = only(line) is held[0].node and len(assigned(held[0].node)) == 1
    is_read = any(
        source.is_before(line, it) and source.is_before(it, here) for it in scope.reads(name)
    )
    return (
        (factory, line)
        if is_alone and source.parent(line) is source.parent(here) and not is_read
        else None
    )
