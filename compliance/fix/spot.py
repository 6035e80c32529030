"""What a repair is given: the fault's place, and what is known of the code around it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import libcst as cst

from compliance.fix.files import Files
from compliance.fix.state import Fault, State
from compliance.fix.syntax.edits import Refusal
from compliance.fix.syntax.nodes import Node, code, walk
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.source import Source
from compliance.model import Role
from compliance.project.ownership import is_project_file


def _complains(node: cst.CSTNode) -> bool:
    is_warning = isinstance(node, cst.Call) and "warn" in code(node.func).lower()
    return is_warning or isinstance(node, cst.Raise | cst.Assert)


class Spot:
    def __init__(self, files: Files, state: State, fault: Fault) -> None:
        self.files, self.finding, self._texts = files, fault.finding, state.copy.texts
        self._anchors = [it for _, finding in fault.members for it in finding.related]
        self._footprints = [state.footprints[op] for op in fault.ops if op in state.footprints]

    @property
    def source(self) -> Source:
        return self.files.source(Path(self.finding.file or ""), self._texts)

    def require_repairable(self) -> None:
        if self.finding.rule not in ("item", "data-dependent"):
            return
        guarded = (it for branch in self.branches() for it in walk(branch))
        if self.nodes(cst.Assert) or any(map(_complains, guarded)):
            raise Refusal("it is a validation, which is never removed")

    def nodes(self, kind: type[Node]) -> list[Node]:
        """Those in a function that lie on the fault's line, the innermost first."""
        return self.source.on_line(self.finding.line or 0, kind)

    def branches(self) -> list[cst.If]:
        """Those whose condition is at fault. Its line may hold nothing but `if (`."""
        line = self.finding.line or 0
        return [it for it in self.nodes(cst.If) if line <= self.source.lines(it.test)[-1]]

    def scope(self, node: cst.CSTNode, source: Source | None = None) -> Scope:
        source = source or self.source
        function = source.function_around(node)
        assert function is not None
        name = function.name.value if isinstance(function, cst.FunctionDef) else "<lambda>"
        seen = (it.tensors.get((source.path, name), {}) for it in self._footprints)
        return Scope(source, function, {k: dtype for each in seen for k, dtype in each.items()})

    def related(self, role: Role) -> Iterator[tuple[Source, int]]:
        """The project's lines that have this part in the fault."""
        anchors = (it for it in self._anchors if it.role == role)
        places = ((Path(it.file).resolve(), it.line) for it in anchors if it.file and it.line)
        for path, line in dict.fromkeys(places):
            if is_project_file(path, self.files.root):
                yield self.files.source(path, self._texts), line

    def reached_class(self, name: str) -> tuple[Source, cst.ClassDef]:
        """Among namesakes, the one nearest to a line that the op runs."""
        lines = {line for it in self._footprints for line in it.lines}
        found = []
        for path in sorted({path for path, _ in lines if is_project_file(path, self.files.root)}):
            if re.search(rb"class\s+%s\b" % name.encode(), path.read_bytes()):
                source = self.files.source(path, self._texts)
                ran = [line for file, line in lines if file == path]
                for cls in (it for it in source.all(cst.ClassDef) if it.name.value == name):
                    span = source.lines(cls)
                    gap = min(max(span.start - n, n - span[-1], 0) for n in ran)
                    found.append((gap, source, cls))
        if not found:
            raise Refusal(f"the Function `{name}` is not defined in the project's own files")
        return min(found, key=lambda it: it[0])[1:]
