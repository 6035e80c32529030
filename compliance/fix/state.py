"""The project with some patches applied, and what is known of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeVar

from compliance.diagnostics.grouping import Group, findings_in
from compliance.fix.lines import LineMap
from compliance.fix.trial.copy import Copy
from compliance.fix.trial.footprints import Footprints
from compliance.model import Anchor, Finding, Result

_Placed = TypeVar("_Placed", Finding, Anchor)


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


@dataclass(frozen=True)
class Patch:
    """A verified edit."""

    fault: Fault
    file: Path
    summary: str
    ops: tuple[str, ...]  # that reach it
    calls: int  # on which the old and the new code were compared
    derivatives: frozenset[str]  # the kinds that some of those calls gave
    passing: tuple[str, ...]  # the checks and systems that passed, and still do


@dataclass(frozen=True)
class State:
    copy: Copy
    results: tuple[Result, ...]  # of the selected ops and checks
    footprints: Mapping[str, Footprints]  # by op
    patches: tuple[Patch, ...] = ()

    def edited(self, file: Path, text: bytes, lines: LineMap) -> State:
        """What was known, at its new lines."""

        def moved(it: _Placed) -> _Placed:
            is_there = it.file and Path(it.file).resolve() == file
            return replace(it, line=lines.moved(it.line)) if is_there and it.line else it

        def finding(it: Finding) -> Finding:
            return replace(moved(it), related=tuple(map(moved, it.related)))

        def footprints(it: Footprints) -> Footprints:
            return replace(it, lines={(f, lines.moved(n) if f == file else n) for f, n in it.lines})

        return replace(
            self,
            copy=replace(self.copy, texts={**self.copy.texts, file: text}),
            results=tuple(replace(r, findings=(*map(finding, r.findings),)) for r in self.results),
            footprints={op: footprints(it) for op, it in self.footprints.items()},
        )

    def knowing(self, results: Iterable[Result], footprints: Mapping[str, Footprints]) -> State:
        new = {(it.op, it.check): it for it in results}
        merged = tuple(new.get((it.op, it.check), it) for it in self.results)
        return replace(self, results=merged, footprints={**self.footprints, **footprints})
