"""Running jobs in worker processes, so that a crash or a hang costs one step of one job.

Each worker has a pipe of its own and sends every step. A general pool knows only whole jobs: it
could neither time one check nor keep the results from before a crash.
"""

import contextlib
import functools
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, TypeVar

from compliance.errors import UsageError
from compliance.progress import in_words
from compliance.running import forking
from compliance.running.cache.inputs import Inputs
from compliance.running.crashes import crash
from compliance.running.job import Failure, Job, Question
from compliance.running.worker import Ended, Ready, Setup, Step, output_beside, serve

T = TypeVar("T")
LONGEST_TIMEOUT = 1e6  # the watchdog overflows on far larger ones
_GRACE = 5.0  # seconds past the timeout, for a worker whose own watchdog fails
_TICK = 0.25
_MOST_ON_AN_ACCELERATOR = 4  # each worker has a context on it, of several hundred MiB
_MOST_ON_WINDOWS = 61  # it waits on at most 63 handles, and Python needs two


Tick = Callable[[int, Sequence[str]], None]  # told how many jobs are left, and which run


def no_tick(jobs_left: int, running: Sequence[str]) -> None:
    pass


@dataclass(frozen=True)
class Workers:
    load: Callable[[], object]  # imports what the jobs need, once in each. It must be picklable
    timeout: float | None  # for each step; 0 is no limit
    jobs: int | None = None
    on_tick: Tick = no_tick
    loaded: Mapping[str, object] | None = None  # what `load` gives, if a fork can inherit it
    keep: Callable[[object, Inputs], None] | None = None  # told what each finished job depended on
    on_output: Callable[[str], None] | None = None  # given each line that they print

    def count_for(self, jobs: Sequence[Job[T]]) -> int:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        on_cpu = all(job.device == "cpu" for job in jobs)
        count = self.jobs or (cores if on_cpu else min(cores, _MOST_ON_AN_ACCELERATOR))
        return min(count, _MOST_ON_WINDOWS) if sys.platform == "win32" else count


class CannotStart(UsageError):
    """A worker failed while it loaded."""

    def __init__(self, failure: Failure) -> None:
        prefix = "a worker process cannot start: " if failure.status == "crashed" else ""
        super().__init__(prefix + failure.reason)
        self.failure = failure


def ask(
    load: Callable[[], object],
    function: Callable[[Any], T],
    timeout: float = 0,
    on_tick: Tick = no_tick,
) -> T:
    """Calls it in a worker, with what `load` returns there. A failure is a UsageError."""
    answers: list[T | Failure] = []
    run_jobs(
        [Question("", function)],
        Workers(load, timeout, on_tick=on_tick),
        lambda _, step: answers.append(step),
    )
    if isinstance(answer := answers[0], Failure):
        raise UsageError(answer.reason)
    return answer


def run_jobs(jobs: Sequence[Job[T]], wanted: Workers, take: Callable[[Job[T], T], None]) -> None:
    """Hands each step to `take`. No worker outlives the call."""
    if not jobs:
        return
    checks = tuple(dict.fromkeys(check for job in jobs for check in job.warms))
    may_fork = sys.platform == "linux" and all(job.device == "cpu" for job in jobs)
    setup = Setup(wanted.load, min(wanted.timeout or 0, LONGEST_TIMEOUT), checks, may_fork)
    setup = replace(setup, records=bool(wanted.keep), has_own_output=bool(wanted.on_output))
    count, pending = wanted.count_for(jobs), deque(jobs)
    workers: list[_Worker] = []
    with tempfile.TemporaryDirectory(prefix="compliance-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a project's filters may make errors of them
        if may_fork:
            forking.warm_up(checks, setup.timeout)
        is_forked = may_fork and forking.can_fork()
        if is_forked and wanted.loaded is not None:
            setup = replace(setup, load=functools.partial(dict, wanted.loaded))
        try:
            while pending or any(worker.is_busy for worker in workers):
                while pending and sum(worker.is_busy for worker in workers) < count:
                    job = pending.popleft()
                    if not (idle := [worker for worker in workers if worker.can_take(job)]):
                        with signals_held():
                            workers.append(_Worker(is_forked, setup, Path(folder)))
                    (idle or workers)[-1].assign(job)
                running = [worker.doing(worker.job) for worker in workers if worker.job]
                wanted.on_tick(len(pending) + len(running), running)
                wait([worker.pipe for worker in workers], _TICK)
                for worker in workers:
                    pending.extendleft(worker.receive(take, wanted.keep))
                    if wanted.on_output:
                        worker.pass_on_output(wanted.on_output)
                workers = [worker for worker in workers if not worker.pipe.closed]
        finally:
            with signals_held():
                for worker in workers:
                    worker.kill()


class _Worker:
    def __init__(self, is_forked: bool, setup: Setup, folder: Path) -> None:
        self.job: Job[Any] | None = None  # with the steps that are still to come
        self.is_busy = False  # until the job's process has ended too
        self._ready: Ready | None = None
        self._wants_own_process = False
        self._timeout, self._deadline = setup.timeout, math.inf
        self._stack_file = Path(tempfile.mkdtemp(dir=folder), "stack")
        self._stack_file.touch()
        output_beside(self._stack_file).touch()
        self._bytes_passed_on = 0
        context: Any = multiprocessing.get_context("fork" if is_forked else "spawn")
        self.pipe, theirs = context.Pipe()
        self._progress = context.RawArray("q", 3)
        arguments = (theirs, setup, self._stack_file, self._progress)
        self._process = context.Process(target=serve, args=arguments)
        self._process.start()
        theirs.close()

    @property
    def _forks(self) -> bool:
        return self._ready is not None and self._ready.forks

    def doing(self, job: Job[T]) -> str:
        got = in_words(self._progress)
        return f"{job.label} ({got})" if got else job.label

    def can_take(self, job: Job[T]) -> bool:
        return not self.is_busy and (self._forks or not job.own_process)

    def assign(self, job: Job[T]) -> None:
        self.job, self.is_busy, self._wants_own_process = job, True, job.own_process
        self._progress[:] = [0, 0, 0]
        if self._ready:  # or else a long job could fill the pipe of a worker that hangs
            self._restart_clock()
            with contextlib.suppress(OSError):  # it has died, which `receive` reports
                self.pipe.send(job)

    def _restart_clock(self) -> None:
        is_timed = self.is_busy and self._timeout
        self._deadline = time.monotonic() + self._timeout + _GRACE if is_timed else math.inf

    def pass_on_output(self, on_line: Callable[[str], None]) -> None:
        """Only whole lines, while it is busy."""
        with output_beside(self._stack_file).open("rb") as file:
            file.seek(self._bytes_passed_on)
            for line in file:
                if line.endswith(b"\n") or not self.is_busy or self.pipe.closed:
                    self._bytes_passed_on += len(line)
                    on_line(line.decode(errors="replace").removesuffix("\n"))

    def receive(
        self, take: Callable[[Job[T], T], None], keep: Callable[[object, Inputs], None] | None
    ) -> Iterator[Job[T]]:
        """Passes on the steps that have come, and yields the jobs that they leave to do."""
        for message in self._messages():
            job = self.job
            if isinstance(message, Ready):
                assert job is not None
                self._ready = message
                self.assign(job)
            elif isinstance(message, Failure) and not self._ready:
                raise CannotStart(message)
            elif job:
                step = message.value if isinstance(message, Step) else job.lost(self._why(message))
                take(job, step)
                if keep and isinstance(message, Step) and message.seen:
                    keep(job, message.seen)
                self.job = rest = job.after(step)
                if rest and (job.steps == 1 or not isinstance(message, Step)):
                    self.job = None
                    yield rest
            if isinstance(message, Ended):
                self.is_busy = False
            is_spent = not self.is_busy and self._wants_own_process and not self._forks
            if is_spent or isinstance(message, Failure):
                return self.kill()
            self._restart_clock()

    def _messages(self) -> Iterator[Ready | Step | Ended | Failure]:
        """Those that have come, and a `Failure` if the worker is dead or overdue."""
        # A process that the op started may keep a dead worker's pipe open.
        is_alive = self._process.is_alive()
        try:
            while self.pipe.poll():  # on Windows it raises for a dead worker
                yield self.pipe.recv()
        except (EOFError, OSError):
            self._process.join(_GRACE)
            is_alive = False
        if not is_alive or time.monotonic() >= self._deadline:
            self.kill()
            yield self._why(Ended(self._process.exitcode), overdue=is_alive)

    def _why(self, end: Ended | Failure, *, overdue: bool = False) -> Failure:
        if isinstance(end, Failure):
            return end
        dump, got = self._stack_file.read_text(errors="replace"), in_words(self._progress)
        return crash(end.exit_code, dump, self._timeout, got, overdue=overdue)

    def kill(self) -> None:
        if sys.platform != "win32" and not self.pipe.closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.pipe.close()


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Delays Ctrl-C, which must not come between starting a worker and knowing of it, say."""
    held: list[int] = []
    before = {
        number: signal.signal(number, lambda number, _: held.append(number))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        if held:
            signal.raise_signal(held[0])
