"""What a branch's condition depends on, as far as names and constants in the source tell."""

import ast
import contextlib
import enum
import functools
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import TYPE_CHECKING

import torch

from compliance.engine.outlines import Decision, Function, Outline, within

if TYPE_CHECKING:
    from _typeshed import TraceFunction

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
    seen: dict[str, list[object]] = field(default_factory=dict)  # what its names held in one run

    @functools.cached_property
    def text(self) -> str:
        return "\n".join(map(ast.unparse, self.sources))

    def mentions(self, pattern: str) -> bool:
        return bool(re.search(pattern, self.text))

    @functools.cached_property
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
        found = (
            it
            for it in (*self._literals(), *itertools.chain(*self.seen.values()))
            if isinstance(it, _SIMPLE)
        )
        return list({repr(it): it for it in found if not isinstance(it, bool)}.values())

    @property
    def thresholds(self) -> list[float]:
        """The numbers that stand in a comparison or a pattern, less those that are indices."""
        found: list[object] = [it.value for it in self.sources if isinstance(it, ast.Constant)]
        for comparison in (it for it in self._nodes() if isinstance(it, ast.Compare)):
            parts: list[ast.expr] = [comparison.left, *comparison.comparators]
            for part in parts:
                if isinstance(part, ast.BinOp):
                    parts += part.left, part.right
                parts += getattr(part, "elts", ())
                with contextlib.suppress(ValueError):
                    found.append(ast.literal_eval(part))
                found += self.seen.get(ast.unparse(part), ())
        numbers = (it for it in found if isinstance(it, int | float) and not isinstance(it, bool))
        return list(dict.fromkeys(it for it in numbers if math.isfinite(it)))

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


def _assigned(target: str, outline: Outline) -> list[ast.expr]:
    return _assignments_in(outline.node).get(target, [])


@functools.lru_cache(maxsize=1024)
def _assignments_in(function: Function) -> dict[str, list[ast.expr]]:
    """By name or attribute, the values that it is given, and the tests under which it is."""
    found: dict[str, list[ast.expr]] = {}
    for node in within(function):
        if isinstance(node, ast.If):
            for name in {name for it in (*node.body, *node.orelse) for name in _targets_of(it)}:
                found.setdefault(name, []).append(node.test)
        for name in _targets_of(node):
            found.setdefault(name, []).extend(filter(None, [getattr(node, "value", None)]))
    return found


def _targets_of(node: ast.AST) -> list[str]:
    if not isinstance(node, ast.Assign | ast.AnnAssign | ast.NamedExpr):
        return []
    targets = node.targets if isinstance(node, ast.Assign) else [node.target]
    parts = (part for it in targets for part in getattr(it, "elts", [it]))
    return [ast.unparse(it) for it in parts if isinstance(it, ast.Name | ast.Attribute)]


def _passed(
    name: str, callee: Outline, outlines: Sequence[Outline]
) -> Iterator[tuple[ast.expr, Outline]]:
    """What the callers of a function pass for its parameter."""
    arguments = callee.node.args
    positional = [it.arg for it in (*arguments.posonlyargs, *arguments.args)]
    positional = positional[1:] if positional[:1] in (["self"], ["cls"]) else positional
    for caller in outlines:
        for node in _calls_in(caller.node).get(callee.node.name, ()):
            given = dict(zip(positional, node.args, strict=False))
            given |= {it.arg: it.value for it in node.keywords if it.arg}
            if name in given:
                yield given[name], caller


@functools.lru_cache(maxsize=1024)
def _calls_in(function: Function) -> dict[str, list[ast.Call]]:
    """By the last name of what is called."""
    found: dict[str, list[ast.Call]] = {}
    for node in (it for it in within(function) if isinstance(it, ast.Call)):
        name = getattr(node.func, "id", None) or getattr(node.func, "attr", "")
        found.setdefault(name, []).append(node)
    return found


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
                condition.seen.update(_values_in(source, frame))
        return self


def _values_in(expression: ast.expr, frame: FrameType) -> Iterator[tuple[str, list[object]]]:
    """Only of names and attributes, so that nothing is called."""
    for node in ast.walk(expression):
        is_chain = all(isinstance(it, ast.Name | ast.Attribute | ast.Load) for it in ast.walk(node))
        if is_chain and isinstance(node, ast.expr):
            with contextlib.suppress(Exception):  # it may belong to another function
                value = eval(ast.unparse(node), frame.f_globals, dict(frame.f_locals))
                is_collection = type(value) in (tuple, list, set, frozenset, dict)
                held: list[object] = [
                    it for it in (value if is_collection else [value]) if isinstance(it, _SIMPLE)
                ]
                yield ast.unparse(node), sorted(held, key=repr)[:_MOST_LISTED]
