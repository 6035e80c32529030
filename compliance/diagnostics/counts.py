"""What a run has looked at and what it has not, each in a line."""

from collections.abc import Iterable, Iterator

from compliance.checklist import SYSTEMS, TIERS
from compliance.diagnostics import wording
from compliance.diagnostics.escaping import visible
from compliance.diagnostics.grouping import by_cause, findings_in
from compliance.diagnostics.wording import plural
from compliance.model import UNCALLED, Branch, Result, Run


def covered(report: Run) -> list[str]:
    """The callables that were called, and the lines that were reached."""
    return list(filter(None, [_called(report), _reached(report.results)]))


def looked_at(report: Run) -> list[str]:
    """The same, and the results that were reused."""
    if reused := sum(result.cached for result in report.results):
        return [*covered(report), f"reused {reused:,} of {plural(len(report.results), 'result')}"]
    return covered(report)


def left_out(report: Run) -> Iterator[str]:
    """What only the full report prints."""
    found = findings_in(report.results)
    if known := by_cause(pair for pair in found if pair[1].expected):
        ops = len({op for group in known for op in group.ops})
        yield f"{plural(len(known), 'known fault')} in {plural(ops, 'op')}, as expected"
    if warned := by_cause(pair for pair in found if wording.level(pair[1]) == "warning"):
        rules = ", ".join(dict.fromkeys(visible(it.finding.rule) for it in warned))
        yield f"warnings at {plural(len(warned), 'place')}: {rules}"
    if skipped := [it for it in report.results if it.status == "skipped"]:
        uncalled = len({it.op for it in skipped if it.skip_kind in ("not-called", "not-imported")})
        among = f"; {plural(uncalled, 'op')} could not be called or imported" if uncalled else ""
        yield f"{plural(len(skipped), 'result')} skipped{among}"
    if noted := sum(bool(it.notes) for it in report.results):
        yield f"{plural(noted, 'result')} with a note on what was not checked"


def systems_not_run(report: Run) -> str | None:
    """Only after all the quick ones, which a reader may take for all there are."""
    ran = {result.check for result in report.results}
    others = [name for name in SYSTEMS if name not in ran]
    if not (others and ran.issuperset(TIERS["all"])):
        return None
    return f"not run: {', '.join(others)} (--under production)"


def missed_branches(result: Result) -> list[Branch]:
    """Less those that only raise."""
    return [branch for branch in result.branches if not branch.only_raises]


def place_of(branch: Branch) -> str:
    last = f"-{branch.last}" if branch.last > branch.first else ""
    return visible(f"{branch.file}:{branch.first}{last}")


def _called(report: Run) -> str | None:
    if not report.scanned:
        return None
    kinds: dict[str, set[str | None]] = {}
    for result in report.results:
        kinds.setdefault(result.op, set()).add(
            result.skip_kind if result.skip_kind in UNCALLED else None
        )
    callables = [found for found in kinds.values() if "not-imported" not in found]
    called = sum(None in found for found in callables)
    without, abstract = callables.count({"no-tensor"}), callables.count({"abstract"})
    return wording.called_in_words(called, len(callables), without, abstract)


def _reached(results: Iterable[Result]) -> str | None:
    """A line of a helper counts once, as reached if any op has reached it."""
    files = [it for result in results for it in result.lines]
    reached = {(it.file, line) for it in files for line in it.reached}
    missed = {(it.file, line) for it in files for line in it.missed} - reached
    raising = {(it.file, line) for it in files for line in it.raising} - reached
    if not (total := len(reached) + len(missed)):
        return None
    aside = f", beside {len(raising):,} that only raise" if raising else ""
    share = 100 * len(reached) // total
    return f"reached {len(reached):,} of {plural(total, 'line')} ({share}%){aside}"
