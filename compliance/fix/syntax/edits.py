"""A change to one file that a repair proposes."""

import functools
import itertools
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
        module = replaced(self.source.module, self.changes)
        for name, definition in self.helpers.items():
            module = _with_helper(module, name, definition)
        needs_torch = self.helpers or re.search(r"(?<![\w.])torch\.", self.new_code)
        if needs_torch and not self.source.imports_torch:
            module = _with_torch(module)
        return module.bytes

    @property
    def is_sound(self) -> bool:
        """Whether it changes something, and keeps every comment."""
        # The comments of a statement that becomes a list of them are moved.
        whole = (old for old, new in self.changes.items() if not isinstance(new, list))
        comments = (it.value for old in whole for it in within(old, cst.Comment))
        return self.new_code != self._old_code and all(it in self.new_code for it in comments)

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
            function = new.function_around(node)
            if isinstance(function, cst.FunctionDef) and function.name.value in self.helpers:
                continue
            runs = isinstance(node, cst.Lambda) or function
            is_here = runs and any(line in lines for line in new.lines(node))
            if is_here and code(node).replace(", None", "") not in old:
                yield new.lines(node)

    @property
    def _old_code(self) -> str:
        return "".join(map(code, self.changes))

    @functools.cached_property
    def new_code(self) -> str:
        return "".join(code(node) for new in self.changes.values() for node in _listed(new))


def _with_helper(module: cst.Module, name: str, definition: str) -> cst.Module:
    """It goes before the first function or class, which may call it as the file is imported."""
    new = cst.ensure_type(cst.parse_statement(definition), cst.FunctionDef)
    body = list(module.body)
    functions = (it for it in body if isinstance(it, cst.FunctionDef))
    if (name, new.get_docstring()) in ((it.name.value, it.get_docstring()) for it in functions):
        return module
    if re.search(rf"(def|class) {name}\b|\b{name}\b(?!\()", module.code):
        raise Refusal(f"the patch needs the name `{name}`, which the file has in use")
    holders = (i for i, it in enumerate(body) if within(it, cst.FunctionDef) or name in code(it))
    place = next(holders)
    gap = [cst.EmptyLine(indent=False)] * 2
    comments = list(itertools.dropwhile(lambda it: not it.comment, nodes.lines_above(body[place])))
    following = body[place].with_changes(leading_lines=[*gap, *comments])
    body[place : place + 1] = [new.with_changes(leading_lines=gap), following]
    return module.with_changes(body=body)


def _with_torch(module: cst.Module) -> cst.Module:
    """`import torch` goes before the first import from torch, or else before all the code."""
    body = list(module.body)
    places = [
        i for i, it in enumerate(body) if not is_docstring(it) and "__future__" not in code(it)
    ]
    place = next((i for i in places if only(body[i]) and "torch" in code(body[i])), places[0])
    above = nodes.lines_above(body[place]) if only(body[place]) else ()
    following = body[place].with_changes(leading_lines=()) if above else body[place]
    body[place : place + 1] = [
        statement("import torch").with_changes(leading_lines=above),
        following,
    ]
    return module.with_changes(body=body)


def _listed(new: nodes.Replacement) -> Sequence[cst.CSTNode]:
    return [new] if isinstance(new, cst.CSTNode) else new
