"""The end of a session: one report, the accepted faults, the files and the exit status."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pytest

from compliance.diagnostics.wording import STATUSES
from compliance.errors import UsageError
from compliance.model import Result, case_key
from compliance.plugin.ledger import Ledger, Record
from compliance.report import Report
from compliance.running.pool import signals_held
from compliance.running.runner import Outcome, Runner
from compliance.running.settings import Settings
from compliance.writers import outputs
from opinfo import OpInfo

if TYPE_CHECKING:
    from compliance.plugin.watching import Watching

_STOPPED = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)


@dataclass
class Conclusion:
    report: Report
    tested: list[Result]  # pytest has shown these as tests
    watched: list[Result]
    remarks: list[str]
    problems: list[str]


def conclude(
    session: pytest.Session, settings: Settings, ledger: Ledger, watching: Watching | None
) -> Conclusion:
    stopped = session.exitstatus in _STOPPED
    found = _each_once(record.found for record in ledger.records)
    tested = Outcome(found, ledger.is_complete and not stopped)
    watched, watcher = watching.check(session) if watching and not stopped else (Outcome(), None)
    try:
        with signals_held():
            try:
                watched = watcher.settle(watched) if watcher else watched
                # A test may have named a subclass that the settings do not.
                ops, named = map(_stand_in, ledger.records), {result.check for result in found}
                named |= settings.options.subclasses.keys()
                tested = Runner(settings, ops, subclasses=named).settle(tested)
            except UsageError as error:  # the file was spoiled meanwhile
                tested.problems.append(str(error))
            problems = [*watched.problems, *tested.problems]
            complete = tested.complete and watched.complete and not problems
            results = _each_once([*tested.results, *watched.results])
            report = Outcome(results, complete).report(settings.options.seed)
            problems += outputs.write(report, settings.reports)
    except KeyboardInterrupt:  # it was held until the files were written
        session.exitstatus = pytest.ExitCode.INTERRUPTED
    if session.exitstatus == pytest.ExitCode.OK:
        if problems:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif not (watched.complete and all(result.ok for result in watched.results)):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
    remarks = [*watched.remarks, *tested.remarks]
    return Conclusion(report, tested.results, watched.results, remarks, problems)


def _each_once(results: Iterable[Result]) -> list[Result]:
    """Two tests may run one case. A report has room for one result, so the worse one stands."""
    worst: dict[tuple[str, ...], Result] = {}
    for result in results:
        key = case_key(result)
        worst[key] = min(worst.get(key, result), result, key=_mildness)
    return list(worst.values())


def _mildness(result: Result) -> tuple[bool, int]:
    return result.status == "skipped", STATUSES.index(result.status)


def _stand_in(record: Record) -> OpInfo:
    """All that a gate needs of a descriptor, which may exist only in an xdist worker."""
    return OpInfo(record.found.op, abs, lambda _: (), expected_failures=record.declared)
