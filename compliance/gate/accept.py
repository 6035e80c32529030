"""`--accept`: bringing the expected-failures file in line with a run."""

import hashlib
import os
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from compliance.checklist import ORDER
from compliance.errors import UsageError, located
from compliance.gate.claims import Claims
from compliance.gate.coverage import Record
from compliance.gate.entries import Entry
from compliance.gate.rewrite import rewrite, split
from compliance.gate.verdicts import Gate
from compliance.model import Finding, Result
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE
from compliance.project.files import probe
from compliance.project.paths import shown
from compliance.rules import OF_SUBCLASSES
from opinfo.expected import torch_version

_SECONDS_TO_WAIT = 120


def ensure_editable(gate: Gate) -> None:
    """Refuses, before a run starts, a file that `accept` would fail on."""
    with _editing(gate):
        probe(gate.path)
        split(gate.text)


@contextmanager
def _editing(gate: Gate) -> Iterator[None]:
    import filelock  # slow to import

    # Not beside the file, as a lock file cannot safely be deleted.
    name = hashlib.sha256(os.fsencode(os.path.realpath(gate.path))).hexdigest()[:32]
    lock = Path(tempfile.gettempdir(), f"compliance-{name}.lock")
    try:
        with filelock.FileLock(lock, timeout=_SECONDS_TO_WAIT, mode=0o666):
            gate.reload()  # the file may have been edited during the run
            with located(shown(gate.path)):
                yield
    except (OSError, UnicodeEncodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"{shown(gate.path)}: cannot be written: {cause}") from None


def accept(gate: Gate, results: Sequence[Result], reason: str) -> str:
    """Lists what the engine's `results` newly found, drops what they prove stale, and says so."""
    results = sorted(
        results, key=lambda r: (r.device != DEFAULT_DEVICE) + (r.dtype != DEFAULT_DTYPE)
    )
    by_check = defaultdict(list)
    for result in results:
        if result.status not in ("error", "crashed"):
            by_check[result.op, result.check].append(result)
    added: list[Entry] = []
    with _editing(gate):
        removed = gate.removed_entries(results)
        edits = {entry: replace(entry, count=0) for entry in removed}  # 0 drops an entry
        for (op, _), group in by_check.items():
            edits |= _updated(gate, group)
            kept = [edits.get(entry, entry) for entry in gate.entries_of(op)]
            added += _new_entries(gate, group, kept, reason)
        edits = {old: new for old, new in edits.items() if vars(old) != vars(new)}
        before = gate.record
        record = _record_after(gate, results) if gate.is_scan else before
        if added or edits or record != before:
            rewrite(gate, edits, added, record)
            gate.reload()
    done = Counter({"added": len(added), "dropped": 0, "lowered": 0})
    done.update(map(_verb, edits, edits.values()))
    done["recorded as not called"] = len({*record.not_called} - {*before.not_called})
    done["no longer so recorded"] = len({*before.not_called} - {*record.not_called})
    parts = [f"{count} {verb}" for verb, count in done.items() if count]
    if record.scanned != before.scanned and not parts:
        parts.append("the scan is recorded")
    summary = f"{shown(gate.path)}: {', '.join(parts) or 'no change'}"
    if ops := dict.fromkeys(entry.op for entry in removed):
        summary += f"; the scan no longer finds {', '.join(ops)}"
    return summary


def _verb(old: Entry, new: Entry) -> str:
    if new.count < old.count:
        return "lowered" if new.count else "dropped"
    return "updated" if new.tests == old.tests else "given their tests"


def _record_after(gate: Gate, results: Sequence[Result]) -> Record:
    needless = gate.needless_gaps(results)
    scanned = gate.record.with_scanned([*gate.scope, *(result.op for result in results)])
    record = Record(scanned, tuple(it for it in gate.record.not_called if it not in needless))
    broken = {result.op for result in results if gate.unchecked_entries(result)}
    for result in results:
        if result.op not in broken:
            record = replace(record, not_called=(*record.not_called, *record.unlisted(result)))
    return record


def _tests_showing(gate: Gate, findings: Iterable[Finding]) -> tuple[str, ...]:
    shown_by = gate.tests.by_rerun if gate.tests else {}
    return tuple(sorted({test for found in findings for test in shown_by.get(found.rerun, ())}))


def _updated(gate: Gate, results: list[Result]) -> dict[Entry, Entry]:
    """The file's entries as these results show them. One is judged only in its own setting."""
    updated: dict[Entry, Entry] = {}
    for result in filter(gate.is_conclusive, results):
        claims = Claims(gate.entries_of(result.op), result)
        left_alone = {*gate.declared_for(result.op), *gate.unchecked_entries(result)}
        for entry in claims.entries:
            if entry in left_alone or not entry.is_at_home_in(result):
                continue
            new = _as_seen(entry, result, claims) if gate.can_expire(entry) else entry
            if entry.scanned and not gate.is_scan:  # a scan makes other calls, with other gaps
                new = replace(new, left_out=entry.left_out, skipped_samples=entry.skipped_samples)
            is_current = entry.tests and gate.tests and gate.tests.passed.issuperset(entry.tests)
            if gate.tests and not is_current and entry not in claims.stale:
                owned = (result.findings[i] for i, it in claims.owners.items() if it is entry)
                new = replace(new, tests=_tests_showing(gate, owned))
            updated[entry] = max(updated.get(entry, new), new, key=lambda it: it.count)
    return updated


def _as_seen(entry: Entry, result: Result, claims: Claims) -> Entry:
    return replace(
        entry,
        count=claims.statements_of(entry),
        by_statement=entry.by_statement or len(claims.statements) > 1,  # else it is all the same
        left_out=result.left_out,
        skipped_samples=result.skipped_samples,
    )


def _new_entries(gate: Gate, results: list[Result], kept: list[Entry], reason: str) -> list[Entry]:
    added: list[Entry] = []
    for result in results:
        claims = Claims([*kept, *added], result)
        # A finding whose entry was just dropped for another dtype keeps its reason.
        causes = defaultdict(list)
        for index, f in enumerate(gate.judge(result).findings):
            if f.severity == "error" and index in claims.statements and index not in claims.owners:
                causes[f.rule, f.operator, f.function, f.reason or reason].append(f)
        for (rule, operator, function, why), findings in causes.items():
            count = len(findings)
            entry = Entry(
                op=result.op,
                check=result.check,
                rule=rule,
                operator=operator,
                function=function,
                count=count,
                by_statement=len(claims.statements) > 1,
                device=None if result.device == DEFAULT_DEVICE else result.device,
                dtype=None if result.dtype == DEFAULT_DTYPE else result.dtype,
                torch=_this_release() if all(it.torch_gap for it in findings) else None,
                watched=gate.tests is not None,
                scanned=gate.is_scan,
                tests=_tests_showing(gate, findings),
                subclass=result.check not in ORDER and rule not in OF_SUBCLASSES,
                left_out=result.left_out,
                skipped_samples=result.skipped_samples,
                reason=why,
            )
            for other in filter(gate.is_conclusive, results):
                before = Claims([*kept, *added], other)
                after = Claims([*kept, *added, entry], other)
                if entry in after.entries and after.used.total() < before.used.total() + count:
                    entry = _kept_from(other, entry, result)
            added.append(entry)
    return added


def _this_release() -> str:
    """For a gap in torch, which the next release may close: "==2.13.*"."""
    version = Version(torch_version())
    return f"=={version.major}.{version.minor}.*"


def _kept_from(other: Result, entry: Entry, own: Result) -> Entry:
    """The entry, narrowed so that it is not stale in `other`."""
    if other.dtype != own.dtype:
        return replace(entry, dtype=own.dtype)
    return replace(entry, device=own.device)
