"""Forks, which give each job a fresh process without importing anything again."""

import atexit
import contextlib
import ctypes
import functools
import gc
import importlib
import operator
import os
import signal
import sys
from collections.abc import Callable, Iterable, Iterator
from unittest import mock

from compliance.checklist import CHECKS, SYSTEMS
from compliance.options import Options
from compliance.running import confinement

exit_now = os._exit  # it runs no exit handler and no finalizer
_PR_SET_PDEATHSIG = 1
_SECONDS_FOR_A_PROBE = 120  # a fork that takes longer is stuck on a lock that it inherited
_SHORT_TIMEOUT = 30
_OBJECTS_PER_COLLECTION = 2_000_000  # more than torch and its compiler are made of
_OBJECTS_PER_COLLECTION_IN_A_FORK = 50_000  # tracing makes many small ones, and few cycles


def in_fork(action: Callable[[], object]) -> int:
    """Runs it in a child process, and gives that one's exit code."""
    parent = os.getpid()
    with confinement.subprocesses_allowed():
        child = os.fork()
    if child == 0:
        try:
            die_with(parent)
            action()
            exit_now(0)
        finally:
            exit_now(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def die_with(parent: int) -> None:
    """Linux can end this process with its parent, even while an op holds the GIL."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        exit_now(1)


def can_fork() -> bool:
    """Whether torch works in a fork. It does not once CUDA or autograd's threads have started."""
    import torch

    def probe() -> None:
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_SECONDS_FOR_A_PROBE)
        torch.set_num_threads(1)
        if torch.cuda.device_count():
            torch.cuda.init()
        with torch.inference_mode(False), torch.enable_grad():  # whatever the targets have set
            torch.autograd.backward(torch.zeros((), device="cpu", requires_grad=True).clone())

    return sys.platform == "linux" and not torch.cuda.is_initialized() and in_fork(probe) == 0


@contextlib.contextmanager
def collecting_rarely() -> Iterator[None]:
    """For a command's own process, if it runs no op. Its forks collect garbage sooner.

    What it imports and parses stays alive, and walking all that costs a third as much again.
    """
    usual = gc.get_threshold()

    def in_child() -> None:
        if gc.get_threshold()[0] == _OBJECTS_PER_COLLECTION:
            gc.freeze()
            gc.set_threshold(_OBJECTS_PER_COLLECTION_IN_A_FORK)

    if sys.platform == "linux":
        os.register_at_fork(after_in_child=in_child)
    atexit.register(gc.freeze)  # Python collects several times as it ends
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def warm_up(checks: Iterable[str], timeout: float | None) -> None:
    """Imports what these checks need, which takes seconds that each fork would spend again.

    Under a short time limit that includes torch's compiler, which any op may import.
    """
    if timeout and timeout < _SHORT_TIMEOUT:
        checks = ["forward_ad", *checks]
    for check in checks:
        if check in CHECKS or check in SYSTEMS:
            _warm_up(check)


@functools.cache
def _warm_up(check: str) -> None:
    import torch

    from compliance.running.execute import run_checks
    from opinfo import OpInfo, SampleInput

    if torch.cuda.device_count():  # a check would start CUDA or autograd's threads
        with mock.patch.dict(os.environ, PYTORCH_NVML_BASED_CUDA_CHECK="1"):
            importlib.import_module("torch._dynamo")
    else:
        op = OpInfo("warm-up", operator.mul, lambda make: [SampleInput(make(2), make(2))])
        list(run_checks(op, [check], Options()))
