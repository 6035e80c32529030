"""Builds an edit, and collects on the way its new lines, helpers and assumptions."""

from collections.abc import Iterable, Sequence

import libcst as cst

from compliance.fix.assumptions import Assumption, Waiver
from compliance.fix.syntax import facts, nodes
from compliance.fix.syntax.edits import Edit, Refusal
from compliance.fix.syntax.helpers import HELPERS
from compliance.fix.syntax.nodes import Changes, atom, bare, code, expression, statement, walk
from compliance.fix.syntax.operators import Operation, is_in_place
from compliance.fix.syntax.scope import Scope

_HARMLESS = {"len", "int", "float", "bool", "abs", "min", "max", "sum", "isinstance"}


class Rewrite:
    def __init__(self, scope: Scope, assumptions: Iterable[Assumption] = ()) -> None:
        self.scope, self.torch = scope, scope.source.torch
        self.changes: Changes = {}
        self._assumptions = dict.fromkeys(assumptions)
        self._helpers: dict[str, str] = {}
        self._before: dict[cst.CSTNode, list[str]] = {}
        self._names: dict[tuple[cst.CSTNode, str], str] = {}  # by statement and value
        self._taken: set[str] = set()

    def assume(self, text: str, *waives: Waiver) -> None:
        self._assumptions[Assumption(text, waives)] = None

    def assume_all(self, assumptions: Iterable[Assumption]) -> None:
        self._assumptions |= dict.fromkeys(assumptions)

    def need_tensor(self, node: cst.CSTNode) -> None:
        """The new code works only for a tensor there."""
        if not facts.is_tensor(self.scope, node):
            self.assume(f"`{bare(node)}` is always a tensor", Waiver.NUMBERS)

    def helper(self, name: str, *arguments: str) -> str:
        """The text of a call to it."""
        self._helpers[name] = HELPERS[name].format(torch=self.torch)
        return f"{name}({', '.join(bare(expression(it)) for it in arguments)})"

    def named(self, wish: str, text: str, at: cst.CSTNode) -> str:
        """A variable for the value, bound on a line before `at`. Without room for one, the text."""
        if isinstance(value := expression(text), cst.Name):
            return value.value
        if not self.has_room_before(at):
            if has_effects(self.scope, value):
                raise Refusal(f"`{text}` would have to be computed twice")
            return atom(text)
        key = self.scope.source.line_of(at), bare(value)
        if key not in self._names or has_effects(self.scope, value):
            name = self.scope.fresh_name(wish, taken=self._taken)
            self._names[key] = name
            self._taken.add(name)
            self.put_before(at, f"{name} = {bare(value)}")
        return self._names[key]

    def has_room_before(self, at: cst.CSTNode) -> bool:
        """Whether a part of a statement may as well be computed on a line before it."""
        scope, line = self.scope, self.scope.source.line_of(at)
        is_plain = nodes.only(line) or (isinstance(line, cst.If) and at is line)
        earlier = (it for it in nodes.within(line, cst.Call) if scope.source.is_before(it, at))
        is_certain = bool(is_plain) and not scope.is_conditional(at)
        return is_certain and not any(has_effects(scope, it) for it in earlier)

    def put_before(self, at: cst.CSTNode, text: str) -> None:
        self._before.setdefault(self.scope.source.line_of(at), []).append(text)

    def replace(self, old: cst.CSTNode, text: str) -> None:
        if isinstance(old, cst.BaseSmallStatement):
            self.changes[old] = nodes.small(text)
            return
        parent = self.scope.source.parent(old)
        is_whole = isinstance(parent, cst.BaseSmallStatement | cst.Arg | cst.Element | cst.If)
        self.changes[old] = expression(text if is_whole else atom(text))

    def edit(
        self,
        summary: str,
        settles: Sequence[cst.CSTNode] = (),
        *,
        cost: str | None = None,
        is_last_resort: bool = False,
    ) -> Edit:
        source, changes = self.scope.source, dict(self.changes)
        for line, texts in self._before.items():
            inside = {it: changes.pop(it) for it in walk(line) if it in changes}
            rest = inside.pop(line, None) or [nodes.replaced(line, inside)]
            assert isinstance(rest, list)
            changes[line] = [
                *map(statement, texts),
                *(it.with_changes(leading_lines=()) for it in rest),
            ]
        assumptions = tuple(self._assumptions)
        return Edit(
            source, summary, changes, settles, is_last_resort, assumptions, cost, self._helpers
        )


def has_effects(scope: Scope, node: cst.CSTNode) -> bool:
    """Whether it may matter when, or how often, the expression is computed."""
    for call in nodes.within(node, cst.Call):
        operation = Operation.of(scope, call)
        is_of_math = (scope.source.qualified(call.func) or "").startswith("math.")
        if operation is None and not (code(call.func) in _HARMLESS or is_of_math):
            return True
        if operation and (
            operation.has_effect or is_in_place(operation.name) or operation.changes_state
        ):
            return True
    return bool(nodes.within(node, cst.NamedExpr))
