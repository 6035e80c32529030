"""Findings, results and runs: the frozen records that every writer reads."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

FORMAT = 1

Severity = Literal["error", "warning"]
Status = Literal["failed", "crashed", "error", "xpassed", "xfailed", "skipped", "passed"]
PASSING: frozenset[Status] = frozenset({"passed", "xfailed", "skipped"})

SkipKind = Literal[
    "inapplicable",  # the check has nothing to look at in this op
    "unavailable",  # the system is turned off, or this torch lacks it
    "not-called",  # a scan found no call that works
    "no-tensor",  # a scan found that the op takes no tensor
    "abstract",  # a scan found that only a subclass could run it
    "not-imported",  # a scan could not import the module
]
UNCALLED: frozenset[SkipKind] = frozenset({"not-called", "no-tensor", "abstract", "not-imported"})
# Tells apart the faults of one rule that need different help or repairs.
Detail = Literal[
    "batch-norm",  # running statistics are written
    "checkpoint",  # saved-tensor hooks are in use
    "custom-op-autograd",  # the Function is the one that `register_autograd` builds
    "data-attribute",  # `.data` is read
    "decomposable",  # torch has a decomposition of the missing operator
    "device-type",  # the op goes by the device's type
    "foreign-tensor",  # the plain operand is no argument, and was not made during the call
    "function-with-jvp",  # Dynamo refuses a Function that defines `jvp`
    "num-classes",  # `one_hot` has to count the classes
]
Role = Literal["made-at", "reached-from", "defined-at", "cpp-caller"]


@dataclass(frozen=True)
class Anchor:
    """Another place that has a part in a finding. A C++ caller has only a `function`."""

    role: Role
    file: str | None = None
    line: int | None = None
    function: str | None = None


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One cause of trouble, however many samples and runs hit it."""

    rule: str
    severity: Severity = "error"
    expected: bool = False
    operator: str | None = None
    wrapped: tuple[str, ...] = ()  # the smallest set of subclass arguments that triggers it
    file: str | None = None
    line: int | None = None
    function: str | None = None
    message: str
    source: str | None = None  # the text of that line
    columns: tuple[int, int] | None = None  # a slice of `source`
    when: str | None = None  # the arguments and the sample, in words
    sample: int | None = None  # counted from 1
    notes: tuple[str, ...] = ()
    help: str | None = None
    rerun: str | None = None
    reason: str | None = None  # why it is expected
    detail: Detail | None = None
    function_class: str | None = None  # the name of the `autograd.Function` at fault
    torch_gap: bool = False  # torch raised the error, and the op is not at fault
    predicted: bool = False  # the system stopped at an earlier error, and the wrapper found this
    related: tuple[Anchor, ...] = ()
    raised: str | None = None  # the system's whole error, where a note has only its start


@dataclass(frozen=True)
class Lines:
    file: str
    first: int
    last: int


@dataclass(frozen=True)
class Branch(Lines):
    """Lines that no call reached."""

    condition: str  # under which they run, such as "if mask is not None"
    only_raises: bool


@dataclass(frozen=True)
class FileLines:
    """The statements of a file's functions that an op ran, each by its first line."""

    file: str
    reached: tuple[int, ...]
    missed: tuple[int, ...]
    raising: tuple[int, ...]  # missed too, but they only raise


@dataclass(frozen=True, kw_only=True)
class Result:
    """The verdict of one check on one op, device and dtype."""

    op: str
    check: str
    device: str
    dtype: str
    status: Status
    reason: str | None = None
    samples: int = 0
    runs: int = 0
    findings: tuple[Finding, ...] = ()
    skip_kind: SkipKind | None = None
    notes: tuple[str, ...] = ()  # what was not checked. `reason` says these too
    skipped_samples: int = 0  # of `samples`, those that got no verdict
    left_out: tuple[str, ...] = ()  # the options whose calls a scan gave up, as "normalize=True"
    stale_entries: tuple[str, ...] = ()  # advice on each expected failure that no longer happens
    # Only an op's first result has these three, and only if the op has Python lines.
    not_reached: tuple[Lines, ...] = ()
    branches: tuple[Branch, ...] = ()  # the same, with why
    lines: tuple[FileLines, ...] = ()
    aliases: tuple[str, ...] = ()  # in a scanned op's first result, its other public names
    cached: bool = False  # it comes from an earlier run

    @property
    def ok(self) -> bool:
        return self.status in PASSING

    @property
    def why_skipped(self) -> str | None:
        """A skip's `reason`, without what `noting` has added."""
        if self.status != "skipped":
            return None
        return (self.reason or "").removesuffix("; ".join(self.notes)).removesuffix("; ") or None

    def noting(self, *notes: str) -> "Result":
        """With more that was not checked."""
        reason = "; ".join(filter(None, [self.reason, *notes])) or None
        return dataclasses.replace(self, reason=reason, notes=(*self.notes, *notes))


@dataclass(frozen=True, kw_only=True)
class Run:
    """The results of a run. Users get it as a `Report`, which prints as its diagnostics."""

    torch: str
    seed: int
    complete: bool = True  # false when the run was interrupted
    shard: str | None = None  # "2/3" for one part of a split run
    selection: str | None = None  # a digest of the ops and options, equal in all shards of a run
    scanned: tuple[str, ...] = ()  # the targets, if it is a scan
    results: tuple[Result, ...]

    @property
    def ok(self) -> bool:
        """Whether the gate passes."""
        has_looked = bool(self.results) and not called_nothing(self)
        return self.complete and has_looked and all(r.ok for r in self.results)

    @property
    def findings(self) -> tuple[Finding, ...]:
        return tuple(finding for result in self.results for finding in result.findings)

    def to_dict(self) -> dict[str, Any]:
        """The report as JSON data."""
        return {"format": FORMAT, **as_record(self)}


def called_nothing(run: Run) -> bool:
    """Whether it is a scan that found no call. A shard may well, so `merge` decides."""
    is_uncalled = (it.status == "skipped" and it.skip_kind in UNCALLED for it in run.results)
    return not run.shard and all(is_uncalled)


def case_key(result: Result) -> tuple[str, str, str, str]:
    """What a result is about. A report holds one result for each."""
    return result.op, result.check, result.device, result.dtype


Record = Result | Finding | Anchor | Lines | FileLines


def as_record(record: Run | Record) -> dict[str, object]:
    return {it.name: _as_data(getattr(record, it.name)) for it in dataclasses.fields(record)}


def _as_data(value: object) -> object:
    if isinstance(value, tuple):
        return [_as_data(item) for item in value]
    return as_record(value) if isinstance(value, Record) else value
