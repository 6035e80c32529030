"""The phrases and groupings that the formats share."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import get_args

from compliance.checklist import ORDER
from compliance.diagnostics.escaping import visible
from compliance.model import Finding, Result, Run, Status, called_nothing

STATUSES: tuple[Status, ...] = get_args(Status)  # worst first
NO_REASON = "no reason given"
_OPS_NAMED = 6


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def called_in_words(called: int, listed: int, without_tensors: int, abstract: int) -> str:
    count = f"called {called:,} of {plural(listed, 'public callable')}"
    if without_tensors:
        takes = "takes" if without_tensors == 1 else "take"
        count += f"; {without_tensors:,} of the others {takes} no tensor"
    if abstract:
        count += f"; {abstract:,} {'is' if abstract == 1 else 'are'} abstract"
    return count


def setting(result: Result) -> str:
    """The device and dtype as a suffix, which is empty for the defaults."""
    if (result.device, result.dtype) == ("cpu", "float32"):
        return ""
    return f" ({visible(result.device)}, {visible(result.dtype)})"


def case_name(result: Result) -> str:
    return f"{visible(result.op)}, {visible(result.check)}{setting(result)}"


def shared_prefix(results: Iterable[Result]) -> str:
    """Of the ops' names, such as "kornia.losses.". One op keeps all of its name."""
    if len(names := {result.op for result in results}) < 2:
        return ""
    columns = zip(*(name.split(".")[:-1] for name in names), strict=False)
    shared = itertools.takewhile(lambda parts: len(set(parts)) == 1, columns)
    return "".join(f"{parts[0]}." for parts in shared)


def level(finding: Finding) -> str:
    return "expected" if finding.expected else finding.severity


def location(finding: Finding) -> str:
    """As much of "file:line in function" as is known."""
    place = finding.file or ""
    if finding.line is not None:
        place = f"{place}:{finding.line}" if place else f"line {finding.line}"
    if finding.function:
        place = f"{place} in {finding.function}" if place else finding.function
    return visible(place)


def remarks(finding: Finding) -> list[tuple[str, str]]:
    """The labelled lines under a finding's source. Their text is raw: it may hold line breaks."""
    labelled = [("when", finding.when), *(("note", note) for note in finding.notes)]
    labelled += [(label, getattr(finding, label)) for label in ("help", "rerun", "reason")]
    return [(label, text) for label, text in labelled if text]


def needs_reason(result: Result) -> bool:
    """Whether the findings alone do not explain why the result fails the gate."""
    if result.ok:
        return False
    explained = result.status == "failed" and any(level(f) == "error" for f in result.findings)
    return bool(result.reason) or not explained


def caveat(report: Run) -> str | None:
    """Why the gate fails whatever the results say."""
    if not report.complete:
        return "the report is incomplete: the run stopped before every check had finished"
    if not report.results:
        return "nothing was checked"
    return "nothing was called" if called_nothing(report) else None


def tally(report: Run) -> str:
    """Such as "1 failed, 5 passed, 2 warnings"."""
    counts = Counter(result.status for result in report.results)
    parts = [
        plural(counts[status], "error") if status == "error" else f"{counts[status]:,} {status}"
        for status in STATUSES
        if counts[status]
    ]
    if warnings := sum(level(finding) == "warning" for finding in report.findings):
        parts.append(plural(warnings, "warning"))
    return ", ".join(parts) or "no results"


def scope(report: Run) -> str:
    """Such as "3 ops, torch 2.13.0, seed 0"."""
    ops = plural(len({result.op for result in report.results}), "op")
    shard = f", shard {report.shard}" if report.shard else ""
    return visible(f"{ops}, torch {report.torch}, seed {report.seed}{shard}")


def checks_in(results: Iterable[Result]) -> list[str]:
    """The checks that ran, in the order of their table and not in the order they ran."""
    ran = {result.check for result in results}
    return [check for check in ORDER if check in ran] + sorted(ran.difference(ORDER))


def by_reason(results: Iterable[Result], status: Status) -> list[tuple[str, list[Result]]]:
    """The results of one status under their raw reasons, the largest group first.

    A skip is listed even without a reason; any other result only with one.
    """
    groups: dict[str, list[Result]] = defaultdict(list)
    for result in results:
        if result.status == status and (result.reason or status == "skipped"):
            groups[result.reason or NO_REASON].append(result)
    return sorted(groups.items(), key=lambda group: (-len(group[1]), group[0]))


def ops_by_checks(results: Iterable[Result]) -> dict[str, list[str]]:
    """The names of the ops under each check, device and dtype. Those with the same are joined."""
    ops, checks = defaultdict(list), defaultdict(list)
    for result in results:
        ops[visible(result.check) + setting(result)].append(visible(result.op))
    for check, names in ops.items():
        checks[tuple(names)].append(check)
    return {", ".join(joined): list(names) for names, joined in checks.items()}


def first_few(ops: Sequence[str], most: int = _OPS_NAMED) -> str:
    rest = f" and {len(ops) - most:,} more" if len(ops) > most else ""
    return ", ".join(ops[:most]) + rest
