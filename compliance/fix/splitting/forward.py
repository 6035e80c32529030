"""Brings a `forward` into a form in which each use of `ctx` is a line that does nothing else."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import libcst as cst

from compliance.fix.splitting.classes import delegations, method, parent_of
from compliance.fix.syntax import nodes
from compliance.fix.syntax.nodes import assigned, code, names_in, only, replaced, statement, within
from compliance.fix.syntax.scope import Scope, bindings_in
from compliance.fix.syntax.source import Refusal

OUTPUT = "_compliance_output"  # stands for setup_context's last parameter, until that has a name


@dataclass(frozen=True)
class Forward:
    scope: Scope  # of the function as it was written
    function: cst.FunctionDef
    ctx: str
    inputs: list[cst.Param]

    @classmethod
    def read(cls, scope: Scope, family: Sequence[cst.ClassDef]) -> Forward:
        function = scope.function
        assert isinstance(function, cst.FunctionDef)
        for name in {code(it.decorator) for it in function.decorators} - _PLAIN:
            raise Refusal(f"`@{name}` needs a forward that takes ctx")
        params = function.params
        if params.posonly_params or params.kwonly_params or params.star_kwarg:
            raise Refusal("`forward` has parameters that `setup_context` would not be given")
        if not (given := params.params[is_classmethod(function) :]):
            raise Refusal("`forward` has no parameter for ctx")
        ctx, *inputs = given
        it = cls(scope, function, ctx.name.value, inputs)
        it = it._changed(it._delegating(family))
        for step in (Forward._on_lines, Forward._with_locals, Forward._returning_views):
            it = it._changed(step(it))
        return it

    def is_about_ctx(self, line: cst.CSTNode) -> bool:
        node = only(line)
        if isinstance(node, cst.Expr):
            return isinstance(node.value, cst.Call) and self.ctx in names_in(node)
        targets = _targets(node)
        return bool(targets) and all(map(self.attribute, targets))

    def attribute(self, node: cst.CSTNode) -> str | None:
        """The "dim" of `ctx.dim`."""
        is_of_ctx = isinstance(node, cst.Attribute) and code(node.value) == self.ctx
        return code(node).rpartition(".")[2] if is_of_ctx else None

    @property
    def last_written(self) -> cst.CSTNode:
        """The last statement of the function as it was."""
        assert isinstance(self.scope.function, cst.FunctionDef)
        return self.scope.function.body.body[-1]

    @property
    def saves(self) -> list[cst.Call]:
        calls = within(self.function, cst.Call)
        return [it for it in calls if self.attribute(it.func) == "save_for_backward"]

    @property
    def stores(self) -> dict[str, tuple[Any, cst.BaseExpression]]:
        """The line and the value of each `ctx.name = value` that always runs."""
        pairs = ((line, assigned(only(line) or line)) for line in self.function.body.body)
        alone = ((line, *each[0]) for line, each in pairs if len(each) == 1)
        return {name: (line, it) for line, target, it in alone if (name := self.attribute(target))}

    def saving(self, attributes: Sequence[str]) -> Forward:
        """With these among the saved tensors, at their end."""
        if not (stores := [self.stores[it] for it in attributes if it in self.stores]):
            return self
        body = self.function.body.body
        lines = [
            *(it for it in body if within(it, cst.Call)[:1] == self.saves != []),
            *(it for it, _ in stores),
        ]
        values = [code(it) for save in self.saves for it in nodes.positional(save)]
        values += [code(value) for _, value in stores]
        call = statement(f"{self.ctx}.save_for_backward({', '.join(values)})")
        return self._changed({it: [] for it in lines} | {max(lines, key=body.index): [call]})

    def remembering(self, names: Sequence[str]) -> tuple[Forward, list[str]]:
        """With a second name for each variable that is bound again after ctx has read it."""
        body, changes = self.function.body.body, dict[Any, Any]()
        aliases = {name: name for name in names}
        for place, line in ((i, it) for i, it in enumerate(body) if self.is_about_ctx(it)):
            rebound = {it.name.value for later in body[place:] for it in bindings_in(later)}
            reads = [it for it in within(line, cst.Name) if it.value in rebound & {*names}]
            new = {it.value: self.scope.fresh_name(f"saved_{it.value}") for it in reads}
            renamed = replaced(line, {it: cst.Name(new[it.value]) for it in reads})
            copies = [statement(f"{alias} = {name}") for name, alias in new.items()]
            changes[line] = [*copies, renamed.with_changes(leading_lines=())] if new else [line]
            aliases |= new
        return self._changed(changes), [*aliases.values()]

    def ending_with(self, lines: Sequence[Any]) -> Forward:
        """Just before its last statement."""
        last = self.function.body.body[-1]
        return self._changed({last: [*lines, last]})

    def _changed(self, changes: dict[Any, Any]) -> Forward:
        return replace(self, function=replaced(self.function, changes))

    def _delegating(self, family: Sequence[cst.ClassDef]) -> dict[Any, Any]:
        """`return super().forward(ctx, x)` has a twin for `setup_context`."""
        source, changes = self.scope.source, dict[Any, Any]()
        for call in delegations(self.function):
            owner, base = source.around(call, cst.ClassDef), None
            while owner and not base and (owner := parent_of(owner, family)):
                base = method(owner, "forward")
            if not (base and isinstance(source.parent(call), cst.Return)):
                raise Refusal("`forward` does more with another class's `forward` than return it")
            inputs = ", ".join(_bound(call, base.params.params[1 + is_classmethod(base) :]))
            home = code(call.func).removesuffix(".forward")
            twin = (
                f"{home}.setup_context({self.ctx}, ({inputs}{',' * (',' not in inputs)}), {OUTPUT})"
            )
            shorter = f"return {code(nodes.with_arguments(call, call.args[1:]))}"
            changes[source.line_of(call)] = [statement(twin), statement(shorter)]
        return changes

    def _on_lines(self) -> dict[Any, Any]:
        """`a; b` and `if c: a` get a line for each statement."""
        changes: dict[Any, Any] = {}
        for kind in (cst.SimpleStatementLine, cst.SimpleStatementSuite):
            for node in within(self.function, kind):
                lines = [statement(code(it).rstrip("; ")) for it in node.body]
                if isinstance(node, cst.SimpleStatementSuite):
                    changes[node] = cst.IndentedBlock(lines, header=node.trailing_whitespace)
                elif lines[1:] and self.ctx in names_in(node):
                    changes[node] = lines
        return changes

    def _with_locals(self) -> dict[Any, Any]:
        """What forward reads back from ctx, or binds together with a variable, gets a variable."""
        lines = within(self.function, cst.SimpleStatementLine)
        stored = {it: line for line in lines for it in _targets(only(line)) if self.attribute(it)}
        reads = [
            it
            for it in within(self.function, cst.Attribute)
            if it not in stored and self.attribute(it) in map(self.attribute, stored)
        ]
        names: dict[str | None, str] = {}
        changes: dict[Any, Any] = {}
        for target, line in stored.items():
            attribute = self.attribute(target) or ""
            if self.is_about_ctx(line) and attribute not in map(self.attribute, reads):
                continue
            value = code(dict(assigned(only(line) or line)).get(target, target))
            is_once = [*map(self.attribute, stored)].count(attribute) == 1
            if is_once and self.is_about_ctx(line) and self.is_constant(value):
                names[attribute] = value
            else:
                changes[target] = cst.Name(
                    names.setdefault(attribute, self.scope.fresh_name(attribute))
                )
        changes |= {it: cst.Name(names[self.attribute(it)]) for it in reads}
        for line in {stored[it] for it in stored if it in changes}:
            moved = (it for it in stored if stored[it] is line and it in changes)
            after = [statement(f"{code(it)} = {code(changes[it])}") for it in moved]
            changes[line] = [replaced(line, changes).with_changes(leading_lines=()), *after]
        return changes

    def _returning_views(self) -> dict[Any, Any]:
        """With `setup_context`, torch refuses to save an input that is returned as it is."""
        saved = {code(arg.value) for call in self.saves for arg in call.args}
        if re.search(rf"\b{self.ctx}\.mark_dirty\b", code(self.function)):
            return {}
        returned = (it.value for it in within(self.function, cst.Return) if it.value)
        names = (it for value in returned for it in nodes.elements(value) or [value])
        given = (it for it in names if code(it) in saved and self.is_input(code(it)))
        return {it: nodes.expression(f"{code(it)}.view_as({code(it)})") for it in given}

    def is_input(self, name: str) -> bool:
        """Whether it is a parameter that keeps its value."""
        return name in self.scope.parameters and self.is_constant(name)

    def is_constant(self, name: str) -> bool:
        """Whether it is a variable that gets only one value."""
        count = sum(it.name.value == name for it in self.scope.bindings)
        return count + (name in self.scope.parameters) == 1


_PLAIN = {"staticmethod", "classmethod"}


def is_classmethod(function: cst.FunctionDef) -> bool:
    return "classmethod" in [code(it.decorator) for it in function.decorators]


def _targets(node: cst.CSTNode | None) -> list[cst.BaseExpression]:
    targets = (target for target, _ in assigned(node)) if node else ()
    return [it for target in targets for it in nodes.elements(target) or [target]]


def _bound(call: cst.Call, params: Sequence[cst.Param]) -> list[str]:
    """The arguments after ctx, by position."""
    given = dict(zip((it.name.value for it in params), nodes.positional(call)[1:], strict=False))
    values = [(given | nodes.keywords(call)).get(it.name.value, it.default) for it in params]
    if any(arg.star for arg in call.args) or None in values:
        raise Refusal("the arguments of the other class's `forward` cannot be told")
    return [code(it) for it in values if it]
