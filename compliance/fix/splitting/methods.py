"""Writes the new `forward` and `setup_context`."""

from collections.abc import Sequence

import libcst as cst

from compliance.fix.splitting.forward import OUTPUT, Forward, is_classmethod, targets_of
from compliance.fix.syntax import nodes
from compliance.fix.syntax.nodes import code, names_in, replaced, statement, tuple_of, walk, within
from compliance.fix.syntax.scope import bindings_in
from compliance.fix.syntax.source import Refusal


def with_body(compound: nodes.Node, body: Sequence[cst.CSTNode]) -> nodes.Node:
    (block,) = (it for it in compound.children if isinstance(it, cst.BaseSuite))
    return compound.with_changes(body=block.with_changes(body=_opening(body)))


def _opening(body: Sequence[cst.CSTNode]) -> list[cst.CSTNode]:
    """A block starts with no blank line."""
    comments = [it for first in body[:1] for it in nodes.lines_above(first) if it.comment]
    return [*(first.with_changes(leading_lines=comments) for first in body[:1]), *body[1:]]


def without_ctx(forward: Forward) -> cst.FunctionDef:
    """It also loses the steps that served only ctx."""

    def pruned(line: cst.CSTNode, unread: set[str]) -> cst.CSTNode | None:
        """None if nothing is left of it."""
        if isinstance(line, cst.If) and forward.ctx in names_in(line.test):
            rest = replaced(forward.function, {line: []})
            bound = {it.name.value for it in bindings_in(line)}
            ends = any(isinstance(it, cst.Return | cst.Raise) for it in walk(line))
            if not (ends or bound & _read(rest)):
                return None
        if isinstance(line, cst.If | cst.Else | cst.With | cst.FunctionDef):
            body = [it for each in line.body.body if (it := pruned(each, unread))]
            if isinstance(line, cst.If):
                line = line.with_changes(orelse=line.orelse and pruned(line.orelse, unread))
            return with_body(line, body) if body or getattr(line, "orelse", None) else None
        targets = {code(it) for it in targets_of(line)} - {"_"}
        return None if (targets and targets <= unread) or forward.is_about_ctx(line) else line

    def less(function: cst.FunctionDef, unread: set[str]) -> cst.FunctionDef:
        return cst.ensure_type(pruned(function, unread), cst.FunctionDef)

    was_read, new = _read(forward.function), less(forward.function, set())
    while code(shorter := less(new, was_read - _read(new))) != code(new):
        new = shorter
    if forward.ctx in names_in(new.body):
        raise Refusal("what `forward` computes depends on ctx")
    params = [it for it in new.params.params if it.name.value != forward.ctx]
    if params and not isinstance(new.params.star_arg, cst.Param):
        params[-1] = params[-1].with_changes(comma=new.params.params[-1].comma)
    return new.with_changes(params=new.params.with_changes(params=params), leading_lines=())


def _read(function: cst.FunctionDef) -> set[str]:
    bound = {it.name for it in bindings_in(function.body)}
    return {it.value for it in within(function.body, cst.Name) if it not in bound}


def setup_context(forward: Forward, body: list[cst.CSTNode], needed: set[str]) -> cst.FunctionDef:
    function = forward.function
    *owner, ctx = function.params.params[: 1 + is_classmethod(function)]
    taken = {name for line in body for name in names_in(line)}
    inputs = next(it for it in ("inputs", "args", "inputs_") if it not in taken)
    output = next(it for it in ("output", "outputs", "result", "output_") if it not in taken)
    if needed & {*forward.scope.parameters[len(owner) + 1 :]}:
        body = [_unpacking(forward, needed, inputs), *_opening(body)]
    params, returns = [forward.ctx, inputs, output], ""
    if function.returns:
        typed = f": {code(ctx.annotation.annotation)}" if ctx.annotation else ""
        types = (typed, ": tuple", f": {code(function.returns.annotation)}")
        params, returns = [name + it for name, it in zip(params, types, strict=True)], " -> None"
    bound = [it.name.value for it in owner if taken & {it.name.value, "super"}]
    head = f"def setup_context({', '.join([*bound, *params])}){returns}"
    new = statement(f"@{'class' if bound else 'static'}method\n{head}:\n    pass")
    new = with_body(new.with_changes(body=function.body.with_changes(footer=())), body)
    outputs = [it for it in within(new, cst.Name) if it.value == OUTPUT]
    named = cst.ensure_type(
        replaced(new, {it: cst.Name(output) for it in outputs}), cst.FunctionDef
    )
    return named.with_changes(leading_lines=[cst.EmptyLine(indent=False)])


def _unpacking(forward: Forward, needed: set[str], inputs: str) -> cst.CSTNode:
    names = [it.name.value if it.name.value in needed else "_" for it in forward.inputs]
    defaults = [code(it.default) for it in forward.inputs if it.default]
    required, rest = len(names) - len(defaults), forward.function.params.star_arg
    if isinstance(rest, cst.Param):
        names.append(f"*{rest.name.value if rest.name.value in needed else '_'}")
    if not defaults:
        return statement(f"{tuple_of(names)} = {inputs}")
    if {*names[required:]} <= {"_", "*_"}:
        return statement(f"{', '.join(names[:required])}, *_ = {inputs}")
    missing = f"({', '.join(defaults)}{',' * (len(defaults) == 1)})[len({inputs}) - {required} :]"
    why = "# torch.compile does not fill in the default arguments."
    return statement(f"{why}\n{tuple_of(names)} = {inputs} + {missing}")
