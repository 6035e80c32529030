"""Small questions about libcst's nodes, and text to and from them."""

import functools
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import libcst as cst

Node = TypeVar("Node", bound=cst.CSTNode)
Replacement = cst.CSTNode | Sequence[cst.CSTNode]  # a statement may become several, or none
Changes = dict[cst.CSTNode, Replacement]
Line = cst.SimpleStatementLine | cst.BaseCompoundStatement
_Old = TypeVar("_Old", bound=cst.CSTNode)
Small: Any = cst.BaseSmallStatement  # mypy takes no abstract class for a `type[Node]`
_Block = cst.IndentedBlock | cst.Module
_REMEMBERED = 50_000  # nodes. They never change, and libcst is slow to walk and to print them
_EMPTY = cst.Module([])
_ATOMS = (cst.Name, cst.Call, cst.Attribute, cst.Subscript, cst.BaseNumber, cst.List)
_TIGHTNESS = {"|": 1, "^": 2, "&": 3, "<<": 4, ">>": 4, "+": 5, "-": 5, "**": 7}


def parts_of(node: cst.CSTNode) -> list[cst.CSTNode]:
    """Its children, less the names of attributes and keywords, which are no variables."""
    skipped = getattr(node, "attr", None) or getattr(node, "keyword", None)
    return [child for child in node.children if child is not skipped]


@functools.lru_cache(maxsize=_REMEMBERED)
def walk(node: cst.CSTNode) -> tuple[cst.CSTNode, ...]:
    """The node, and then all that is inside it."""
    return (node, *(it for child in parts_of(node) for it in walk(child)))


def within(node: cst.CSTNode, kind: type[Node]) -> list[Node]:
    return [it for it in walk(node) if isinstance(it, kind)]


def names_in(node: cst.CSTNode) -> set[str]:
    return {name.value for name in within(node, cst.Name)}


def code(node: cst.CSTNode, changes: Mapping[_Old, str] | None = None) -> str:
    """Its text, with other text for the expressions in `changes`."""
    if changes:
        node = replaced(node, {old: expression(new) for old, new in changes.items()})
    return _text_of(node)


@functools.lru_cache(maxsize=_REMEMBERED)
def _text_of(node: cst.CSTNode) -> str:
    text = _EMPTY.code_for_node(node)
    if "\n" in text and isinstance(node, cst.BaseExpression):
        try:
            cst.parse_expression(text)
        except cst.ParserSyntaxError:  # it leaned on its parent's brackets
            return f"({text})"
    return text


def bare(node: cst.CSTNode) -> str:
    """Without the brackets around it."""
    return code(node if isinstance(node, cst.Tuple) else node.with_changes(lpar=(), rpar=()))


def expression(text: str) -> cst.BaseExpression:
    return cst.parse_expression(text)


def statement(text: str) -> Line:
    """A whole line, or a compound statement."""
    return cst.parse_statement(f"{text}\n")


def small(text: str) -> cst.BaseSmallStatement:
    """What stands on a line, without its comment."""
    return cst.ensure_type(statement(text), cst.SimpleStatementLine).body[0]


def atom(text: str) -> str:
    """In brackets, unless a method can be called on it as it is."""
    node = expression(text)
    return text if isinstance(node, _ATOMS) or node.lpar else f"({text})"


def operation(left: str, operator: str, right: str) -> str:
    node = expression(right)
    inner = code(node.operator).strip() if isinstance(node, cst.BinaryOperation) else None
    is_tighter = inner and _TIGHTNESS.get(inner, 6) > _TIGHTNESS.get(operator, 6)
    return f"{atom(left)} {operator} {right if is_tighter else atom(right)}"


def method_of(node: cst.CSTNode) -> tuple[cst.BaseExpression, str] | None:
    """The `x` and `"f"` of `x.f(...)`."""
    if isinstance(node, cst.Call) and isinstance(node.func, cst.Attribute):
        return node.func.value, node.func.attr.value
    return None


def name_called(call: cst.Call) -> str:
    """The "f" of `f(...)` or `x.f(...)`."""
    return call.func.attr.value if isinstance(call.func, cst.Attribute) else code(call.func)


def positional(call: cst.Call) -> list[cst.BaseExpression]:
    return [arg.value for arg in call.args if arg.keyword is None]


def keywords(call: cst.Call) -> dict[str, cst.BaseExpression]:
    return {arg.keyword.value: arg.value for arg in call.args if arg.keyword}


def keyword(name: str, value: str) -> cst.Arg:
    tight = cst.SimpleWhitespace("")
    return cst.Arg(expression(value), cst.Name(name), cst.AssignEqual(tight, tight))


def read_by(node: cst.CSTNode) -> cst.BaseExpression | None:
    """The `x` of `x.item()`, `float(x)`, `int(x)` or `bool(x)`."""
    if not isinstance(node, cst.Call):
        return None
    if (method := method_of(node)) and method[1] == "item":
        return method[0]
    is_conversion = code(node.func) in ("float", "int", "bool") and len(node.args) == 1
    return node.args[0].value if is_conversion else None


def without_reads(node: cst.BaseExpression) -> cst.BaseExpression:
    """With `x` for `x.item()` and the like. `int` stays, as it rounds."""
    if (read := read_by(node)) and not code(node).startswith(("int(", "float('", 'float("')):
        return expression(atom(code(without_reads(read))))
    calls = (it for it in within(node, cst.Call) if it is not node and read_by(it))
    return replaced(node, {it: without_reads(it) for it in calls})


def is_docstring(line: cst.CSTNode) -> bool:
    node = only(line)
    return isinstance(node, cst.Expr) and isinstance(node.value, cst.BaseString)


def arguments(call: cst.Call, without: Sequence[str] = ()) -> list[str]:
    kept = (it for it in call.args if not (it.keyword and it.keyword.value in without))
    return [f"{it.keyword.value + '=' if it.keyword else it.star}{code(it.value)}" for it in kept]


def with_arguments(call: cst.Call, args: Sequence[cst.Arg]) -> cst.Call:
    """It keeps the layout of a call that runs over several lines."""
    if not (args and call.args):
        return call.with_changes(args=args)
    last, between = (
        call.args[-1],
        call.args[0].comma if call.args[1:] else cst.MaybeSentinel.DEFAULT,
    )
    plain = {"comma": between, "whitespace_after_arg": cst.SimpleWhitespace("")}
    inner = [it.with_changes(**plain) if it is last or it not in call.args else it for it in args]
    end = args[-1].with_changes(comma=last.comma, whitespace_after_arg=last.whitespace_after_arg)
    return call.with_changes(args=[*inner[:-1], end])


def literal(node: cst.CSTNode) -> int | float | None:
    if isinstance(node, cst.UnaryOperation) and isinstance(node.operator, cst.Minus):
        value = literal(node.expression)
        return None if value is None else -value
    return node.evaluated_value if isinstance(node, cst.Integer | cst.Float) else None


def elements(node: cst.CSTNode) -> list[cst.BaseExpression] | None:
    return [it.value for it in node.elements] if isinstance(node, cst.Tuple | cst.List) else None


def tuple_of(items: Sequence[str]) -> str:
    """For a place where it needs no brackets."""
    return ", ".join(items) if items[1:] else f"({items[0]},)"


def assigned(node: cst.CSTNode) -> list[tuple[cst.BaseExpression, cst.BaseExpression]]:
    """Each target of an assignment, with its value. `a, b = c, d` gives two pairs."""
    if isinstance(node, cst.AnnAssign):
        return [(node.target, node.value)] if node.value else []
    pairs: list[tuple[cst.BaseExpression, cst.BaseExpression]] = []
    for target in (it.target for it in node.targets) if isinstance(node, cst.Assign) else ():
        assert isinstance(node, cst.Assign)
        left, right = elements(target), elements(node.value)
        fits = left and right and len(left) == len(right) and not within(node, cst.StarredElement)
        pairs += zip(left or (), right or (), strict=True) if fits else [(target, node.value)]
    return pairs


def only(line: cst.CSTNode) -> cst.CSTNode | None:
    """What stands alone on a line."""
    return line.body[0] if isinstance(line, cst.SimpleStatementLine) and not line.body[1:] else None


def lines_above(line: cst.CSTNode) -> Sequence[cst.EmptyLine]:
    """The comments and blank lines before a statement."""
    return getattr(line, "leading_lines", ())


def replaced(root: Node, changes: Mapping[_Old, Replacement]) -> Node:
    """A statement may become a list of them. Its comments and blank lines stay."""
    result: Node = root.visit(_Replacer(dict(changes.items())))  # type: ignore[assignment]
    return result


class _Replacer(cst.CSTTransformer):
    def __init__(self, changes: Changes) -> None:
        self._changes = changes

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if isinstance(original_node, _Block):
            updated_node = self._spliced(original_node, updated_node)
        new = self._changes.get(original_node, updated_node)
        if isinstance(new, cst.BaseSmallStatement):
            return new.with_changes(semicolon=original_node.semicolon)
        return updated_node if isinstance(new, list) else new

    def _spliced(self, original: _Block, updated: _Block) -> _Block:
        body = []
        carried: list[cst.EmptyLine] = []
        for old, now in zip(original.body, updated.body, strict=True):
            new = self._changes.get(old)
            if isinstance(new, list):
                kept = {code(it) for each in new for it in within(each, cst.Comment)}
                inside = within(old.with_changes(leading_lines=()), cst.Comment)
                lost = [cst.EmptyLine(comment=it) for it in inside if code(it) not in kept]
                carried += [*lines_above(old), *lost]
                new = [it.with_changes(leading_lines=()) if it is old else it for it in new]
            for it in new if isinstance(new, list) else [now]:
                body.append(it.with_changes(leading_lines=[*carried, *lines_above(it)]))
                carried = []
        comments = [line for line in carried if line.comment]
        return updated.with_changes(body=body, footer=[*comments, *updated.footer])
