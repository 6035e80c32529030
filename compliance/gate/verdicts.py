"""Applying expected failures to results."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from compliance.errors import UsageError, located, unknown
from compliance.gate.claims import Claims
from compliance.gate.entries import Entry, declared_by, parse_entries
from compliance.model import Finding, Result
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE
from compliance.project import toml_files
from compliance.project.paths import shown
from opinfo import OpInfo

_MOST_SHOWN = 5


@dataclass
class Tests:
    """What a session of watch mode knows of its tests, by node id."""

    passed: set[str] = field(default_factory=set)
    not_passed: set[str] = field(default_factory=set)
    are_all: bool = False  # whether every test of the project ran, and none failed
    by_rerun: dict[str | None, list[str]] = field(default_factory=dict)  # who shows a finding


class Gate:
    """The expected failures of `ops`, and those at `path`, which may be missing.

    `partial` says that the run sees only some of an op's samples, so that the absence of a finding
    proves nothing. `subclasses` are the names of the run's, which entries may give as `check`.
    `scope` holds the dotted names of the packages and modules, and the "ns::" namespaces, that a
    scan listed in full. It is empty under -k, --shard or MODULE:NAME.
    """

    def __init__(
        self,
        path: Path,
        ops: Iterable[OpInfo],
        partial: bool = False,
        tests: Tests | None = None,
        subclasses: Collection[str] = (),
        is_scan: bool = False,
        scope: Collection[str] = (),
    ) -> None:
        self.path, self.partial, self.tests, self.is_scan = path.absolute(), partial, tests, is_scan
        self._subclasses, self.scope = subclasses, scope
        self._declared = {op.name: declared_by(op, subclasses) for op in ops}
        self.reload()

    def reload(self) -> None:
        with located(shown(self.path)):
            self.text = toml_files.read_text(self.path) if self.path.exists() else ""
            entries = parse_entries(self.text, self.path, self._subclasses)
        alike, self._listed_by_op = defaultdict(list), defaultdict(list)
        for name in self._declared:
            alike[toml_files.clean(name)].append(name)
        self.listed = []
        for entry in entries:
            if len(names := alike[toml_files.clean(entry.op)]) == 1:
                entry = replace(entry, op=names[0])
            self.listed.append(entry)
            self._listed_by_op[entry.op].append(entry)

    def declared_for(self, op: str) -> list[Entry]:
        return self._declared.get(op, [])

    def entries_of(self, op: str) -> list[Entry]:
        return [*self.declared_for(op), *self._listed_by_op.get(op, ())]

    def require_known_ops(self) -> None:
        """Refuses entries for ops that were not loaded. Only a run of all targets can tell."""
        described = (e for e in self.listed if not (e.watched or e.scanned))
        strays = [e for e in described if e.op not in self._declared]
        if strays:
            first = strays[:_MOST_SHOWN]
            problems = [f"{e.where}: {unknown('op', e.op, self._declared)}" for e in first]
            problems += [f"and {len(strays) - len(first):,} more entries"] * (strays != first)
            advice = (
                "Correct or delete the entry, or add its op to `targets` in [tool.compliance]. "
                "If it is for watch mode, give it `watched = true`, "
                "and if for a scan, `scanned = true`."
            )
            raise UsageError("\n".join([*problems, advice]))

    def notices(self) -> list[str]:
        """Lines for the command to print. Ask after the results are judged."""
        return []

    def is_conclusive(self, result: Result) -> bool:
        """Whether a finding that is absent from `result` no longer happens."""
        return not self.partial and result.samples > 0 and result.status not in ("error", "crashed")

    def can_expire(self, entry: Entry) -> bool:
        """In watch mode, the tests whose calls showed the fault must have been made again."""
        if (entry.watched and self.is_scan) or (entry.scanned and self.tests):
            return False  # both name an op alike, but make other calls
        if (tests := self.tests) is None or (entry.tests and tests.passed.issuperset(entry.tests)):
            return True
        return tests.are_all and tests.not_passed.isdisjoint(entry.tests)

    def judge(self, result: Result) -> Result:
        """The engine's result, with its expected findings marked and its final status."""
        claims = Claims(self.entries_of(result.op), result)
        if not claims.entries:
            return result
        findings = tuple(_marked(index, result, claims) for index in range(len(result.findings)))
        result = replace(result, findings=findings)
        if result.status in ("error", "crashed"):
            return result
        stale = list(filter(self.can_expire, claims.stale)) if self.is_conclusive(result) else []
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
