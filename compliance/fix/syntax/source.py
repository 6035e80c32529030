"""One parsed file."""

import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import libcst as cst
from libcst.metadata import MetadataWrapper, ParentNodeProvider, PositionProvider

from compliance.fix.syntax.nodes import Node, assigned, code, only

Function = cst.FunctionDef | cst.Lambda


class Refusal(Exception):
    """Says why a fault is left as it is."""


class Source:
    def __init__(self, path: Path, text: bytes) -> None:
        self.path, self.text = path, text
        try:
            self.module = cst.parse_module(text)
        except (cst.ParserSyntaxError, SyntaxError, UnicodeError) as error:
            raise Refusal(f"the file cannot be parsed: {str(error).splitlines()[0]}") from None
        if self.module.bytes != text:
            raise Refusal("the file cannot be written back byte for byte")
        wrapper = MetadataWrapper(self.module, unsafe_skip_copy=True)
        self._spans = wrapper.resolve(PositionProvider)
        self._parents = wrapper.resolve(ParentNodeProvider)

    def all(self, kind: type[Node]) -> list[Node]:
        """The innermost first."""
        return [node for node in self._spans if isinstance(node, kind)]

    def on_line(self, line: int, kind: type[Node]) -> list[Node]:
        """Those in a function."""
        return [it for it in self.all(kind) if line in self.lines(it) and self.function_around(it)]

    def lines(self, node: cst.CSTNode) -> range:
        return range(self._spans[node].start.line, self._spans[node].end.line + 1)

    def is_before(self, first: cst.CSTNode, second: cst.CSTNode) -> bool:
        end, start = self._spans[first].end, self._spans[second].start
        return (end.line, end.column) <= (start.line, start.column)

    def parent(self, node: cst.CSTNode) -> Any:
        return self._parents.get(node)

    def ancestors(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """From the node itself outwards."""
        while node is not None:
            yield node
            node = self.parent(node)

    def around(self, node: cst.CSTNode, kind: type[Node]) -> Node | None:
        return next((it for it in self.ancestors(node) if isinstance(it, kind)), None)

    def function_around(self, node: cst.CSTNode) -> Function | None:
        outside = self.ancestors(self.parent(node))
        return next((it for it in outside if isinstance(it, Function)), None)

    def line_of(self, node: cst.CSTNode) -> cst.CSTNode:
        """The statement that holds it, as one of a block's."""
        blocks = cst.IndentedBlock | cst.Module
        return next(it for it in self.ancestors(node) if isinstance(self.parent(it), blocks))

    def constant(self, name: str) -> cst.BaseExpression | None:
        """The value of a global that the file binds once, and that no function declares global."""
        pairs = (pair for line in self.module.body for pair in assigned(only(line) or line))
        values = [value for target, value in pairs if code(target) == name]
        is_changed = any(it.name.value == name for it in self.all(cst.NameItem))
        return values[0] if len(values) == 1 and not is_changed else None

    def qualified(self, node: cst.CSTNode) -> str | None:
        """Such as "torch.zeros", however it was imported. None if it is no import."""
        if isinstance(node, cst.Attribute):
            owner = self.qualified(node.value)
            return owner and f"{owner}.{node.attr.value}"
        return self._imports.get(node.value) if isinstance(node, cst.Name) else None

    def torch_function(self, node: cst.CSTNode) -> str | None:
        """The "zeros" of a call to `torch.zeros`, and the "relu" of one to `F.relu`."""
        name = self.qualified(node.func) if isinstance(node, cst.Call) else None
        return name.rpartition(".")[2] if name and name.startswith("torch.") else None

    @property
    def torch(self) -> str:
        """What the file calls it."""
        return next((name for name, it in self._imports.items() if it == "torch"), "torch")

    @property
    def imports_torch(self) -> bool:
        return "torch" in self._imports.values()

    @functools.cached_property
    def _imports(self) -> dict[str, str]:
        found = {}
        for alias in self.all(cst.ImportAlias):
            parent, name = self.parent(alias), alias.evaluated_name
            if isinstance(parent, cst.ImportFrom):
                home = "." * len(parent.relative) + (code(parent.module) if parent.module else "")
                found[alias.evaluated_alias or name] = f"{home}.{name}"
            else:
                top = name.partition(".")[0]
                found[alias.evaluated_alias or top] = name if alias.asname else top
        return found
