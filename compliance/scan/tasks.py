"""What a scan gives its workers: modules to import, calls to find, and those calls to check."""

import contextlib
import functools
import importlib
import math
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from compliance.engine.isolation import isolated
from compliance.engine.subject import Subject
from compliance.engine.wording import first_line
from compliance.model import NOT_CALLED, Result, Status
from compliance.progress import Progress
from compliance.running.execute import run_checks
from compliance.running.worker import Ops, Task
from compliance.scan import guard
from compliance.scan.callee import Callee, Signature
from compliance.scan.descriptors import Found, descriptor_of
from compliance.scan.finding import find_calls
from compliance.scan.search import Search
from compliance.scan.trials import Trials
from opinfo import OpInfo

NO_IMPORT = "it cannot be imported: "
SECONDS_FOR_A_CALL = 20
SECONDS_FOR_A_SEARCH = 60
MOST_CRASHES = 12
MOST_HANGS = 2


@dataclass(frozen=True)
class Importing(Task):
    """Its `checks` are modules."""

    scratch: Path

    is_rough = True

    def steps(self, ops: Ops, progress: Progress) -> Iterator[Result]:
        for name in self.checks:
            with _confined(self.scratch):
                why = import_failure(name)
            yield self.result(name, "error" if why else "passed", why)


def import_failure(name: str) -> str | None:
    try:
        importlib.import_module(name)
    except BaseException as error:  # sys.exit() and pytest.skip() too
        if isinstance(error, KeyboardInterrupt):
            raise
        return first_line(error)
    return None


@dataclass(frozen=True)
class Checking(Task):
    scratch: Path
    found: Found

    def steps(self, ops: Ops, progress: Progress) -> Iterator[Result]:
        if self.found.problem:
            for check in self.checks:
                skipped = self.result(check, "skipped", self._why_not)
                yield replace(skipped, skip_kind=self.found.skip_kind)
            return
        with _confined(self.scratch):
            op = descriptor_of(self.found)
            results = run_checks(op, self.checks, self.options, self.target, progress, "scan")
        for _ in self.checks:
            with _confined(self.scratch):
                result = next(results)
            yield result

    @property
    def _why_not(self) -> str:
        problem = str(self.found.problem)
        advice = (
            "give it an example in its docstring, or a descriptor, which `compliance init` starts"
        )
        return NOT_CALLED + problem + f"\nhelp: {advice}" * (self.found.skip_kind == "not-called")


@dataclass(frozen=True)
class Searching(Task):
    """A call that ends its worker is left out, and the search starts again."""

    scratch: Path
    callee: Callee
    timeout: float
    journal: Path
    fatal: tuple[tuple[str, str], ...] = ()  # the calls that did so, and how

    is_rough = True

    def steps(self, ops: Ops, progress: Progress) -> Iterator[Task]:
        subject = Subject(OpInfo(self.op, print, lambda make: ()), self.options)
        with (
            self.journal.open("w") as journal,
            _confined(self.scratch),
            isolated(subject.make.device),
        ):
            subject.reseed()
            trials = Trials(
                Signature(self.callee), subject, journal, self._seconds, dict(self.fatal)
            )
            seconds = min(SECONDS_FOR_A_SEARCH, self.timeout / 2 or math.inf)
            found = find_calls(Search(trials, time.monotonic() + seconds))
        if self.fatal and found.problem:
            found = replace(found, problem=self.fatal[0][1], skip_kind="not-called")
        elif self.fatal:
            remark = f"a call was left out, as {self.fatal[0][1]}: {self.fatal[0][0]}"
            left_out = (*found.left_out, "a call that ends its process")
            found = replace(found, remarks=(*found.remarks, remark), left_out=left_out)
        yield self._checking(found)

    @property
    def _seconds(self) -> float | None:
        return min(self.timeout, SECONDS_FOR_A_CALL) or None

    def lost_step(self, status: Status, reason: str) -> Task:
        call, _, dump = self.journal.read_text(errors="replace").partition("\n")
        how = f"it timed out after {self._seconds:g} s" if dump else reason.partition("\n")[0]
        fatal = (*self.fatal, (call, how))
        hangs = sum("timed out" in how for _, how in fatal)
        if status == "error":
            return self._checking(Found(self.callee, problem=f"the search failed:\n{reason}"))
        if call in dict(self.fatal) or hangs == MOST_HANGS or len(fatal) == MOST_CRASHES:
            return self._checking(Found(self.callee, problem=fatal[0][1]))
        return replace(self, fatal=fatal)

    def _checking(self, found: Found) -> Checking:
        return Checking(self.op, self.checks, self.options, self.target, self.scratch, found)


@contextlib.contextmanager
def _confined(scratch: Path) -> Iterator[None]:
    """And silent: what code prints for made-up arguments tells the user nothing."""
    guard.confine(scratch)
    os.chdir(_own_folder(scratch, os.getpid()))
    with silenced():
        yield


@functools.cache
def _own_folder(scratch: Path, process: int) -> Path:
    return Path(tempfile.mkdtemp(dir=scratch))


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    saved = {number: os.dup(number) for number in (1, 2)}
    with open(os.devnull, "w") as nowhere:
        sys.stdout.flush()
        for number in saved:
            os.dup2(nowhere.fileno(), number)
        try:
            with contextlib.redirect_stdout(nowhere), contextlib.redirect_stderr(nowhere):
                yield
        finally:
            for number, copy in saved.items():
                os.dup2(copy, number)
                os.close(copy)
