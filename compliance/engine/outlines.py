"""A function's statements and decisions, and which of them some arcs have reached."""

import ast
import functools
import linecache
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import CodeType

from compliance.engine.following import Arc
from subclasses.location import tree_of

Function = ast.FunctionDef | ast.AsyncFunctionDef
Decision = ast.If | ast.IfExp | ast.Match | ast.While
Ran = Mapping[CodeType, set[Arc] | frozenset[Arc]]
_LONGEST_CONDITION = 100


@dataclass(frozen=True)
class Unreached:
    """Statements that follow each other, none of which ran."""

    statements: Sequence[ast.stmt]
    condition: str  # under which they would, such as "if mask is not None"


@dataclass(frozen=True, eq=False)
class Outline:
    """A function that ran."""

    code: CodeType
    node: Function
    arcs: frozenset[Arc]

    @functools.cached_property
    def lines(self) -> set[int]:
        return {line for _, line in self.arcs}

    def has_reached(self, statement: ast.stmt) -> bool:
        return not self.lines.isdisjoint(_span(statement))

    def unreached(self) -> Iterator[Unreached]:
        return self._unreached_in(self.node.body, "")

    def _unreached_in(self, block: Sequence[ast.stmt], condition: str) -> Iterator[Unreached]:
        statements = [it for it in block if runs(it)]
        for index, statement in enumerate(statements):
            if not self.has_reached(statement):
                yield Unreached(statements[index:], condition)
                return
            if not isinstance(statement, Function | ast.ClassDef):
                for inner, entered_by in blocks_of(statement):
                    yield from self._unreached_in(inner, entered_by)
            condition = f"after line {statement.lineno}"
            if isinstance(statement, ast.If) and not statement.orelse:
                condition = f"unless {_text(statement.test)}"

    def open_decisions(self) -> Iterator[Decision]:
        return (it for it in within(self.node) if isinstance(it, Decision) and self.is_open(it))

    def is_open(self, node: Decision) -> bool:
        """Whether it was met, and may have a side that was not taken and does not just raise.

        Arcs cannot tell for a conditional expression, so each of those stays open.
        """
        if self.lines.isdisjoint(_span(node)):
            return False
        if isinstance(node, ast.IfExp):
            return True
        blocks = (block for block, _ in blocks_of(node) if not only_raises(block))
        is_open = any(not self._has_entered(node, block) for block in blocks)
        return is_open or (isinstance(node, ast.If) and self._has_never_skipped(node))

    def _has_entered(self, node: ast.stmt, block: Sequence[ast.stmt]) -> bool:
        is_on_its_line = block[0].lineno == node.lineno
        return not is_on_its_line and all(self.has_reached(it) for it in block[:1] if runs(it))

    def _has_never_skipped(self, node: ast.If) -> bool:
        test = range(node.lineno, (node.test.end_lineno or node.lineno) + 1)
        return not node.orelse and not any(a in test and b not in _span(node) for a, b in self.arcs)


def outlines_of(ran: Ran) -> list[Outline]:
    """Lambdas and comprehensions have none, nor has code without a source."""
    found = []
    for code, arcs in ran.items():
        text = "".join(linecache.getlines(code.co_filename))
        if node := _functions_in(text).get((code.co_firstlineno, code.co_name)):
            found.append(Outline(code, node, frozenset(arcs)))
    return found


@functools.lru_cache(maxsize=256)
def _functions_in(text: str) -> dict[tuple[int, str], Function]:
    """By the line of the first decorator, as a code object has it, and the name."""
    nodes = [it for it in _statements_in(tree_of(text).body) if isinstance(it, Function)]
    return {(min(n.lineno for n in (it, *it.decorator_list)), it.name): it for it in nodes}


def _statements_in(block: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """At any depth. Unlike `ast.walk` it leaves out expressions, which are most of a file."""
    for node in block:
        yield node
        for field in ("body", "orelse", "finalbody", "handlers", "cases"):
            yield from _statements_in(getattr(node, field, ()))


@functools.lru_cache(maxsize=1024)
def within(function: Function) -> list[ast.AST]:
    """Its nodes, less those inside the functions and classes that it defines."""
    found: list[ast.AST] = []
    pending: list[ast.AST] = list(reversed(function.body))
    while pending:
        found.append(node := pending.pop())
        if not isinstance(node, Function | ast.ClassDef):
            pending += reversed(list(ast.iter_child_nodes(node)))
    return found


@functools.lru_cache(maxsize=4096)
def blocks_of(statement: ast.stmt) -> list[tuple[list[ast.stmt], str]]:
    """The blocks that are not empty, each with the condition under which it is entered."""
    blocks = [(getattr(statement, it, []), "") for it in ("body", "orelse", "finalbody")]
    if isinstance(statement, ast.If | ast.While):
        test = _text(statement.test)
        blocks = [(statement.body, f"if {test}"), (statement.orelse, f"unless {test}")]
    elif isinstance(statement, ast.For):
        blocks[0] = statement.body, f"for {_text(statement.target)} in {_text(statement.iter)}"
    elif isinstance(statement, ast.Match):
        subject = _text(statement.subject)
        blocks = [(it.body, f"if {subject} is {_text(it.pattern)}") for it in statement.cases]
    for handler in getattr(statement, "handlers", []):
        blocks.append((handler.body, f"on {_text(handler.type) if handler.type else 'an error'}"))
    return [(block, condition) for block, condition in blocks if block]


def runs(statement: ast.stmt) -> bool:
    """Whether it does anything. A docstring or a declaration has no line that could run."""
    if isinstance(statement, ast.Expr):
        return not isinstance(statement.value, ast.Constant)
    is_declaration = isinstance(statement, ast.AnnAssign) and statement.value is None
    return not (is_declaration or isinstance(statement, ast.Global | ast.Nonlocal | ast.Pass))


def only_raises(block: Sequence[ast.stmt]) -> bool:
    """Whether it ends in a `raise`. A validator may also be told to return False instead."""
    last = block[-1]
    if not isinstance(last, ast.Raise | ast.Return | ast.If):
        return False
    returned = [it.value for it in _statements_in(block) if isinstance(it, ast.Return)]
    if not all(it is None or isinstance(it, ast.Constant) for it in returned):
        return False
    if isinstance(last, ast.Return):
        return any(isinstance(node, ast.Raise) for node in _statements_in(block))
    if isinstance(last, ast.If) and last.orelse:
        return only_raises(last.body) and only_raises(last.orelse)
    return isinstance(last, ast.Raise)


def _span(node: ast.stmt | ast.expr) -> range:
    first = min(it.lineno for it in (node, *getattr(node, "decorator_list", ())))
    return range(first, (node.end_lineno or node.lineno) + 1)


def _text(node: ast.AST) -> str:
    text = ast.unparse(node)
    return text if len(text) <= _LONGEST_CONDITION else f"{text[:_LONGEST_CONDITION]}..."
