"""What a repair is given: the fault's place, and what is known of the code around it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

import libcst as cst
import torch

from compliance.fix.files import Files
from compliance.fix.state import Fault, State
from compliance.fix.syntax.edits import Refusal
from compliance.fix.syntax.facts import is_mask, is_tensor
from compliance.fix.syntax.nodes import Node, code, only
from compliance.fix.syntax.scope import Scope
from compliance.fix.syntax.source import Source
from compliance.model import Role
from compliance.project.ownership import is_project_file


def _complains(branch: cst.If) -> bool:
    """Whether its first side ends in a `raise`, or only warns."""
    lines = [only(it) or it for it in branch.body.body]
    calls = [
        it.value for it in lines if isinstance(it, cst.Expr) and isinstance(it.value, cst.Call)
    ]
    warnings = [it for it in calls if "warn" in code(it.func).lower()]
    return isinstance(lines[-1], cst.Raise) or len(warnings) == len(lines)


class Spot:
    def __init__(self, files: Files, state: State, fault: Fault) -> None:
        self.files, self.finding, self._texts = files, fault.finding, state.copy.texts
        self._anchors = [it for _, finding in fault.members for it in finding.related]
        self._scopes: dict[cst.CSTNode, Scope] = {}
        self._footprints = [state.footprints[op] for op in fault.ops if op in state.footprints]

    @property
    def source(self) -> Source:
        return self.files.source(Path(self.finding.file or ""), self._texts)

    def validations(self) -> list[cst.If | cst.Assert]:
        """The `assert` on the fault's line, or the branch there that only raises or warns."""
        return [*self.nodes(cst.Assert), *(it for it in self.branches() if _complains(it))]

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
        if function not in self._scopes:
            name = function.name.value if isinstance(function, cst.FunctionDef) else "<lambda>"
            seen = (it.tensors.get((source.path, name), {}) for it in self._footprints)
            dtypes = {variable: it for each in seen for variable, it in each.items()}
            scope = self._scopes[function] = Scope(source, function, dtypes)
            # A pending patch may have made a tensor of a variable since the op last ran.
            for it in scope.bindings:
                if it.name.value not in dtypes and not it.is_part and is_tensor(scope, it.value):
                    dtypes[it.name.value] = (
                        torch.bool if is_mask(scope, it.value) else torch.float32
                    )
        return self._scopes[function]

    def related(self, role: Role) -> Iterator[tuple[Source, int]]:
        """The project's lines that have this part in the fault."""
        anchors = (it for it in self._anchors if it.role == role)
        places = ((Path(it.file).resolve(), it.line) for it in anchors if it.file and it.line)
        for path, line in dict.fromkeys(places):
            if is_project_file(path, self.files.root):
                yield self.files.source(path, self._texts), line

    def functions_named(self, name: str) -> list[Scope]:
        """All in the project's files that the op runs, methods too."""
        sources = self._reached(rb"def\s+%s\b" % re.escape(name).encode())
        found = ((source, it) for source in sources for it in source.all(cst.FunctionDef))
        return [self.scope(it.body, source) for source, it in found if it.name.value == name]

    def reached_class(self, name: str) -> tuple[Source, cst.ClassDef]:
        """Among namesakes, the one nearest to a line that the op runs."""
        found = []
        for source in self._reached(rb"class\s+%s\b" % name.encode()):
            ran = [n for it in self._footprints for file, n in it.lines if file == source.path]
            for cls in (it for it in source.all(cst.ClassDef) if it.name.value == name):
                span = source.lines(cls)
                gap = min(max(span.start - n, n - span[-1], 0) for n in ran)
                found.append((gap, source, cls))
        if not found:
            raise Refusal(f"the Function `{name}` is not defined in the project's own files")
        return min(found, key=lambda it: it[0])[1:]

    def _reached(self, pattern: bytes) -> Iterator[Source]:
        """The project's files that the op runs, and whose text matches."""
        for path in sorted({path for it in self._footprints for path, _ in it.lines}):
            if is_project_file(path, self.files.root) and re.search(pattern, path.read_bytes()):
                yield self.files.source(path, self._texts)
