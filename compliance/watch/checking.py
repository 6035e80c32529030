"""Checks a journal's calls in worker processes, and says what was left out."""

import functools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

from compliance.checklist import execution_order, report_order
from compliance.model import Finding, Result, case_key
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE
from compliance.running.pool import Workers
from compliance.running.runner import Outcome, Runner
from compliance.running.worker import Task
from compliance.watch.journal import Heading, Journal, Page
from compliance.watch.packing import Parcel
from compliance.watch.replay import UNREPEATABLE, Replay, Setting
from opinfo import OpInfo

Rerun = Callable[[Sequence[str], Result], str]  # the command that gets it from these tests


def replays(journal: Journal[Parcel]) -> dict[str, OpInfo]:
    parcels: dict[str, dict[Setting, list[Parcel]]] = defaultdict(dict)
    for (op, device, dtype), page in _pages(journal).items():
        parcels[op][device, dtype] = [parcel for _, parcel in page.kept.values()]
    return {op: Replay(op, by_setting) for op, by_setting in parcels.items()}


def _load(journal: Journal[Parcel]) -> dict[str, OpInfo]:
    """A worker imports the watched modules once, for all the forks that it makes."""
    parcels = (parcel for page in journal.pages.values() for _, parcel in page.kept.values())
    for parcel in {(it.path, it.modules): it for it in parcels}.values():
        parcel.import_modules()
    return replays(journal)


def check_journal(journal: Journal[Parcel], runner: Runner, limit: float, rerun: Rerun) -> Outcome:
    checks, pages = runner.settings.checks_for(None), _pages(journal)
    options = functools.partial(replace, runner.settings.options)
    tasks = [
        Task(
            op,
            execution_order(checks),
            options(device=device, dtype=dtype),
            None,
            reach_in=report_order(checks)[0],
        )
        for (op, device, dtype), page in pages.items()
        if page.kept
    ]
    found = runner.run(tasks, Workers(functools.partial(_load, journal), limit))
    by_case = {case_key(result): result for result in found.results}
    results = []
    for heading, page in pages.items():
        unread = journal.unread.get(heading.op, set())
        for check in checks:
            unchecked = Result(**heading._asdict(), check=check, status="skipped")
            if result := by_case.get(case_key(unchecked)) if page.kept else unchecked:
                results.append(_explained(result, page, unread, rerun))
    return replace(found, results=results)


def _pages(journal: Journal[Parcel]) -> dict[Heading, Page[Parcel]]:
    """In a fixed order, with an empty page for each op of which no call could be read."""
    pages = dict(journal.pages)
    for op in journal.unread.keys() - {heading.op for heading in pages}:
        pages[Heading(op, DEFAULT_DEVICE, DEFAULT_DTYPE)] = Page(0)
    return dict(sorted(pages.items()))


def _explained(result: Result, page: Page[Parcel], unread: set[str], rerun: Rerun) -> Result:
    left_out = sorted(page.left_out | unread)
    tests = [test.nodeid for test, _ in page.kept.values()]
    if 0 < result.samples < len(tests):
        left_out.append(UNREPEATABLE)
    remarks = []
    if 0 < result.samples < len(page.seen):
        limit = f" (--compliance-watch-calls is {page.limit})" if len(tests) == page.limit else ""
        remarks.append(f"checked {result.samples} of {len(page.seen)} distinct calls{limit}")
    remarks += [f"left out: calls {reason}" for reason in left_out]

    def traced(finding: Finding) -> Finding:
        # Samples are numbered among the calls that could be repeated.
        is_known = finding.sample is not None and result.samples == len(tests)
        callers = [tests[(finding.sample or 0) - 1]] if is_known else list(dict.fromkeys(tests))
        return replace(finding, rerun=rerun(callers, result))

    findings = tuple(map(traced, result.findings))
    return replace(result, findings=findings).noting(*remarks)
