"""What a scan gives its workers: calls to find, and then those calls to check."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

from compliance.engine.isolation import isolated
from compliance.engine.subject import Subject
from compliance.model import Result
from compliance.progress import Progress
from compliance.running.execute import run_checks
from compliance.running.job import Failure, Job
from compliance.running.worker import Task
from compliance.scan.callee import Callee, Signature
from compliance.scan.descriptors import Found, descriptor_of
from compliance.scan.finding import find_calls
from compliance.scan.journal import Fatal, Journal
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

    def run(self, loaded: object, progress: Progress | None = None) -> Iterator[Result]:
        op = descriptor_of(self.found)
        return run_checks(op, self.checks, self.options, self.target, progress, command="scan")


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
        return self.task.checks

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
            trials = Trials(Signature(self.callee), subject, self.journal, for_a_call, fatal)
            found = find_calls(Search(trials, deadline))
        if self.fatal and found.problem:
            found = replace(found, problem=self.fatal[0].how, skip_kind="not-called")
        elif self.fatal:
            remark = f"a call was left out, as {self.fatal[0].how}: {self.fatal[0].text}"
            left_out = (*found.left_out, "a call that ends its process")
            found = replace(found, remarks=(*found.remarks, remark), left_out=left_out)
        yield found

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
        task = self.task
        if step.problem or not task.checks:
            return None
        return Checking(task.op, task.checks, task.options, task.target, step)
