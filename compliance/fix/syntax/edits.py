"""A change to one file that a repair proposes."""

import difflib
import functools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import libcst as cst

from compliance.fix.assumptions import Assumption
from compliance.fix.syntax import nodes
from compliance.fix.syntax.nodes import Small, code, is_docstring, only, replaced, statement, within
from compliance.fix.syntax.source import Refusal, Source

__all__ = ["Edit", "Refusal"]


@dataclass(frozen=True)
class Edit:
    source: Source
    summary: str
    changes: Mapping[cst.CSTNode, nodes.Replacement]
    settles: Sequence[cst.CSTNode] = ()  # beside what it changes: no fault may be left in these
    is_last_resort: bool = False  # it is tried after the others, however small it is
    assumptions: Sequence[Assumption] = ()  # with none, it is safe
    cost: str | None = None  # the work that it adds to each call, such as "one more copy of `y`"
    helpers: Mapping[str, str] = field(default_factory=dict)  # functions that it adds, by name

    @functools.cached_property
    def text(self) -> bytes:
        changes, source = dict(self.changes), self.source
        if not source.imports_torch and re.search(r"(?<![\w.])torch\.", self.new_code):
            body = [it for it in source.module.body if not is_docstring(it)]
            body = [it for it in body if "__future__" not in code(only(it) or cst.Pass())]
            first = next((it for it in body if only(it) and "torch" in code(it)), body[0])
            # Where that statement is itself edited, the edit is made first.
            edited = _listed(changes.pop(first, ()) or replaced(first, changes))
            changes[first] = [
                statement("import torch"),
                *(it.with_changes(leading_lines=()) for it in edited),
            ]
        return replaced(source.module, changes).bytes

    @property
    def is_sound(self) -> bool:
        """Whether it changes something, and keeps every comment."""
        # The comments of a statement that becomes a list of them are moved.
        whole = (old for old, new in self.changes.items() if not isinstance(new, list))
        comments = (it.value for old in whole for it in within(old, cst.Comment))
        return self.new_code != self._old_code and all(it in self.new_code for it in comments)

    @property
    def size(self) -> int:
        """The new words and signs that a reviewer has to read."""
        old, new = (re.findall(r"\w+|\S", it) for it in (self._old_code, self.new_code))
        matcher = difflib.SequenceMatcher(None, old, new, autojunk=False)
        return len(new) - sum(block.size for block in matcher.get_matching_blocks())

    @property
    def settled_lines(self) -> set[int]:
        changed = (it for it in self.changes if not isinstance(it, cst.ClassDef))
        return {line for node in (*changed, *self.settles) for line in self.source.lines(node)}

    @property
    def lines_of_functions(self) -> set[int]:
        """Of those that it changes."""
        around = self.source.function_around
        wholes = (it if isinstance(it, cst.ClassDef) else around(it) or it for it in self.changes)
        return {line for whole in wholes for line in self.source.lines(whole)}

    def statements_on(self, lines: Collection[int]) -> Iterator[range]:
        """The lines of each statement in a function of the new text that is new on one of these."""
        new = Source(self.source.path, self.text)
        # A statement that only moved, or returns more Nones, is as good as it was.
        old = self._old_code.replace(", None", "")
        for node in (*new.all(Small), *new.all(cst.Lambda)):
            runs = isinstance(node, cst.Lambda) or new.function_around(node)
            is_here = runs and any(line in lines for line in new.lines(node))
            if is_here and code(node).replace(", None", "") not in old:
                yield new.lines(node)

    @property
    def _old_code(self) -> str:
        return "".join(map(code, self.changes))

    @functools.cached_property
    def new_code(self) -> str:
        return "".join(code(node) for new in self.changes.values() for node in _listed(new))


def _listed(new: nodes.Replacement) -> Sequence[cst.CSTNode]:
    return [new] if isinstance(new, cst.CSTNode) else new
