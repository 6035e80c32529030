"""`--accept`: bringing the expected-failures file in line with a run."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from compliance.errors import UsageError, located
from compliance.gate.claims import Claims
from compliance.gate.entries import Entry
from compliance.gate.rewrite import rewrite, split
from compliance.gate.verdicts import Gate
from compliance.model import Result
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE
from compliance.project.files import probe
from compliance.project.paths import shown


@dataclass
class Changes:
    added: list[Entry] = field(default_factory=list)
    counts: dict[Entry, int] = field(default_factory=dict)  # lowered counts; 0 drops the entry

    def summary(self, gate: Gate) -> str:
        dropped = list(self.counts.values()).count(0)
        counts = {
            "added": len(self.added),
            "dropped": dropped,
            "lowered": len(self.counts) - dropped,
        }
        done = ", ".join(f"{count} {verb}" for verb, count in counts.items() if count)
        return f"{shown(gate.path)}: {done or 'no change'}"


def ensure_editable(gate: Gate) -> None:
    """Refuses, before a run starts, a file that `accept` would fail on."""
    with _editing(gate):
        probe(gate.path)
        split(gate.text)


@contextmanager
def _editing(gate: Gate) -> Iterator[None]:
    with located(shown(gate.path)):
        try:
            yield
        except OSError as error:
            raise UsageError(f"cannot be written: {error.strerror}") from None


def accept(gate: Gate, results: Iterable[Result], reason: str, *, watched: bool = False) -> Changes:
    """Lists what the engine's `results` newly found, and drops what they prove stale."""
    gate.reload()  # the file may have been edited during the run
    by_check = defaultdict(list)
    for result in results:
        if result.status not in ("error", "crashed"):
            by_check[result.op, result.check].append(result)
    changes = Changes()
    for (op, _), group in by_check.items():
        group.sort(key=lambda r: (r.device != DEFAULT_DEVICE) + (r.dtype != DEFAULT_DTYPE))
        counts = _lowered_counts(gate, group)
        kept = [replace(e, count=counts.get(e, e.count)) for e in gate.entries_of(op)]
        changes.counts.update(counts)
        changes.added += [
            replace(entry, watched=watched) for entry in _new_entries(gate, group, kept, reason)
        ]
    if changes.added or changes.counts:
        with _editing(gate):
            rewrite(gate.path, gate.text, gate.listed, changes.counts, changes.added)
        gate.reload()
    return changes


def _lowered_counts(gate: Gate, results: Sequence[Result]) -> dict[Entry, int]:
    """An entry is judged only on its own device and dtype: the defaults, if it names none."""
    used: dict[Entry, int] = {}
    for result in filter(gate.is_conclusive, results):
        claims = Claims(gate.entries_of(result.op), result)
        for entry in claims.entries:
            on_its_device = entry.device or result.device == DEFAULT_DEVICE
            in_its_dtype = entry.dtype or result.dtype == DEFAULT_DTYPE
            if on_its_device and in_its_dtype and entry in gate.listed:
                used[entry] = max(used.get(entry, 0), claims.used[entry])
    return {entry: count for entry, count in used.items() if count < entry.count}


def _new_entries(
    gate: Gate, results: Sequence[Result], kept: list[Entry], reason: str
) -> list[Entry]:
    added: list[Entry] = []
    for result in results:
        owners = Claims([*kept, *added], result).owners
        # A finding whose entry was just dropped for another dtype keeps its reason.
        causes = Counter(
            (finding.rule, finding.operator, finding.function, finding.reason or reason)
            for index, finding in enumerate(gate.judge(result).findings)
            if finding.severity == "error" and index not in owners
        )
        for (rule, operator, function, why), count in causes.items():
            entry = Entry(
                op=result.op,
                check=result.check,
                rule=rule,
                operator=operator,
                function=function,
                count=count,
                device=None if result.device == DEFAULT_DEVICE else result.device,
                dtype=None if result.dtype == DEFAULT_DTYPE else result.dtype,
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
