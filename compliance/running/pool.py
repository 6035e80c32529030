"""Running tasks in worker processes, so that a crash or a hang costs one op and check.

Each worker has a pipe of its own and sends a result after every check. A general pool knows only
whole tasks: it could neither time one check nor keep the results from before a crash.
"""

import contextlib
import functools
import gc
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import torch

from compliance.errors import UsageError
from compliance.model import Result
from compliance.progress import in_words
from compliance.running.crashes import crash_reason
from compliance.running.worker import Failed, Load, Ops, Ready, Task, serve, warm_up_for

_GRACE = 5.0  # seconds past the timeout, for a worker whose own watchdog fails
_FORK_START = 120.0  # a fork that takes longer is stuck on a lock that it inherited
_TICK = 0.25
_LONGEST_TIMEOUT = 1e6  # the watchdog overflows on far larger ones
_MOST_ON_AN_ACCELERATOR = 4  # each worker has a context on it, of several hundred MiB
_MOST_ON_WINDOWS = 61  # it waits on at most 63 handles, and Python needs two


@dataclass(frozen=True)
class Workers:
    reload: Load  # for those that are not forked. It must be picklable
    timeout: float | None  # for each check; 0 is no limit
    jobs: int | None = None
    on_tick: Callable[[int, Sequence[str]], None] = lambda done, running: None
    follow: Callable[[Task], Sequence[Task]] = lambda task: [task]  # one that takes another's place

    def count_for(self, tasks: Sequence[Task]) -> int:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
        on_cpu = all(task.options.device == "cpu" for task in tasks)
        jobs = self.jobs or (cores if on_cpu else min(cores, _MOST_ON_AN_ACCELERATOR))
        return min(jobs, _MOST_ON_WINDOWS) if sys.platform == "win32" else jobs


@contextlib.contextmanager
def _until_interrupted() -> Iterator[None]:
    with contextlib.suppress(KeyboardInterrupt), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # a project's filters may make errors of them
        yield


@_until_interrupted()
def run_tasks(tasks: Sequence[Task], ops: Ops, wanted: Workers, results: list[Result]) -> None:
    """Adds one result for every check, until Ctrl-C. No worker outlives the call."""
    timeout = min(wanted.timeout, _LONGEST_TIMEOUT) if wanted.timeout else None
    jobs = wanted.count_for(tasks)
    warm_up_for(timeout)  # here too, so that forks inherit it
    forking = (
        sys.platform == "linux"
        and all(task.options.device == "cpu" for task in tasks)
        and not torch.cuda.is_initialized()
    )
    pending = deque(tasks)
    workers: list[_Worker] = []

    def take(step: Result | Task) -> None:
        if isinstance(step, Task):
            pending.extendleft(wanted.follow(step))
        else:
            results.append(step)

    with tempfile.TemporaryDirectory(prefix="compliance-") as folder, _shared_with_forks():
        try:
            while pending or any(worker.task for worker in workers):
                while pending and sum(bool(worker.task) for worker in workers) < jobs:
                    task = pending.popleft()
                    idle = [] if forking and task.is_rough else [w for w in workers if not w.task]
                    if not idle:
                        load = functools.partial(dict, ops) if forking else wanted.reload
                        with signals_held():
                            workers.append(_Worker(forking, load, Path(folder), timeout))
                    (idle or workers)[-1].assign(task)
                wanted.on_tick(len(results), [w.doing(w.task) for w in workers if w.task])
                wait([worker.pipe for worker in workers], _TICK)
                for worker in list(workers):
                    failure = worker.receive(take)
                    if failure or (worker.is_spent and not worker.task):
                        worker.kill()
                        workers.remove(worker)
                    if not (failure and worker.task):
                        continue
                    if worker.ready:
                        step = worker.task.lost_step(failure.status, failure.reason)
                        pending.extendleft(filter(None, [_rest_of(worker.task, step)]))
                        take(step)
                    elif worker.forked:
                        forking = False
                        pending.appendleft(worker.task)
                    else:
                        raise UsageError(f"a worker process cannot start: {failure.reason}")
        finally:
            with signals_held():
                for worker in workers:
                    worker.kill()


def _rest_of(task: Task, step: Result | Task) -> Task | None:
    is_done = isinstance(step, Task) or not task.checks[1:]
    return None if is_done else replace(task, checks=task.checks[1:])


class _Worker:
    def __init__(self, forked: bool, load: Load, folder: Path, timeout: float | None) -> None:
        self.forked = forked
        self.ready = False
        self.is_spent = False  # once its task is done
        self.task: Task | None = None  # with the checks that are still to come
        self._timeout = timeout
        self._deadline = time.monotonic() + _FORK_START if forked else math.inf
        self._stack_file = Path(tempfile.mkdtemp(dir=folder), "stack")
        self._stack_file.touch()
        context: Any = multiprocessing.get_context("fork" if forked else "spawn")
        self.pipe, theirs = context.Pipe()
        self._progress = context.RawArray("q", 3)
        arguments = (theirs, load, self._stack_file, timeout, self._progress)
        self._process = context.Process(target=serve, args=arguments)
        self._process.start()
        theirs.close()

    def doing(self, task: Task) -> str:
        got = in_words(self._progress)
        return f"{task.op} {task.checks[0]}" + f" ({got})" * bool(got)

    def assign(self, task: Task) -> None:
        self.is_spent = self.forked and task.is_rough
        self._await(task)
        with contextlib.suppress(OSError):  # it has died, which `receive` reports
            self.pipe.send(task)

    def _await(self, task: Task | None) -> None:
        self.task = task
        if self.ready:
            timed = self.task and self._timeout
            self._deadline = time.monotonic() + timed + _GRACE if timed else math.inf

    def receive(self, take: Callable[[Result | Task], None]) -> Failed | None:
        """Passes on the steps that have come. If the worker is lost, ends it and says why."""
        # A process that the op started may keep a dead worker's pipe open.
        alive = self._process.is_alive()
        while True:
            try:
                if not self.pipe.poll():  # on Windows it raises for a dead worker
                    break
                message = self.pipe.recv()
            except (EOFError, OSError):
                self._process.join(_GRACE)
                alive = False
                break
            if isinstance(message, Failed):
                self.kill()
                return message
            if isinstance(message, Ready):
                self.ready = True
                self._await(self.task)
            elif self.task:
                self._await(_rest_of(self.task, message))
                take(message)
        if alive and time.monotonic() < self._deadline:
            return None
        self.kill()
        dump = self._stack_file.read_text(errors="replace")
        reason = crash_reason(
            self._process.exitcode,
            dump,
            self._timeout or 0,
            in_words(self._progress),
            overdue=alive,
        )
        return Failed("crashed", reason)

    def kill(self) -> None:
        if sys.platform != "win32" and not self.pipe.closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self.pipe.close()


@contextlib.contextmanager
def _shared_with_forks() -> Iterator[None]:
    """A fork's garbage collector would walk, and so copy, every page of objects it inherits."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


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
