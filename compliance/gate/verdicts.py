"""Applying expected failures to results."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from compliance.errors import UsageError, located, unknown
from compliance.gate.claims import Claims
from compliance.gate.entries import Entry, declared_by, parse_entries
from compliance.model import Finding, Result
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE
from compliance.project import toml_files
from compliance.project.config import Config
from compliance.project.paths import shown
from opinfo import OpInfo


class Gate:
    """The expected failures of `ops`, read and validated.

    `ops` are all that were loaded, selected or not. `path` replaces the project's file; a
    missing file holds no entries. `partial` says that the run sees only some of an op's samples,
    so that the absence of a finding proves nothing.
    """

    def __init__(
        self,
        config: Config,
        ops: Iterable[OpInfo],
        path: Path | None = None,
        *,
        partial: bool = False,
    ) -> None:
        self.path = (path or config.expected_failures).absolute()
        self.partial = partial
        self._declared = {op.name: declared_by(op) for op in ops}
        self.reload()

    def reload(self) -> None:
        with located(shown(self.path)):
            self.text = toml_files.read_text(self.path) if self.path.exists() else ""
            entries = parse_entries(self.text, self.path)
        self.listed = [replace(entry, op=self._op_named(entry.op)) for entry in entries]
        self._listed_by_op = defaultdict(list)
        for entry in self.listed:
            self._listed_by_op[entry.op].append(entry)

    def _op_named(self, name: str) -> str:
        if name in self._declared:
            return name
        alike = [
            known for known in self._declared if toml_files.clean(known) == toml_files.clean(name)
        ]
        return alike[0] if len(alike) == 1 else name

    def entries_of(self, op: str) -> list[Entry]:
        return [*self._declared.get(op, ()), *self._listed_by_op.get(op, ())]

    def require_known_ops(self) -> None:
        """Refuses entries for ops that were not loaded. Only a run of all targets can tell."""
        problems = [
            f"{entry.where}: {unknown('op', entry.op, self._declared)}"
            for entry in self.listed
            if entry.op not in self._declared and not entry.watched
        ]
        if problems:
            advice = (
                "Correct or delete the entry, or add its op to `targets` in [tool.compliance]. "
                "If it is for watch mode, give it `watched = true`."
            )
            raise UsageError("\n".join([*problems, advice]))

    def is_conclusive(self, result: Result) -> bool:
        """Whether a finding that is absent from `result` no longer happens."""
        return not self.partial and result.samples > 0 and result.status not in ("error", "crashed")

    def judge(self, result: Result) -> Result:
        """The engine's result, with its expected findings marked and its final status."""
        claims = Claims(self.entries_of(result.op), result)
        if not claims.entries:
            return result
        findings = tuple(_marked(index, result, claims) for index in range(len(result.findings)))
        result = replace(result, findings=findings)
        if result.status in ("error", "crashed"):
            return result
        stale = claims.stale if self.is_conclusive(result) else []
        advice = "\n".join(_advice(entry, claims.used[entry], result) for entry in stale)
        errors = [finding for finding in findings if finding.severity == "error"]
        if not all(finding.expected for finding in errors):
            return replace(result, reason="\n".join(filter(None, [result.reason, advice])) or None)
        if stale:
            return replace(result, status="xpassed", reason=advice)
        if errors:
            reasons = dict.fromkeys(finding.reason or "" for finding in errors)
            return replace(result, status="xfailed", reason="; ".join(reasons))
        return result


def _marked(index: int, result: Result, claims: Claims) -> Finding:
    finding = result.findings[index]
    if owner := claims.owners.get(index):
        return replace(finding, expected=True, reason=owner.reason)
    for entry in claims.entries:
        if entry.matches(finding):
            # Entries know no lines, so the new finding may be any of those that match.
            matching = [other for other in result.findings if entry.matches(other)]
            places = ", ".join(f"{f.file}:{f.line}" for f in matching if f.file and f.line)
            note = f"{entry.where} covers {_findings(entry.count)}, but {len(matching)} match"
            return replace(finding, notes=(*finding.notes, note + f" ({places})" * bool(places)))
    return finding


def _advice(entry: Entry, used: int, result: Result) -> str:
    what = entry.rule + "".join(
        f" {word} {name}" for word, name in (("by", entry.operator), ("in", entry.function)) if name
    )
    if used:
        advice = f"{what} is down to {_findings(used)}: lower `count` to {used} in {entry.where}"
    else:
        advice = f"{what} no longer happens: delete {entry.where}"
    if result.device != DEFAULT_DEVICE and not entry.device:
        return f"{advice}, or give it the `device` that it happens on"
    if result.dtype != DEFAULT_DTYPE and not entry.dtype:
        return f"{advice}, or give it the `dtype` that it happens in"
    return advice


def _findings(count: int) -> str:
    return f"{count} finding{'s' * (count != 1)}"
