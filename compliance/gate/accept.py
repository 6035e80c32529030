"""`--accept`: bringing the expected-failures file in line with a run."""

import hashlib
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from compliance.checklist import ORDER
from compliance.errors import UsageError, located
from compliance.gate.claims import Claims
from compliance.gate.entries import Entry
from compliance.gate.rewrite import rewrite, split
from compliance.gate.verdicts import Gate
from compliance.model import Finding, Result
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE
from compliance.project.files import probe
from compliance.project.paths import shown
from compliance.rules import OF_SUBCLASSES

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


def accept(gate: Gate, results: Iterable[Result], reason: str) -> str:
    """Lists what the engine's `results` newly found, drops what they prove stale, and says so."""
    by_check = defaultdict(list)
    for result in results:
        if result.status not in ("error", "crashed"):
            by_check[result.op, result.check].append(result)
    added: list[Entry] = []
    edits: dict[Entry, dict[str, Any]] = {}  # a count of 0 drops the entry
    with _editing(gate):
        for (op, _), group in by_check.items():
            group.sort(key=lambda r: (r.device != DEFAULT_DEVICE) + (r.dtype != DEFAULT_DTYPE))
            counts = _lowered_counts(gate, group)
            kept = [replace(e, count=counts.get(e, e.count)) for e in gate.entries_of(op)]
            edits |= _with_new_tests(gate, group) | {e: {"count": n} for e, n in counts.items()}
            added += _new_entries(gate, group, kept, reason)
        if added or edits:
            rewrite(gate, edits, added)
            gate.reload()
    left = [edit.get("count") for edit in edits.values()]
    done = {"added": len(added), "dropped": left.count(0), "lowered": sum(map(bool, left))}
    done["given their tests"] = left.count(None)
    summary = ", ".join(f"{count} {verb}" for verb, count in done.items() if count)
    return f"{shown(gate.path)}: {summary or 'no change'}"


def _tests_showing(gate: Gate, findings: Iterable[Finding]) -> tuple[str, ...]:
    shown_by = gate.tests.by_rerun if gate.tests else {}
    return tuple(sorted({test for found in findings for test in shown_by.get(found.rerun, ())}))


def _with_new_tests(gate: Gate, results: list[Result]) -> dict[Entry, dict[str, Any]]:
    """The entries whose faults all showed, though they name no tests or ones that did not run."""
    edits: dict[Entry, dict[str, Any]] = {}
    for result in results if gate.tests else ():
        claims = Claims(gate.entries_of(result.op), result)
        for entry in (entry for entry in claims.entries if entry not in claims.stale):
            owned = (result.findings[i] for i, owner in claims.owners.items() if owner is entry)
            is_current = entry.tests and gate.tests and gate.tests.passed.issuperset(entry.tests)
            if not is_current and (tests := _tests_showing(gate, owned)) != entry.tests:
                edits[entry] = {"tests": list(tests)}
    return edits


def _lowered_counts(gate: Gate, results: list[Result]) -> dict[Entry, int]:
    """An entry is judged only on its own device and dtype: the defaults, if it names none."""
    used: dict[Entry, int] = {}
    for result in filter(gate.is_conclusive, results):
        claims = Claims(gate.entries_of(result.op), result)
        for entry in filter(gate.can_expire, claims.entries):
            on_its_device = entry.device or result.device == DEFAULT_DEVICE
            in_its_dtype = entry.dtype or result.dtype == DEFAULT_DTYPE
            if on_its_device and in_its_dtype and entry not in gate.declared_for(result.op):
                used[entry] = max(used.get(entry, 0), claims.used[entry])
    return {entry: count for entry, count in used.items() if count < entry.count}


def _new_entries(gate: Gate, results: list[Result], kept: list[Entry], reason: str) -> list[Entry]:
    added: list[Entry] = []
    for result in results:
        owners = Claims([*kept, *added], result).owners
        # A finding whose entry was just dropped for another dtype keeps its reason.
        causes = defaultdict(list)
        for index, f in enumerate(gate.judge(result).findings):
            if f.severity == "error" and index not in owners:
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
                device=None if result.device == DEFAULT_DEVICE else result.device,
                dtype=None if result.dtype == DEFAULT_DTYPE else result.dtype,
                watched=gate.tests is not None,
                scanned=gate.is_scan,
                tests=_tests_showing(gate, findings),
                subclass=result.check not in ORDER and rule not in OF_SUBCLASSES,
                reason=why,
            )
            for other in filter(gate.is_conclusive, results):
                before = Claims([*kept, *added], other)
                after = Claims([*kept, *added, entry], other)
                if entry in after.entries and len(after.owners) < len(before.owners) + count:
                    entry = _kept_from(other, entry, result)
            added.append(entry)
    return added


def _kept_from(other: Result, entry: Entry, own: Result) -> Entry:
    """The entry, narrowed so that it is not stale in `other`."""
    if other.dtype != own.dtype:
        return replace(entry, dtype=own.dtype)
    return replace(entry, device=own.device)
