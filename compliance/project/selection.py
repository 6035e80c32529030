"""Choosing among the loaded ops: `-k` and `--shard`."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from compliance.errors import UsageError

Item = TypeVar("Item")
_OPERATORS = ("and", "or", "not", "(", ")")


def name_filter(expression: str) -> Callable[[str], bool]:
    """A test of op names, as pytest's -k: parts of names, joined by and, or, not and brackets."""
    tokens = re.findall(r"[()]|[^\s()]+", expression.lower())
    if not tokens:
        return lambda name: True
    source = " ".join(token if token in _OPERATORS else repr(token) + "[:]" for token in tokens)

    def holds(node: ast.expr, name: str) -> bool:
        match node:
            case ast.Subscript(value=ast.Constant(value=str(word))):
                return word in name
            case ast.UnaryOp(operand=operand):
                return not holds(operand, name)
            case ast.BoolOp(op=operator, values=values):
                verdicts = [holds(value, name) for value in values]
                return all(verdicts) if isinstance(operator, ast.And) else any(verdicts)
        raise SyntaxError

    try:
        tree = ast.parse(source, mode="eval").body
        holds(tree, "")
    except SyntaxError:
        raise UsageError(
            f"cannot read -k {expression!r}: join parts of op names with and, or, not and brackets"
        ) from None
    return lambda name: holds(tree, name.lower())


@dataclass(frozen=True)
class Shard:
    index: int  # counted from 1
    count: int

    @classmethod
    def parse(cls, typed: str) -> Shard:
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", typed)
        if not match or not 1 <= int(match[1]) <= int(match[2]):
            raise UsageError(f"a shard is I/N with I from 1 to N, such as 2/3, not {typed!r}")
        return cls(int(match[1]), int(match[2]))

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    def share_of(self, items: Sequence[Item]) -> Sequence[Item]:
        """Dealt in turn, because neighbouring ops tend to cost alike."""
        if self.index > (count := len(items)):
            raise UsageError(f"nothing is selected: shard {self} is empty; use at most {count}")
        return items[self.index - 1 :: self.count]
