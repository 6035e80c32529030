"""What the systems and a user's own subclass share: runs of the real thing, beside plain ones."""

import abc
import contextlib
import logging
from collections.abc import Callable, Iterable
from typing import TypeVar

import torch

from compliance.calls.tensor_sets import NO_TENSORS, picked
from compliance.checks.base import Check
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.conversions import Conversion
from compliance.engine.failures import Skip
from compliance.engine.isolation import has_compiler
from compliance.engine.sample import Sample
from compliance.private import changed
from compliance.progress import RUNS
from compliance.systems.private import uses_control_flow
from compliance.systems.trials import SystemRun
from subclasses.recorder import Log

T = TypeVar("T")


def without_logging() -> contextlib.AbstractContextManager[None]:
    """The systems log the errors that they raise."""
    return changed((lambda: logging.root.manager.disable, logging.disable), logging.CRITICAL)


class Harness(Check, abc.ABC):
    compares_values = True
    takes_any_tensor = False  # also one that is sparse, or a subclass already
    _needs_compiler: bool | None = None

    @abc.abstractmethod
    def call_of(self, sample: Sample, *, double: bool = False) -> Call: ...

    @abc.abstractmethod
    def runs(self, call: Call) -> Iterable[SystemRun]:
        """It may raise `Skip`."""

    @abc.abstractmethod
    def judge(self, call: Call) -> None:
        """Makes the runs, and reports what fails."""

    def conditions(self) -> contextlib.AbstractContextManager[None]:
        return without_logging()

    def examine(self, sample: Sample) -> None:
        if self._needs_compiler is None:
            self._needs_compiler = has_compiler() and uses_control_flow(
                lambda: sample.call(sample.fresh(NO_TENSORS))
            )
        with contextlib.ExitStack() as stack:
            # Compiled parts of an op run eagerly, so that their caches stay as they are. But
            # control flow works only through the compiler.
            if self._needs_compiler:
                stack.enter_context(torch.compiler.set_stance("default"))
            self.empty_caches()
            call = self.call_of(sample)
            self._note_limits(call)
            self.judge(call)

    def _note_limits(self, call: Call) -> None:
        if call.unconvertible and not self.takes_any_tensor:
            names = wording.listed(picked(call.sample.names, call.unconvertible))
            raise Skip(f"only ordinary dense tensors can be converted, and not {names}")
        for tensors in call.sample.out_of_reach:
            self.tally.note(tensors.note("converted"))
        if call.why_no_grad:
            self.tally.note(f"checked without grad only: with it, {call.why_no_grad}")

    def count_run(self) -> None:
        self.tally.runs += 1
        self.subject.progress[RUNS] += 1

    def empty_caches(self) -> None:
        """Only a first call fills a cache, and no verdict may depend on what ran before."""
        self.sample_set.captured.restore(caches_too=True)

    def record(self, action: Callable[[], T]) -> Log:
        self.empty_caches()
        log = Conversion().record(action)
        if isinstance(log.error, Skip):
            raise log.error
        return log
