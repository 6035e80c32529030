"""The end of a session: one report, the accepted faults, the files and the exit status."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import pytest
import torch

from compliance.diagnostics.wording import STATUSES
from compliance.errors import UsageError
from compliance.gate.accept import accept
from compliance.model import Result, case_key
from compliance.plugin.ledger import Ledger, Record
from compliance.plugin.settings import Settings
from compliance.report import Report
from compliance.writers import outputs
from opinfo import OpInfo

if TYPE_CHECKING:
    from compliance.plugin.watching import Watching

_STOPPED = (pytest.ExitCode.INTERRUPTED, pytest.ExitCode.INTERNAL_ERROR)


@dataclass
class Conclusion:
    report: Report = field(init=False)
    tested: Sequence[Result] = ()  # pytest has shown these as tests
    watched: Sequence[Result] = ()
    remarks: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def conclude(
    session: pytest.Session, settings: Settings, ledger: Ledger, watching: Watching | None
) -> Conclusion:
    records = ledger.records
    end = Conclusion(tested=_each_once(record.verdict for record in records))
    stopped = session.exitstatus in _STOPPED
    complete = ledger.is_complete and not stopped
    try:
        if watching is not None and not stopped:
            watch = watching.check(session)
            complete &= watch.complete
            end.remarks += watch.remarks
            end.problems += watch.problems
            end.watched = list(map(watch.gate.judge, watch.results))
            if not watch.complete:
                session.exitstatus = pytest.ExitCode.INTERRUPTED
            elif settings.accept_because:
                changes = accept(watch.gate, watch.results, settings.accept_because, watched=True)
                end.remarks.append(changes.summary(watch.gate))
                end.watched = list(map(watch.gate.judge, watch.results))
        if settings.accept_because and complete and records:
            found = _each_once(record.found for record in records)
            gate = settings.gate(map(_stand_in, records))
            end.remarks.append(accept(gate, found, settings.accept_because).summary(gate))
            end.tested = list(map(gate.judge, found))
    except UsageError as error:  # the results so far are still worth reporting
        end.problems.append(str(error))
    end.report = Report(
        torch=str(torch.__version__),
        seed=settings.options.seed,
        complete=complete and not end.problems,
        results=tuple(_each_once([*end.tested, *end.watched])),
    )
    try:
        outputs.write(end.report, settings.reports)
    except UsageError as error:
        end.problems.append(str(error))
    if session.exitstatus == pytest.ExitCode.OK:
        if end.problems:
            session.exitstatus = pytest.ExitCode.USAGE_ERROR
        elif not all(result.ok for result in end.watched):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED
    return end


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
    return OpInfo(record.found.op, torch.clone, lambda _: (), expected_failures=record.declared)
