"""Applying expected failures to results."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from compliance.diagnostics.wording import first_few, plural
from compliance.errors import UsageError, located, unknown
from compliance.gate.claims import Claims
from compliance.gate.coverage import Gap, may_come_from, would_be_listed
from compliance.gate.entries import Entry, declared_by, parse_file
from compliance.model import UNCALLED, Finding, Result
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE
from compliance.project import toml_files
from compliance.project.listed import Described
from compliance.project.paths import shown
from opinfo.expected import covers_this_torch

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
        ops: Iterable[Described],
        partial: bool = False,
        tests: Tests | None = None,
        subclasses: Collection[str] = (),
        is_scan: bool = False,
        scope: Collection[str] = (),
    ) -> None:
        self.path, self.partial, self.tests, self.is_scan = path.absolute(), partial, tests, is_scan
        self._subclasses, self.scope = subclasses, scope
        self._declared = {op.name: declared_by(op, subclasses) for op in ops}
        self._scan_results: list[Result] = []  # those that were judged
        self.reload()

    def reload(self) -> None:
        with located(shown(self.path)):
            self.text = toml_files.read_text(self.path) if self.path.exists() else ""
            entries, self.record = parse_file(self.text, self.path, self._subclasses)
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
            if strays != first:
                problems.append(f"and {len(strays) - len(first):,} more entries")
            advice = (
                "Correct or delete the entry, or add its op to `targets` in [tool.compliance]. "
                "If it is for watch mode, give it `watched = true`, "
                "and if for a scan, `scanned = true`."
            )
            raise UsageError("\n".join([*problems, advice]))

    def notices(self) -> list[str]:
        """What the file still lists and no longer needs. Ask after a scan's results are judged."""
        results, file = self._scan_results, shown(self.path)
        lines = []
        if ops := dict.fromkeys(entry.op for entry in self.removed_entries(results)):
            lines.append(
                f"{file} has entries of ops that the scan no longer finds: {', '.join(ops)}"
            )
        if gaps := dict.fromkeys(map(str, self.needless_gaps(results))):
            lines.append(f"{file} no longer needs these in `not_called`: {', '.join(gaps)}")
        return [f"note: {line}; --accept drops them" for line in lines]

    def removed_entries(self, results: Sequence[Result]) -> list[Entry]:
        """Those of the ops that are gone from what the scan listed."""
        scanned = (it for it in self.listed if it.scanned and covers_this_torch(it.torch))
        return [entry for entry in scanned if self._is_removed(entry.op, results)]

    def needless_gaps(self, results: Sequence[Result]) -> list[Gap]:
        removed = [gap for gap in self.record.not_called if self._is_removed(gap.op, results)]
        return [*self.record.closed(results), *removed]

    def _is_missing(self, op: str) -> bool:
        return op not in self._declared and would_be_listed(op, self.scope, self.record)

    def _is_removed(self, op: str, results: Sequence[Result]) -> bool:
        return self._is_missing(op) and not any(self._is_hidden_by(it, op) for it in results)

    def _is_hidden_by(self, result: Result, op: str) -> bool:
        """Whether the result is of a module whose failure to import may be why `op` is missing."""
        if result.skip_kind != "not-imported":
            return False
        may_be_offered = self._is_missing(op) and may_come_from(op, result.op)
        is_newly_broken = bool(self.record.unlisted(result))
        return op.startswith(f"{result.op}.") or (may_be_offered and is_newly_broken)

    def is_conclusive(self, result: Result) -> bool:
        """Whether the check was run on all of the op's samples, though it may have skipped some."""
        has_run = result.samples > 0 and result.skip_kind != "unavailable"
        return has_run and not self.partial and result.status not in ("error", "crashed")

    def can_expire(self, entry: Entry) -> bool:
        """In watch mode, the tests whose calls showed the fault must have been made again."""
        if (entry.watched and self.is_scan) or (entry.scanned and self.tests):
            return False  # both name an op alike, but make other calls
        if (tests := self.tests) is None or (entry.tests and tests.passed.issuperset(entry.tests)):
            return True
        return tests.are_all and tests.not_passed.isdisjoint(entry.tests)

    def unchecked_entries(self, result: Result) -> list[Entry]:
        """The entries whose faults may still be there, in code that the run no longer reaches."""
        entries = self.entries_of(result.op)
        if result.skip_kind == "not-imported":
            entries = [entry for entry in self.listed if self._is_hidden_by(result, entry.op)]
        elif result.skip_kind not in UNCALLED:
            stale = Claims(entries, result).stale if self.is_conclusive(result) else []
            entries = [entry for entry in stale if _newly_unchecked(entry, result)]
        return [it for it in entries if self.can_expire(it) and it.is_at_home_in(result)]

    def judge(self, result: Result) -> Result:
        """The engine's result, with its expected findings marked and its final status."""
        if self.is_scan:
            self._scan_results.append(result)
        claims = Claims(self.entries_of(result.op), result)
        findings = tuple(_marked(index, result, claims) for index in range(len(result.findings)))
        result = replace(result, findings=findings)
        if result.status in ("error", "crashed"):
            return result
        if problem := self._lost_check(result):
            return replace(result, status="error", reason=_lines(result.reason, problem))
        stale = filter(self.can_expire, claims.stale if self.is_conclusive(result) else [])
        gone = [entry for entry in stale if not _newly_unchecked(entry, result)]
        advice = tuple(_advice(entry, claims.used[entry], result) for entry in gone)
        result = replace(result, stale_entries=advice)
        errors = [finding for finding in findings if finding.severity == "error"]
        if not all(finding.expected for finding in errors):
            return replace(result, reason=_lines(result.reason, *advice))
        if advice:
            return replace(result, status="xpassed", reason=_lines(*advice))
        if errors:
            reasons = dict.fromkeys(finding.reason or "" for finding in errors)
            return replace(result, status="xfailed", reason="; ".join(reasons))
        return result

    def _lost_check(self, result: Result) -> str | None:
        """Says what the file relies on that this result did not check, and the way out."""
        if entries := self.unchecked_entries(result):
            cause = _newly_unchecked(entries[0], result)
            return (
                f"{first_few([entry.where for entry in entries])} can no longer be checked{cause}\n"
                "help: make that code run again; if the fault is really gone, delete its entry"
            )
        if self.is_scan and self.record.covers(result.op) and (new := self.record.unlisted(result)):
            return (
                f"`not_called` in {shown(self.path)} does not list {', '.join(map(str, new))}\n"
                "help: make that code run, or record it with --accept"
            )
        return None


def _newly_unchecked(entry: Entry, result: Result) -> str:
    """What the result left out that was checked when the entry was made, as a clause, or ""."""
    if options := [option for option in result.left_out if option not in entry.left_out]:
        return f", as the op cannot be called with {', '.join(options)}"
    if result.skipped_samples > (0 if result.status == "skipped" else entry.skipped_samples):
        return ", as the samples that showed its fault may be among those skipped"
    return ""


def _lines(*lines: str | None) -> str | None:
    return "\n".join(filter(None, lines)) or None


def _marked(index: int, result: Result, claims: Claims) -> Finding:
    finding = result.findings[index]
    if owner := claims.owners.get(index):
        return replace(finding, expected=True, reason=owner.reason)
    for entry in claims.entries:
        if entry.matches(finding):
            # Entries know no lines, so the new finding may be any of those that match.
            matching = [other for other in result.findings if entry.matches(other)]
            places = ", ".join(f"{f.file}:{f.line}" for f in matching if f.file and f.line)
            note = f"{entry.where} covers {_counted(entry, entry.count)}, but {len(matching)} match"
            return replace(
                finding, notes=(*finding.notes, f"{note} ({places})" if places else note)
            )
    return finding


def _advice(entry: Entry, used: int, result: Result) -> str:
    what = entry.rule + "".join(
        f" {word} {name}" for word, name in (("by", entry.operator), ("in", entry.function)) if name
    )
    if used:
        advice = (
            f"{what} is down to {_counted(entry, used)}: lower `count` to {used} in {entry.where}"
        )
    else:
        advice = f"{what} no longer happens: delete {entry.where}"
    if result.device != DEFAULT_DEVICE and not entry.device:
        return f"{advice}, or give it the `device` that it happens on"
    if result.dtype != DEFAULT_DTYPE and not entry.dtype:
        return f"{advice}, or give it the `dtype` that it happens in"
    return advice


def _counted(entry: Entry, count: int) -> str:
    return plural(count, "statement" if entry.by_statement else "finding")
