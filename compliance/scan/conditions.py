"""What a branch's condition depends on, as far as names and constants in the source tell."""

import ast
import contextlib
import enum
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

import torch

from compliance.engine.outlines import Outline, within

if TYPE_CHECKING:
    from _typeshed import TraceFunction

Decision = ast.If | ast.IfExp | ast.Match | ast.While
_DEEPEST = 3  # assignments and calls that a name is followed through
_MOST_SOURCES = 16
_MOST_LISTED = 12
_SIMPLE = (int, float, str, enum.Enum, torch.dtype, type)


@dataclass
class Condition:
    outline: Outline
    node: Decision
    # Its test, and then the expressions that the names in it come from.
    sources: list[ast.expr]
    seen: list[object] = field(default_factory=list)  # what its names held in one run

    @property
    def key(self) -> tuple[object, int, int]:
        return self.outline.code, self.node.lineno, self.node.col_offset

    @property
    def text(self) -> str:
        return "\n".join(map(ast.unparse, self.sources))

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text))

    @property
    def names(self) -> list[str]:
        """Its variables, attributes and words, the nearest first."""
        found = [getattr(it, "id", None) or getattr(it, "attr", None) for it in self._nodes()]
        return list(dict.fromkeys(it.lstrip("_") for it in (*found, *self.words) if it))

    @property
    def words(self) -> list[str]:
        return [it for it in self._literals() if isinstance(it, str)]

    @property
    def constants(self) -> list[object]:
        """What it may compare with."""
        found = (it for it in (*self._literals(), *self.seen) if isinstance(it, _SIMPLE))
        return list({repr(it): it for it in found if not isinstance(it, bool)}.values())

    def keys_of(self, name: str) -> dict[str, object]:
        """The keys that it looks up in a dict or an object of this name, with their defaults."""
        found: dict[str, object] = {}
        for node in self._nodes():
            if isinstance(node, ast.Call | ast.Subscript | ast.Compare):
                parts = list(ast.iter_child_nodes(node))
                owners = (ast.unparse(it).split(".") for it in parts if isinstance(it, ast.expr))
                key, *rest = [it.value for it in parts if isinstance(it, ast.Constant)] or [None]
                if isinstance(key, str) and any(name in it[-2:] for it in owners):
                    found.setdefault(key, rest[0] if rest else None)
        return found

    def _nodes(self) -> Iterator[ast.AST]:
        return (node for source in self.sources for node in ast.walk(source))

    def _literals(self) -> Iterator[object]:
        for node in self._nodes():
            if isinstance(node, ast.Constant | ast.UnaryOp):
                with contextlib.suppress(ValueError):
                    yield ast.literal_eval(node)


def condition_of(outline: Outline, node: Decision, outlines: Sequence[Outline]) -> Condition:
    """`outlines` are all the functions that ran, in which its names may have been set."""
    if isinstance(node, ast.Match):
        patterns = (it for case in node.cases for it in ast.walk(case.pattern))
        tests = [node.subject, *(it.value for it in patterns if isinstance(it, ast.MatchValue))]
    else:
        tests = [node.test]
    found = dict.fromkeys(tests, outline)
    latest = dict(found)
    for _ in range(_DEEPEST):
        origins = (it for pair in latest.items() for it in _origins(*pair, outlines))
        latest = {source: home for source, home in origins if source not in found}
        found |= latest
    return Condition(outline, node, list(found)[:_MOST_SOURCES])


def _origins(
    expression: ast.expr, home: Outline, outlines: Sequence[Outline]
) -> Iterator[tuple[ast.expr, Outline]]:
    for node in ast.walk(expression):
        if isinstance(node, ast.Name) and node.id != "self":
            earlier = (it for it in _assigned(node.id, home) if it.lineno <= expression.lineno)
            yield from ((it, home) for it in earlier)
            yield from _passed(node.id, home, outlines)
        elif isinstance(node, ast.Attribute) and ast.unparse(node.value) == "self":
            for other in outlines:
                yield from ((it, other) for it in _assigned(f"self.{node.attr}", other))
                if other.node.name == node.attr:  # a property or a method
                    returns = (it.value for it in within(other.node) if isinstance(it, ast.Return))
                    yield from ((it, other) for it in returns if it)


def _assigned(target: str, outline: Outline) -> Iterator[ast.expr]:
    """The values that a function gives it, and the tests under which it does."""

    def is_assignment(node: ast.AST) -> bool:
        targets = getattr(node, "targets", None) or [getattr(node, "target", None)]
        names = (
            ast.unparse(it)
            for each in targets
            if each
            for it in ast.walk(each)
            if isinstance(it, ast.Name | ast.Attribute)
        )
        return isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr) and target in names

    for node in within(outline.node):
        if isinstance(node, ast.If) and any(map(is_assignment, (*node.body, *node.orelse))):
            yield node.test
        elif is_assignment(node) and (value := getattr(node, "value", None)):
            yield value


def _passed(
    name: str, callee: Outline, outlines: Sequence[Outline]
) -> Iterator[tuple[ast.expr, Outline]]:
    """What the callers of a function pass for its parameter."""
    arguments = callee.node.args
    positional = [it.arg for it in (*arguments.posonlyargs, *arguments.args)]
    positional = positional[1:] if positional[:1] in (["self"], ["cls"]) else positional
    for caller in outlines:
        for node in within(caller.node):
            called = getattr(node, "func", None)
            if not isinstance(node, ast.Call) or callee.node.name not in (
                getattr(called, "id", None),
                getattr(called, "attr", None),
            ):
                continue
            given = dict(zip(positional, node.args, strict=False))
            given |= {it.arg: it.value for it in node.keywords if it.arg}
            if name in given:
                yield given[name], caller


class Watcher:
    """A tracer that notes what the names in some conditions hold when those are met."""

    def __init__(self, conditions: Iterable[Condition]) -> None:
        self._waiting: dict[object, dict[int, list[Condition]]] = {}
        for it in conditions:
            self._waiting.setdefault(it.outline.code, {}).setdefault(it.node.lineno, []).append(it)

    def __call__(self, frame: FrameType, event: str, argument: object) -> "TraceFunction | None":
        if frame.f_code not in self._waiting:
            return None
        for condition in self._waiting[frame.f_code].pop(frame.f_lineno, ()):
            for source in condition.sources:
                condition.seen += _values_in(source, frame)
        return self


def _values_in(expression: ast.expr, frame: FrameType) -> Iterator[object]:
    """Only of names and attributes, so that nothing is called."""
    for node in ast.walk(expression):
        is_chain = all(isinstance(it, ast.Name | ast.Attribute | ast.Load) for it in ast.walk(node))
        if is_chain and isinstance(node, ast.expr):
            with contextlib.suppress(Exception):  # it may belong to another function
                value = eval(ast.unparse(node), frame.f_globals, dict(frame.f_locals))
                is_collection = type(value) in (tuple, list, set, frozenset, dict)
                yield from sorted(value, key=repr)[:_MOST_LISTED] if is_collection else [value]
