"""Brings a `forward` into a form in which each use of ctx is a line that does nothing else."""

from collections.abc import Sequence

import libcst as cst

from compliance.fix.splitting.classes import delegations, method, parent_of
from compliance.fix.splitting.forward import OUTPUT, Forward, is_classmethod, targets_of
from compliance.fix.syntax import nodes
from compliance.fix.syntax.nodes import (
    Changes,
    assigned,
    code,
    names_in,
    only,
    replaced,
    statement,
    within,
)
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.source import Refusal


def prepared(scope: Scope, function: cst.FunctionDef, family: Sequence[cst.ClassDef]) -> Forward:
    for name in {code(it.decorator) for it in function.decorators} - {
        "staticmethod",
        "classmethod",
    }:
        raise Refusal(f"`@{name}` needs a forward that takes ctx")
    params = function.params
    given = params.params[is_classmethod(function) :]
    if params.posonly_params or params.kwonly_params or params.star_kwarg or not given:
        raise Refusal("`forward` has parameters that `setup_context` would not be given")
    forward = Forward(scope, function, function, given[0].name.value, [*given[1:]])
    forward = forward.changed(_delegating(forward, family))
    for step in (_on_lines, _with_locals, _returning_views):
        forward = forward.changed(step(forward))
    return forward


def _delegating(forward: Forward, family: Sequence[cst.ClassDef]) -> Changes:
    """`return super().forward(ctx, x)` has a twin for `setup_context`."""
    source, changes = forward.scope.source, Changes()
    for call in delegations(forward.function):
        owner, base = source.around(call, cst.ClassDef), None
        while owner and not base and (owner := parent_of(owner, family)):
            base = method(owner, "forward")
        if not (base and isinstance(source.parent(call), cst.Return)):
            raise Refusal("`forward` does more with another class's `forward` than return it")
        values = _by_position(call, base.params.params[1 + is_classmethod(base) :])
        inputs = ", ".join(values) + "," * (len(values) == 1)
        home = code(call.func).removesuffix(".forward")
        changes[source.line_of(call)] = [
            statement(f"{home}.setup_context({forward.ctx}, ({inputs}), {OUTPUT})"),
            statement(f"return {code(nodes.with_arguments(call, call.args[1:]))}"),
        ]
    return changes


def _by_position(call: cst.Call, params: Sequence[cst.Param]) -> list[str]:
    """The arguments after ctx."""
    given = dict(zip((it.name.value for it in params), nodes.positional(call)[1:], strict=False))
    values = [(given | nodes.keywords(call)).get(it.name.value, it.default) for it in params]
    if any(arg.star for arg in call.args) or None in values:
        raise Refusal("the arguments of the other class's `forward` cannot be told")
    return [code(it) for it in values if it]


def _on_lines(forward: Forward) -> Changes:
    """`a; b` and `if c: a` get a line for each statement."""

    def lines(node: cst.SimpleStatementLine | cst.SimpleStatementSuite) -> list[nodes.Line]:
        return [statement(code(it).rstrip("; ")) for it in node.body]

    joined = within(forward.function, cst.SimpleStatementLine)
    changes: Changes = {
        it: lines(it) for it in joined if not only(it) and forward.ctx in names_in(it)
    }
    for suite in within(forward.function, cst.SimpleStatementSuite):
        changes[suite] = cst.IndentedBlock(lines(suite), header=suite.trailing_whitespace)
    return changes


def _with_locals(forward: Forward) -> Changes:
    """What forward reads back from ctx, or binds together with a variable, gets a variable."""
    lines, attribute = within(forward.function, cst.SimpleStatementLine), forward.attribute
    stored = {it: line for line in lines for it in targets_of(line) if attribute(it)}
    written = [*map(attribute, stored)]
    mentions = within(forward.function, cst.Attribute)
    reads = [it for it in mentions if it not in stored and attribute(it) in written]
    names: dict[str | None, str] = {}
    changes: Changes = {}
    for target, line in stored.items():
        name, is_alone = attribute(target) or "", forward.is_about_ctx(line)
        if is_alone and name not in map(attribute, reads):
            continue
        value = code(dict(assigned(only(line) or line)).get(target, target))
        if is_alone and written.count(name) == 1 and forward.is_constant(value):
            names[name] = value
        else:
            changes[target] = cst.Name(names.setdefault(name, forward.scope.fresh_name(name)))
    changes |= {it: cst.Name(names[attribute(it)]) for it in reads}
    for line in {stored[it] for it in stored if it in changes}:
        moved = (it for it in stored if stored[it] is line and it in changes)
        after = [statement(f"{code(it)} = {names[attribute(it)]}") for it in moved]
        changes[line] = [replaced(line, changes).with_changes(leading_lines=()), *after]
    return changes


def _returning_views(forward: Forward) -> Changes:
    """With `setup_context`, torch refuses to save an input that is returned as it is."""
    saved = {it for call in forward.calls("save_for_backward") for it in nodes.arguments(call)}
    saved -= {it for call in forward.calls("mark_dirty") for it in nodes.arguments(call)}
    returned = (it.value for it in within(forward.function, cst.Return) if it.value)
    names = (it for value in returned for it in nodes.elements(value) or [value])
    inputs = {it: it for it in forward.scope.parameters if forward.is_input(it)}
    for it in forward.scope.bindings:  # `output = x`
        if code(it.value) in inputs:
            inputs[it.name.value] = inputs[code(it.value)]
    saved_inputs = {inputs[it] for it in saved if it in inputs}
    given = (it for it in names if inputs.get(code(it)) in saved_inputs)
    return {it: nodes.expression(f"{code(it)}.view_as({code(it)})") for it in given}
