"""Divides a forward's statements between `forward` and `setup_context`.

`setup_context` gets the lines about ctx, and those that compute what they read, unless that is an
input or an output.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import libcst as cst

from compliance.fix.splitting.forward import OUTPUT, Forward
from compliance.fix.splitting.methods import setup_context, with_body, without_ctx
from compliance.fix.syntax import nodes
from compliance.fix.syntax.aliasing import origins
from compliance.fix.syntax.nodes import (
    code,
    name_called,
    names_in,
    only,
    replaced,
    statement,
    within,
)
from compliance.fix.syntax.operators import is_elementwise, is_random
from compliance.fix.syntax.scope import bindings_in
from compliance.fix.syntax.source import Refusal
from compliance.fix.syntax.writes import writes_in

_FREE = {"size", "dim", "numel", "len", "list", "tuple", "isinstance", "tensor", "as_tensor"}
_FREE |= {"view", "reshape", "expand", "expand_as", "contiguous", "t", "transpose", "flatten"}
_FREE |= {"squeeze", "unsqueeze", "finfo"}


@dataclass(frozen=True)
class Split:
    methods: list[cst.FunctionDef]
    intermediates: list[str]  # what the lines about ctx read, and `setup_context` must compute
    costly: list[str]  # the variables that both compute, by more than elementwise steps
    hazard: str | None  # why `setup_context` may compute other values than `forward` did


@dataclass
class _Flow:
    """At a point in the function, as seen from its end."""

    needed: set[str] = field(default_factory=set)
    final: dict[str, str] = field(default_factory=dict)  # variables that are returned as they are
    has_more: bool = False  # whether `setup_context` goes on after this point

    def copy(self) -> _Flow:
        return replace(self, needed={*self.needed}, final={**self.final})


def split(forward: Forward) -> Split:
    slicer, flow = _Slicer(forward), _Flow()
    body, new = slicer.block(forward.function.body.body, flow), without_ctx(forward)
    bound, left = ({it.name.value for it in bindings_in(f.body)} for f in (forward.function, new))
    return Split(
        [new, setup_context(forward, body, flow.needed)],
        [it for it in slicer.read if it in bound],
        [it for it in slicer.costly if it in left],
        _hazard(forward, body, new),
    )


def _hazard(forward: Forward, body: Sequence[cst.CSTNode], new: cst.FunctionDef) -> str | None:
    """The samples may not take the branch in which it shows."""
    calls = [
        it for line in body for it in within(line, cst.Call) if forward.ctx not in names_in(it)
    ]
    draws = [
        any(is_random(name_called(it)) for it in each) for each in (calls, within(new, cst.Call))
    ]
    if all(draws):
        return "`setup_context` would draw other random numbers than `forward` did"
    parts = (it for line in body for it in nodes.walk(line))
    steps = [*calls, *(it for it in parts if isinstance(it, cst.BinaryOperation | cst.Comparison))]
    try:
        for write in (
            writes_in(forward.original) if any(map(forward.scope.is_tensor, steps)) else ()
        ):
            if forward.scope.is_tensor(write.target):
                origins(forward.scope, write.target)
    except Refusal:
        return "`setup_context` would compute with an input that `forward` may have written"
    return None


class _Slicer:
    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self.read: dict[str, None] = {}
        self.costly: list[str] = []

    def block(self, statements: Sequence[cst.CSTNode], flow: _Flow) -> list[cst.CSTNode]:
        kept = [self._statement(it, flow) for it in reversed(statements)]
        return [it for it in reversed(kept) if it is not None]

    def _statement(self, line: cst.CSTNode, flow: _Flow) -> cst.CSTNode | None:
        forward, node = self._forward, only(line)
        if isinstance(line, cst.If):
            return self._branch(line, flow)
        if isinstance(line, cst.With):
            inner = self.block(line.body.body, flow)
            return with_body(self._reading(line, flow, line.items), inner) if inner else None
        if isinstance(node, cst.Return):
            flow.needed, flow.final = set(), self._returned(node)
            return statement("return") if flow.has_more else None
        if forward.is_about_ctx(line):
            names = (it.value for it in within(line, cst.Name))
            self.read |= dict.fromkeys(it for it in names if it not in flow.final)
            return self._reading(line, flow, [line])
        if forward.ctx in names_in(line) or (node is None and _returns(line)):
            raise Refusal(f"`{code(line).strip().splitlines()[0]}` cannot do without ctx")
        bound = {it.name.value for it in bindings_in(line)}
        changed = bound | {it for it in _written(line) if not forward.is_input(it)}
        flow.final = {name: it for name, it in flow.final.items() if name not in bound}
        if not (wanted := changed & flow.needed):
            return None
        calls = map(name_called, within(line, cst.Call))
        is_cheap = node is not None and all(it in _FREE or is_elementwise(it) for it in calls)
        if not is_cheap or within(line, cst.MatrixMultiply):
            self.costly += sorted(wanted - {*self.costly})
        flow.needed -= bound if node else set()
        reads = (
            [value for _, value in nodes.assigned(node)] if node and changed == bound else [line]
        )
        return self._reading(line, flow, reads)

    def _branch(self, line: cst.If, flow: _Flow) -> cst.If | None:
        first, second, other = flow.copy(), flow.copy(), line.orelse
        body = self.block(line.body.body, first)
        if isinstance(other, cst.Else):
            rest = self.block(other.body.body, second)
            other = with_body(other, rest) if rest else None
        elif other:
            other = self._branch(other, second)
        flow.needed = first.needed | second.needed
        flow.final = dict(first.final.items() & second.final.items())
        if not (body or other):
            return None
        return with_body(self._reading(line, flow, [line.test]), body).with_changes(orelse=other)

    def _reading(self, line: nodes.Node, flow: _Flow, parts: Sequence[cst.CSTNode]) -> nodes.Node:
        """The line, with `output` for the variables that it stands for."""
        names = [it for part in parts for it in within(part, cst.Name)]
        flow.needed |= {it.value for it in names if it.value not in flow.final}
        flow.has_more = True
        final = (it for it in names if it.value in flow.final)
        return replaced(line, {it: nodes.expression(flow.final[it.value]) for it in final})

    def _returned(self, node: cst.Return) -> dict[str, str]:
        parts = node.value and nodes.elements(node.value)
        places = {code(it): f"{OUTPUT}[{index}]" for index, it in enumerate(parts or ())}
        places = places or {code(it): OUTPUT for it in filter(None, [node.value])}
        return {name: it for name, it in places.items() if not self._forward.is_input(name)}


def _written(line: cst.CSTNode) -> set[str]:
    """The variables whose contents it changes."""
    targets = [it.target for it in writes_in(line)]
    targets += [
        it.value for it in within(line, cst.Arg) if it.keyword and it.keyword.value == "out"
    ]
    methods = (nodes.method_of(it.value) for it in within(line, cst.Expr))
    targets += [it[0] for it in methods if it and it[1] in ("append", "extend", "insert")]
    return {it.value for target in targets for it in within(target, cst.Name)[:1]}


def _returns(line: cst.CSTNode) -> bool:
    return not isinstance(line, cst.FunctionDef) and bool(within(line, cst.Return))
