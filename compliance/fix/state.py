"""The project with some patches applied, and what is known of it."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from compliance.checklist import CHECKS
from compliance.diagnostics.grouping import Group, findings_in
from compliance.fix.lines import LineMap, line_map
from compliance.fix.syntax.edits import Edit
from compliance.fix.trial.copy import Copy
from compliance.fix.trial.footprints import Footprints, Line
from compliance.model import Finding, Result


class Fault(Group):
    """The findings of one rule at one line, in whichever ops and checks."""

    @property
    def cases(self) -> set[tuple[str, str]]:
        return {(result.op, result.check) for result, _ in self.members}

    @property
    def key(self) -> tuple[object, ...]:
        """It survives the moving of lines."""
        it = self.finding
        return it.rule, it.file, it.function, (it.source or "").strip(), it.function_class


def faults_in(results: Iterable[Result]) -> list[Fault]:
    groups: dict[object, list[tuple[Result, Finding]]] = {}
    for result, it in findings_in(results):
        place = (it.file, it.line) if it.line else result.op
        # One line may apply several Functions.
        groups.setdefault((it.rule, place, it.function_class), []).append((result, it))
    return [Fault(members) for members in groups.values()]


@dataclass(frozen=True, eq=False)
class Patch:
    """An edit that has been applied. Its lines count in `text`."""

    fault: Fault  # at its lines before the edit
    edit: Edit
    text: bytes  # of the file afterwards
    statements: Sequence[set[int]]  # the lines of each new one
    key: Hashable  # the same for the same edit of the same function, wherever its lines lie
    ops: set[str]  # that run an edited function. It grows when a varied call is seen to
    faults_before: Sequence[Fault]
    parent: Patch | None  # the patch that is of no use without this one

    @property
    def file(self) -> Path:
        return self.edit.source.path

    @property
    def lines(self) -> LineMap:
        return line_map(self.edit.source.text, self.text)

    @functools.cached_property
    def settled(self) -> set[int]:
        return self.lines.all_moved(self.edit.settled_lines) | self.lines.written

    @functools.cached_property
    def functions(self) -> set[int]:
        """The lines of those that it changes."""
        return self.lines.all_moved(self.edit.lines_of_functions)

    @property
    def depth(self) -> int:
        return self.parent.depth + 1 if self.parent else 1

    @property
    def root(self) -> Patch:
        return self.parent.root if self.parent else self


@dataclass(frozen=True)
class State:
    copy: Copy
    results: tuple[Result, ...]  # of the selected ops and checks
    footprints: Mapping[str, Footprints]  # by op
    patches: tuple[Patch, ...] = ()
    proved: int = 0  # how many of the patches, from the first

    @property
    def pending(self) -> tuple[Patch, ...]:
        return self.patches[self.proved :]

    def ops_of(self, patches: Iterable[Patch]) -> list[str]:
        """Those that reach any, in the order of the targets."""
        reaching = {op for patch in patches for op in patch.ops}
        return [op for op in self.footprints if op in reaching]

    def lines_now(self, patch: Patch, lines: Iterable[int]) -> set[Line]:
        """Where these lines of the patch's text lie after the later patches."""
        moved = line_map(patch.text, self.copy.texts[patch.file]).all_moved(lines)
        return {(patch.file, line) for line in moved}

    def finding_of(self, patch: Patch) -> Finding:
        """The one that it repairs, at the line that has taken its place."""
        finding = patch.fault.finding
        for later in self.patches[self.patches.index(patch) :]:
            if finding.line and finding.file == str(later.file):
                finding = replace(finding, line=later.lines.moved(finding.line))
        return finding

    def holds(self, patch: Patch, lines: Iterable[int], finding: Finding) -> bool:
        """Whether the finding is on one of these lines of the patch's text."""
        is_in_file = finding.file == str(patch.file)
        return is_in_file and (patch.file, finding.line) in self.lines_now(patch, lines)

    def is_in_helper(self, result: Result, finding: Finding) -> bool:
        """Whether our wrapper found it in a helper, which is written for the real systems."""
        if result.check not in CHECKS and not finding.predicted:
            return False
        in_file = (it for it in self.patches if str(it.file) == finding.file)
        return any(finding.function in patch.edit.helpers for patch in in_file)

    def knowing(self, results: Iterable[Result], footprints: Mapping[str, Footprints]) -> State:
        new = {(it.op, it.check): it for it in results}
        merged = tuple(new.get((it.op, it.check), it) for it in self.results)
        return replace(self, results=merged, footprints={**self.footprints, **footprints})
