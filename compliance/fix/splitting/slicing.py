"""Divides a forward's statements between `forward` and `setup_context`.

`setup_context` gets the lines about ctx, and those that compute what they read, unless that is an
input or an output.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import libcst as cst

from compliance.fix.splitting.forward import OUTPUT, Forward, is_classmethod
from compliance.fix.syntax import nodes
from compliance.fix.syntax.nodes import code, names_in, only, replaced, statement, within
from compliance.fix.syntax.scope import bindings_in
from compliance.fix.syntax.selecting import is_elementwise, name_called
from compliance.fix.syntax.source import Refusal
from compliance.fix.syntax.writes import writes_in

_FREE = {"size", "dim", "numel", "len", "list", "tuple", "isinstance", "tensor", "as_tensor"}
_FREE |= {"view", "reshape", "expand", "expand_as", "contiguous", "t", "transpose", "flatten"}


@dataclass(frozen=True)
class Split:
    methods: list[cst.FunctionDef]
    intermediates: list[str]  # what the lines about ctx read, and `setup_context` must compute
    costly: list[str]  # the variables that take more than elementwise steps to compute again
    extras: Sequence[str]  # outputs that are new
    outputs: int  # that it had before, or 0 if it returned no tuple


@dataclass
class _Flow:
    """At a point in the function, as seen from its end."""

    needed: set[str] = field(default_factory=set)
    final: dict[str, str] = field(default_factory=dict)  # variables that are returned as they are
    has_more: bool = False  # whether `setup_context` goes on after this point

    def copy(self) -> _Flow:
        return replace(self, needed={*self.needed}, final={**self.final})


def split(forward: Forward, extras: Sequence[str] = ()) -> Split:
    """`extras` become outputs too."""
    function, outputs = forward.function, 0
    if extras:
        (last,) = within(function, cst.Return)
        parts = last.value and nodes.elements(last.value)
        values = [*map(code, parts or filter(None, [last.value])), *extras]
        function = replaced(function, {last: nodes.small(f"return {', '.join(values)}")})
        outputs = len(parts or ())
        if function.returns:
            function = function.with_changes(returns=cst.Annotation(cst.Name("tuple")))
        # What hides the extra outputs also fills in the default arguments.
        given = [
            it.with_changes(default=None, equal=cst.MaybeSentinel.DEFAULT) for it in forward.inputs
        ]
        forward = replace(forward, function=function, inputs=given)
    slicer, flow = _Slicer(forward), _Flow()
    body = slicer.block(function.body.body, flow)
    methods = [_without_ctx(forward, function), _setup_context(forward, body, flow.needed)]
    bound = {it.name.value for it in bindings_in(function.body)}
    return Split(methods, [it for it in slicer.read if it in bound], slicer.costly, extras, outputs)


class _Slicer:
    def __init__(self, forward: Forward) -> None:
        self._forward = forward
        self.read: dict[str, None] = {}
        self.costly: list[str] = []

    def block(self, statements: Sequence[Any], flow: _Flow) -> list[Any]:
        kept = [self._statement(it, flow) for it in reversed(statements)]
        return [it for it in reversed(kept) if it is not None]

    def _statement(self, line: Any, flow: _Flow) -> Any:
        forward, node = self._forward, only(line)
        if isinstance(line, cst.If):
            return self._branch(line, flow)
        if isinstance(line, cst.With):
            inner = self.block(line.body.body, flow)
            return _with_body(self._reading(line, flow, line.items), inner) if inner else None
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

    def _branch(self, line: cst.If, flow: _Flow) -> Any:
        first, second, other = flow.copy(), flow.copy(), line.orelse
        body = self.block(line.body.body, first)
        if isinstance(other, cst.Else):
            rest = self.block(other.body.body, second)
            other = _with_body(other, rest) if rest else None
        elif other:
            other = self._branch(other, second)
        flow.needed = first.needed | second.needed
        flow.final = dict(first.final.items() & second.final.items())
        if not (body or other):
            return None
        return _with_body(self._reading(line, flow, [line.test]), body).with_changes(orelse=other)

    def _reading(self, line: Any, flow: _Flow, parts: Sequence[cst.CSTNode]) -> Any:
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


def _with_body(line: Any, body: Sequence[Any]) -> Any:
    return line.with_changes(body=line.body.with_changes(body=_opening(body)))


def _opening(body: Sequence[Any]) -> list[Any]:
    """A block starts with no blank line."""
    first = [
        it.with_changes(leading_lines=[c for c in it.leading_lines if c.comment]) for it in body[:1]
    ]
    return [*first, *body[1:]]


def _without_ctx(forward: Forward, function: cst.FunctionDef) -> cst.FunctionDef:
    def pruned(line: Any, unread: set[str]) -> Any:
        """None if nothing is left of it."""
        if isinstance(line, cst.If | cst.Else | cst.With | cst.FunctionDef):
            body = [it for each in line.body.body if (it := pruned(each, unread))]
            if isinstance(line, cst.If):
                line = line.with_changes(orelse=line.orelse and pruned(line.orelse, unread))
            return _with_body(line, body) if body or getattr(line, "orelse", None) else None
        targets = {code(target) for target, _ in nodes.assigned(only(line) or line)}
        calls = map(name_called, within(line, cst.Call))
        is_dead = (
            targets and targets <= unread and all(it in _FREE or is_elementwise(it) for it in calls)
        )
        return None if is_dead or forward.is_about_ctx(line) else line

    was_read = _read(function)
    new = pruned(function, set())
    while code(shorter := pruned(new, was_read - _read(new))) != code(new):
        new = shorter
    if forward.ctx in names_in(new.body):
        raise Refusal("what `forward` computes depends on ctx")
    params = [it for it in new.params.params if it.name.value != forward.ctx]
    if params and not isinstance(new.params.star_arg, cst.Param):
        params[-1] = params[-1].with_changes(comma=new.params.params[-1].comma)
    changed: cst.FunctionDef = new.with_changes(params=new.params.with_changes(params=params))
    return changed.with_changes(leading_lines=())


def _read(function: cst.FunctionDef) -> set[str]:
    bound = {it.name for it in bindings_in(function.body)}
    return {it.value for it in within(function.body, cst.Name) if it not in bound}


def _setup_context(forward: Forward, body: list[Any], needed: set[str]) -> cst.FunctionDef:
    function, ctx = forward.function, forward.ctx
    taken = {name for line in body for name in names_in(line)}
    inputs = next(it for it in ("inputs", "args", "inputs_") if it not in taken)
    output = next(it for it in ("output", "outputs", "result", "output_") if it not in taken)
    if needed & {*forward.scope.parameters[1 + is_classmethod(function) :]}:
        body = [_unpacking(forward, needed, inputs), *_opening(body)]
    params = [ctx, inputs, output]
    if function.returns:
        annotation = function.params.params[is_classmethod(function)].annotation
        params[:2] = (
            ctx + (f": {code(annotation.annotation)}" if annotation else ""),
            f"{inputs}: tuple",
        )
        params[2] += f": {code(function.returns.annotation)}"
    owner = function.params.params[0].name.value
    is_bound = is_classmethod(function) and bool({owner, "super"} & taken)
    head = (
        f"@{'class' if is_bound else 'static'}method\ndef setup_context({f'{owner}, ' * is_bound}"
    )
    new = statement(f"{head}{', '.join(params)}){' -> None' * bool(function.returns)}:\n    pass")
    new = new.with_changes(
        body=new.body.with_changes(
            body=_opening(body), indent=getattr(function.body, "indent", None)
        )
    )
    new = replaced(
        new, {it: cst.Name(output) for it in within(new, cst.Name) if it.value == OUTPUT}
    )
    done: cst.FunctionDef = new.with_changes(leading_lines=[cst.EmptyLine(indent=False)])
    return done


def _unpacking(forward: Forward, needed: set[str], inputs: str) -> Any:
    names = [it.name.value if it.name.value in needed else "_" for it in forward.inputs]
    defaults = [code(it.default) for it in forward.inputs if it.default]
    required, rest = len(names) - len(defaults), forward.function.params.star_arg
    if isinstance(rest, cst.Param):
        names.append(f"*{rest.name.value if rest.name.value in needed else '_'}")
    if not defaults:
        return statement(f"{nodes.tuple_of(names)} = {inputs}")
    if {*names[required:]} <= {"_", "*_"}:
        return statement(f"{', '.join(names[:required])}, *_ = {inputs}")
    missing = f"({', '.join(defaults)}{',' * (len(defaults) == 1)})[len({inputs}) - {required} :]"
    why = "# torch.compile does not fill in the default arguments."
    return statement(f"{why}\n{nodes.tuple_of(names)} = {inputs} + {missing}")
