"""The inside of a worker process. It imports torch only once it is tied to its parent.

A worker loads the targets once. Then it runs each job in a fork of itself, where it can.
"""

from __future__ import annotations

import contextlib
import faulthandler
import functools
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

from compliance.errors import UsageError
from compliance.model import Result, Status
from compliance.options import Options
from compliance.progress import Progress
from compliance.project.importing import on_os_exit, users_traceback
from compliance.running import confinement, forking
from compliance.running.cache import inputs
from compliance.running.cache.inputs import Inputs
from compliance.running.job import Failure, Job

if TYPE_CHECKING:
    from opinfo import OpInfo

_SECONDS_TO_LOAD = 300  # under a time limit that is shorter


@dataclass(frozen=True)
class Task(Job[Result]):
    """The checks of one op on one device and dtype. They run together, as they share work."""

    op: str
    checks: tuple[str, ...]  # in the order they run
    options: Options
    target: str | None
    reach_in: str | None = field(default=None, kw_only=True)  # the check that a report has first

    @property
    def case(self) -> tuple[str, str, str]:
        return self.op, self.options.device, self.options.dtype

    @property
    def label(self) -> str:
        return f"{self.op} {self.checks[0]}"

    @property
    def warms(self) -> tuple[str, ...]:
        return self.checks

    @property
    def steps(self) -> int:
        return len(self.checks)

    @property
    def device(self) -> str:
        return self.options.device

    def run(
        self, loaded: Mapping[str, OpInfo], progress: Progress | None = None
    ) -> Iterator[Result]:
        from compliance.running.execute import run_checks

        op, checks = loaded[self.op], self.checks
        return run_checks(op, checks, self.options, self.target, progress, reach_in=self.reach_in)

    def lost(self, failure: Failure) -> Result:
        return self.unfinished(failure.status, failure.reason)

    def after(self, step: Result) -> Task | None:
        return replace(self, checks=self.checks[1:]) if self.checks[1:] else None

    def unfinished(self, status: Status, reason: str) -> Result:
        """The result of its first check, which did not get to give one."""
        return self.result(self.checks[0], status, reason)

    def result(self, check: str, status: Status, reason: str) -> Result:
        device, dtype = self.options.device, self.options.dtype
        return Result(
            op=self.op, check=check, device=device, dtype=dtype, status=status, reason=reason
        )


@dataclass(frozen=True)
class Ready:
    """A worker's first message. For each job it then sends `Step`s and `Ended`, or a `Failure`."""

    forks: bool


@dataclass(frozen=True)
class Step:
    value: Any  # the job's own type
    seen: Inputs | None = None  # with a job's last step, if it was recorded


@dataclass(frozen=True)
class Ended:
    exit_code: int  # of the job's fork


@dataclass(frozen=True)
class Setup:
    """What all workers of a run start with."""

    load: Callable[[], object]
    timeout: float  # for each step; 0 is no limit
    checks: tuple[str, ...]  # to warm up
    may_fork: bool
    records: bool = False  # what each job depends on
    has_own_output: bool = False  # it prints to a file, which its parent reads


def serve(parent: Connection, setup: Setup, stack_file: Path, progress: Progress) -> None:
    """Runs jobs until it is killed. If it dies or hangs, its stack is left in `stack_file`."""
    _tie_to_parent()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # a question on stdin gets no answer
    if setup.has_own_output:
        os.dup2(os.open(output_beside(stack_file), os.O_WRONLY | os.O_APPEND), 2)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    stacks = stack_file.open("a")
    faulthandler.enable(stacks)
    server = _Server(parent, setup, stacks, progress)
    with server.reporting_failure():
        server.serve()


def output_beside(stack_file: Path) -> Path:
    return stack_file.with_name("output")


@dataclass
class _Server:
    parent: Connection
    setup: Setup
    stacks: TextIO
    progress: Progress
    # Where jobs share a process, one's memoized call would hide the next one's. So this adds up.
    seen: Inputs = field(default_factory=Inputs)

    def serve(self) -> None:
        import torch

        setup = self.setup
        torch.set_num_threads(1)  # a fork hangs on its parent's pool of threads
        with self._limited(setup.timeout and max(setup.timeout, _SECONDS_TO_LOAD)):
            with inputs.from_source() if setup.records else contextlib.nullcontext():
                loaded = setup.load()
            torch.set_num_threads(1)
            forking.warm_up(setup.checks, setup.timeout)
        if setup.records:
            inputs.note_modules(sys.modules)
        if sys.platform != "win32":
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # or no fork's exit code is kept
        gc.freeze()  # or each fork's collector would walk, and so copy, all that it inherits
        forks = setup.may_fork and forking.can_fork()
        self.parent.send(Ready(forks))
        while True:
            work = functools.partial(self._work, self.parent.recv(), loaded)
            self.stacks.truncate(0)
            self.parent.send(Ended(forking.in_fork(work) if forks else work()))

    def _work(self, job: Job[object], loaded: object) -> int:
        with (
            self.reporting_failure(),
            confinement.in_own_folder(),
            contextlib.ExitStack() as recording,
        ):
            if self.setup.records:
                recording.enter_context(inputs.recording(self.seen))
            steps = job.run(loaded, self.progress)
            for left in reversed(range(job.steps)):
                with self._limited(self.setup.timeout):
                    step = next(steps)
                    _synchronize(job.device)
                if not left:  # what was seen goes with the last step
                    recording.close()
                sys.stderr.flush()
                self.parent.send(Step(step, self.seen if self.setup.records and not left else None))
            next(steps, None)
        return 0

    @contextlib.contextmanager
    def _limited(self, seconds: float) -> Iterator[None]:
        if seconds:  # the watchdog is a C thread, so it fires even while the op holds the GIL
            faulthandler.dump_traceback_later(seconds, exit=True, file=self.stacks)
        yield
        faulthandler.cancel_dump_traceback_later()

    @contextlib.contextmanager
    def reporting_failure(self) -> Iterator[None]:
        """Whatever is raised ends the process, as its state can no longer be trusted."""

        def leave_stack(status: int) -> int:
            faulthandler.dump_traceback(self.stacks)
            return status

        try:
            with on_os_exit(leave_stack):
                yield
        except BaseException as error:
            try:
                cause = str(error) if isinstance(error, UsageError) else users_traceback(error)
                sys.stderr.flush()
                self.parent.send(
                    Failure("error" if isinstance(error, Exception) else "crashed", cause)
                )
            finally:
                forking.exit_now(1)


def _synchronize(name: str) -> None:
    """A device-side assert surfaces late and stays, so it must end this process."""
    import torch

    if (device := torch.device(name)).type in ("cuda", "xpu"):
        getattr(torch, device.type).synchronize(device)
    elif torch.cuda.is_initialized():
        torch.cuda.synchronize()


def _tie_to_parent() -> None:
    """Leaves Ctrl-C to the parent, and ends this process when the parent ends, however it does."""
    parent = multiprocessing.parent_process()
    assert parent is not None and parent.pid is not None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        os.setsid()  # so that the parent can end the processes that an op starts, too

    def follow_parent() -> None:
        parent.join()
        forking.exit_now(1)

    if sys.platform == "linux":
        forking.die_with(parent.pid)
    else:
        threading.Thread(target=follow_parent, daemon=True).start()
