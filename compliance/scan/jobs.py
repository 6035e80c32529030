"""What a scan gives its workers: calls to find, and then those calls to check."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from compliance.engine.isolation import isolated
from compliance.engine.subject import Subject
from compliance.model import Finding, Result
from compliance.progress import Progress
from compliance.running.execute import run_checks
from compliance.running.job import Failure, Job
from compliance.running.worker import Task
from compliance.scan.callee import Signature
from compliance.scan.descriptors import descriptor_of
from compliance.scan.finding import find_calls
from compliance.scan.journal import Fatal, Journal
from compliance.scan.records import Callee, Found
from compliance.scan.search import Search
from compliance.scan.trials import Trials
from opinfo import OpInfo

SECONDS_FOR_A_CALL = 20
SECONDS_FOR_A_SEARCH = 60
MOST_CRASHES = 12
MOST_HANGS = 2


@dataclass(frozen=True)
class Checking(Task):
    found: Found

    @classmethod
    def of(cls, task: Task, found: Found) -> Checking:
        return cls(task.op, task.checks, task.options, task.target, found, reach_in=task.reach_in)

    def run(self, loaded: object, progress: Progress | None = None) -> Iterator[Result]:
        op = descriptor_of(self.found)
        results = run_checks(
            op, self.checks, self.options, self.target, progress, "scan", reach_in=self.reach_in
        )
        return (replace(it, findings=tuple(map(self._with_need, it.findings))) for it in results)

    def _with_need(self, finding: Finding) -> Finding:
        """A finding has the first sample that shows it, so the earlier ones do not."""
        need = dict(enumerate(self.found.needs, start=1)).get(finding.sample or 0)
        return replace(finding, notes=(need, *finding.notes)) if need else finding


@dataclass(frozen=True)
class Searching(Job[Found | Fatal]):
    """A call that ends its worker is left out, and the search starts again."""

    task: Task
    callee: Callee
    timeout: float
    journal: Journal
    fatal: tuple[Fatal, ...] = ()

    own_process = True  # unlike a check, a search does not put back what its calls change

    @property
    def warms(self) -> tuple[str, ...]:
        return (*self.task.checks, "forward_ad")  # that imports the compiler, as a trial does

    @property
    def label(self) -> str:
        return f"{self.task.op} (finding calls)"

    @property
    def device(self) -> str:
        return self.task.device

    def run(self, loaded: object, progress: Progress | None = None) -> Iterator[Found]:
        subject = Subject(OpInfo(self.task.op, print, lambda make: ()), self.task.options)
        for_a_call = min(SECONDS_FOR_A_CALL, self.timeout)
        deadline = time.monotonic() + min(SECONDS_FOR_A_SEARCH, self.timeout / 2 or math.inf)
        with isolated(subject.make.device):
            subject.reseed()
            fatal = {it.text for it in self.fatal}

            def search_for(signature: Signature) -> Search:
                return Search(Trials(signature, subject, self.journal, for_a_call, fatal), deadline)

            found = find_calls(self.callee, search_for)
        if self.fatal and found.problem:
            found = replace(found, problem=self.fatal[0].how, skip_kind="not-called")
        elif self.fatal:
            remark = f"a call was left out, as {self.fatal[0].how}: {self.fatal[0].text}"
            left_out = (*found.left_out, "a call that ends its process")
            found = replace(found, remarks=(*found.remarks, remark), left_out=left_out)
        yield replace(found, is_repeatable=not self.fatal and time.monotonic() <= deadline)

    def lost(self, failure: Failure) -> Found | Fatal:
        if failure.status == "error":
            return Found(self.callee, problem=f"the search failed:\n{failure.reason}")
        last = self.journal.blamed(failure)
        fatal = (*self.fatal, last)
        hangs = sum(it.timed_out for it in fatal)
        if last in self.fatal or hangs == MOST_HANGS or len(fatal) == MOST_CRASHES:
            return Found(self.callee, problem=fatal[0].how)
        return last

    def after(self, step: Found | Fatal) -> Searching | Checking | None:
        if isinstance(step, Fatal):
            return replace(self, fatal=(*self.fatal, step))
        return None if step.problem or not self.task.checks else Checking.of(self.task, step)
