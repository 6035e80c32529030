"""The project with some patches applied, and what is known of it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from compliance.fix.lines import LineMap
from compliance.fix.trial.copy import Copy
from compliance.fix.trial.footprints import Footprints
from compliance.model import Finding, Result


@dataclass(frozen=True)
class Fault:
    """The findings of one rule at one line, in whichever ops and checks."""

    members: tuple[tuple[Result, Finding], ...]

    @property
    def finding(self) -> Finding:
        return self.members[0][1]

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(result.op for result, _ in self.members))

    @property
    def cases(self) -> set[tuple[str, str]]:
        return {(result.op, result.check) for result, _ in self.members}

    @property
    def key(self) -> tuple[object, ...]:
        """It survives the moving of lines."""
        it = self.finding
        return it.rule, it.file, it.function, (it.source or "").strip(), _subject(it)


def faults_in(results: Iterable[Result]) -> list[Fault]:
    groups: dict[object, list[tuple[Result, Finding]]] = {}
    for result in results:
        for it in result.findings:
            place = (it.file, it.line) if it.line else result.op
            groups.setdefault((it.rule, place, _subject(it)), []).append((result, it))
    return [Fault(tuple(members)) for members in groups.values()]


def _subject(finding: Finding) -> str | None:
    """One line may apply several Functions."""
    return finding.message if finding.rule in ("no-setup-context", "no-vmap-rule") else None


@dataclass(frozen=True)
class Patch:
    """A verified edit."""

    fault: Fault
    file: Path
    summary: str
    ops: tuple[str, ...]  # that reach it
    calls: int  # on which the old and the new code were compared
    passing: tuple[str, ...]  # the checks and systems that passed, and still do


@dataclass(frozen=True)
class State:
    copy: Copy
    results: tuple[Result, ...]  # of the selected ops and checks
    footprints: Mapping[str, Footprints]  # by op
    patches: tuple[Patch, ...] = ()

    def edited(self, file: Path, text: bytes, lines: LineMap) -> State:
        """What was known, at its new lines."""

        def finding(it: Finding) -> Finding:
            return (
                replace(it, line=lines.moved(it.line)) if it.file == str(file) and it.line else it
            )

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
