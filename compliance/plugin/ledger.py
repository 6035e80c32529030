"""Carries each case's result on its test reports, which reach the controller under xdist."""

from __future__ import annotations

import pickle
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Protocol

import pytest

from compliance.model import Result, Status


class Recording(Protocol):
    """What the hooks need of a case."""

    def run(self) -> Result: ...

    def take_record(self, selected: int) -> Record: ...


CASE: pytest.StashKey[Recording] = pytest.StashKey()
_ATTRIBUTE = "compliance_record"
_NEVER_RAN = "the test did not call case.run(), so nothing was checked"


@dataclass(frozen=True)
class Record:
    position: int  # among all cases, in the order of collection
    selected: int  # how many cases the session means to run
    found: Result  # by the engine
    declared: list[dict[str, object]]  # the descriptor's expected failures

    def cut_short(self, status: Status, reason: str) -> Record:
        """The record of a test that ended without a result."""
        return replace(self, found=replace(self.found, status=status, reason=reason))


class Ledger:
    def __init__(self) -> None:
        self._selected = 0
        self._started: dict[str, Record] = {}  # by node id
        self._finished: dict[str, Record] = {}

    @property
    def records(self) -> list[Record]:
        return sorted(self._finished.values(), key=lambda record: record.position)

    @property
    def is_complete(self) -> bool:
        selected = max([self._selected, *(r.selected for r in self._started.values())])
        return len(self._finished) >= selected

    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._selected = len({item.nodeid for item in session.items if case_of(item)})

    # Outermost, so that it sees the outcome that pytest's own xfail handling settles on.
    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.when == "teardown" or (case := case_of(item)) is None:
            return report
        record = case.take_record(self._selected)
        has_result = record.found.status != "crashed"
        if not has_result and call.excinfo is not None:
            record = _stopped_by(record, call.excinfo.value)
        elif not has_result and call.when == "call":
            report.outcome, report.longrepr = "failed", _NEVER_RAN
            record = record.cut_short("error", _NEVER_RAN)
        elif isinstance(report.longrepr, tuple):  # a skip, which would point into pytest
            path, line, _ = item.reportinfo()
            report.longrepr = (str(path), (line or 0) + 1, report.longrepr[2])
        setattr(report, _ATTRIBUTE, pickle.dumps(record).hex())
        return report

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if (text := getattr(report, _ATTRIBUTE, None)) is not None:
            record = self._started[report.nodeid] = pickle.loads(bytes.fromhex(text))
            if record.found.status != "crashed":
                self._finished[report.nodeid] = record

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str) -> None:
        if crashitem in self._started and crashitem not in self._finished:
            reason = "the pytest-xdist worker died; `compliance check` gives the signal and stack"
            self._finished[crashitem] = self._started[crashitem].cut_short("crashed", reason)


def case_of(item: pytest.Item) -> Recording | None:
    marker = item.get_closest_marker("compliance")
    if marker is not None and "ops" in marker.kwargs and hasattr(item, "callspec"):
        case: Recording | None = item.callspec.params.get("case")
        return case
    return item.stash.get(CASE, None)


def _stopped_by(record: Record, error: BaseException) -> Record:
    if isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
        return record.cut_short("skipped", f"skipped by the test: {error.msg}")
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    return record.cut_short("error", f"the test failed before the check finished: {cause}")
