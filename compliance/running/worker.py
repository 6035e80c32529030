"""The inside of a worker process. It imports torch only once it is tied to its parent."""

from __future__ import annotations

import ctypes
import faulthandler
import multiprocessing
import operator
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, TextIO

from compliance.errors import UsageError
from compliance.model import Result, Status
from compliance.options import Options
from compliance.progress import Progress
from compliance.project.importing import on_os_exit, users_traceback

if TYPE_CHECKING:
    from opinfo import OpInfo

Ops = Mapping[str, "OpInfo"]
Load = Callable[[], Ops]
_PR_SET_PDEATHSIG = 1
_SHORT_TIMEOUT = 30


@dataclass(frozen=True)
class Task:
    """The checks of one op on one device and dtype. They run together, as they share work."""

    op: str
    checks: tuple[str, ...]  # in the order they run
    options: Options
    target: str | None

    # Whether it may leave its worker unfit for other tasks. Forks are cheap, so it gets its own.
    is_rough: ClassVar[bool] = False

    def steps(self, ops: Ops, progress: Progress) -> Iterator[Result | Task]:
        """What a worker sends. A task among them takes this one's place."""
        return self.run(ops, progress)

    def run(self, ops: Ops, progress: Progress = None) -> Iterator[Result]:
        from compliance.running.execute import run_checks

        return run_checks(ops[self.op], self.checks, self.options, self.target, progress)

    def lost_step(self, status: Status, reason: str) -> Result | Task:
        """In place of the one that its worker did not get to send."""
        return self.unfinished(status, reason)

    def unfinished(self, status: Status, reason: str) -> Result:
        """The result of its first check, which did not get to give one."""
        return self.result(self.checks[0], status, reason)

    def result(self, check: str, status: Status, reason: str | None = None) -> Result:
        setting: Any = {"device": self.options.device, "dtype": self.options.dtype}
        return Result(op=self.op, check=check, status=status, reason=reason, **setting)


@dataclass(frozen=True)
class Ready:
    """A worker's first message. The steps of its tasks follow, unless it sends Failed."""


@dataclass(frozen=True)
class Failed:
    """A worker's last message: something was raised, and its state can no longer be trusted."""

    status: Status
    reason: str


def serve(
    parent: Connection, load: Load, stack_file: Path, timeout: float | None, progress: Progress
) -> NoReturn:
    """Runs tasks until it is killed. If it dies or hangs, its stack is left in `stack_file`."""
    exit_now = os._exit
    _tie_to_parent()
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    stacks = stack_file.open("w")
    faulthandler.enable(stacks)

    def leave_stack(status: int) -> int:
        faulthandler.dump_traceback(stacks)
        return status

    try:
        with on_os_exit(leave_stack):
            _serve(parent, load(), stacks, timeout, progress)
    except BaseException as error:
        reason = str(error) if isinstance(error, UsageError) else users_traceback(error)
        sys.stderr.flush()
        parent.send(Failed("error" if isinstance(error, Exception) else "crashed", reason))
    finally:
        exit_now(1)


def _serve(
    parent: Connection, ops: Ops, stacks: TextIO, timeout: float | None, progress: Progress
) -> NoReturn:
    import torch

    torch.set_num_threads(1)
    # This raises in a fork of a process whose autograd threads had started.
    with torch.inference_mode(False), torch.enable_grad():  # whatever the targets have set
        torch.autograd.backward(torch.zeros((), device="cpu", requires_grad=True).clone())
    warm_up_for(timeout)
    folder = os.getcwd()
    parent.send(Ready())
    while True:
        task: Task = parent.recv()
        os.chdir(folder)
        steps = task.steps(ops, progress)
        for _ in task.checks:
            if timeout:
                # Its watchdog is a C thread, so it fires even while the op holds the GIL.
                faulthandler.dump_traceback_later(timeout, exit=True, file=stacks)
            step = next(steps)
            # A device-side assert surfaces late and stays, so it must end this worker.
            if (device := torch.device(task.options.device)).type in ("cuda", "xpu"):
                getattr(torch, device.type).synchronize(device)
            elif torch.cuda.is_initialized():
                torch.cuda.synchronize()
            faulthandler.cancel_dump_traceback_later()
            sys.stderr.flush()
            parent.send(step)
            if isinstance(step, Task):
                break
        next(steps, None)


def _tie_to_parent() -> None:
    """Leaves Ctrl-C to the parent, and ends this process when the parent ends, however it does."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    if sys.platform != "win32":
        os.setsid()  # so that the parent can end the processes that an op starts, too

    def follow_parent(exit_now: Callable[[int], object] = os._exit) -> None:
        parent.join()
        exit_now(1)

    if sys.platform == "linux":  # the kernel can do it even while an op holds the GIL
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() != parent.pid:
            os._exit(1)
    else:
        threading.Thread(target=follow_parent, daemon=True).start()


def warm_up_for(timeout: float | None) -> None:
    """Forward AD imports torch's compiler, which takes seconds: enough to use up a short limit.

    Under a longer one it is left to the ops that need it, as many runs never do.
    """
    from opinfo import OpInfo, SampleInput

    if timeout and timeout < _SHORT_TIMEOUT:
        op = OpInfo("warm-up", operator.mul, lambda make: [SampleInput(make(1), make(1))])
        list(Task(op.name, ("forward_ad",), Options(), None).run({op.name: op}))
