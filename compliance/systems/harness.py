"""What the systems and a user's own subclass share: runs of the real thing, beside plain ones."""

import abc
import contextlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar

import torch

from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.checklist import derivative_of
from compliance.checks.base import Check
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.conversions import Conversion
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.focus import focused
from compliance.engine.isolation import has_compiler
from compliance.engine.phases import Seeds
from compliance.engine.sample import Sample
from compliance.numerics.agreement import Agreement, Values
from compliance.private import changed
from compliance.progress import RUNS
from compliance.systems.private import uses_control_flow
from subclasses.recorder import Log

T = TypeVar("T")


def without_logging() -> contextlib.AbstractContextManager[None]:
    """The systems log the errors that they raise."""
    return changed((lambda: logging.root.manager.disable, logging.disable), logging.CRITICAL)


@dataclass(frozen=True)
class SystemRun:
    """One run under a system. It must give what the plain run gives."""

    when: str
    actual: Callable[[], Values]
    expected: Callable[[], Values]
    converted: TensorSet = NO_TENSORS
    known: Values | None = None  # what `expected` gave, if it has run
    stage: list[str] = field(default_factory=list)  # of several calls, where `actual` stopped

    @property
    def setting(self) -> str:
        return ", and ".join([self.when, *self.stage])


class Harness(Check, abc.ABC):
    takes_any_tensor = False  # also one that is sparse, or a subclass already
    focuses = True  # whether it is judged again, with cotangents for a part of the outputs
    _needs_compiler: bool | None = None

    @property
    @abc.abstractmethod
    def agreement(self) -> Agreement: ...

    @abc.abstractmethod
    def call_of(self, sample: Sample) -> Call: ...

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
            if self.agreement.values and self.focuses and not self.tally.findings:
                for narrower in focused(call):
                    self.judge(narrower)
            if not derivative_of(self.tally.check):
                self._judge_without_grad(sample, call)

    def _judge_without_grad(self, sample: Sample, call: Call) -> None:
        """Only an op that then runs other lines."""
        self.empty_caches()
        if self.sample_set.reach.differs_without_grad(sample):
            self.empty_caches()
            with torch.no_grad(), contextlib.suppress(Skip):
                other = Call(sample, call.function, with_grad=False)
                other.focus = ", and grad mode is off"
                self.judge(other)

    def _note_limits(self, call: Call) -> None:
        if call.unconvertible and not self.takes_any_tensor:
            names = wording.listed(picked(call.sample.names, call.unconvertible))
            raise Skip(f"only ordinary dense tensors can be converted, and not {names}")
        for tensors in call.sample.out_of_reach:
            self.tally.note(tensors.note("converted"))
        if call.why_no_grad:
            self.tally.note(f"checked without grad only: with it, {call.why_no_grad}")

    def usable_seeds(self, call: Call, plain: Callable[[Seeds], Values]) -> tuple[Seeds, Values]:
        """The cotangents, or none if backward raises on plain tensors, and what `plain` gives."""
        seeds = call.seeds[0]
        if (log := self.record(lambda: plain(seeds))).error is None:
            return seeds, log.value
        if (forward := self.record(lambda: plain({}))).error is not None:
            raise PlainFailure("the op, run again,", forward.error)
        self.tally.note(f"only forward ran: backward raises {wording.first_line(log.error)}")
        return {}, forward.value

    def really_differs(self, run: SystemRun) -> Exception | str | None:
        """Runs it again. Gives how it differs, or what it raises this time."""

        def values_of(action: Callable[[], Values]) -> Values:
            if (log := self.record(action)).error is not None:
                raise log.error
            values: Values = log.value
            return values

        try:
            return self.confirmed(
                lambda: values_of(run.actual), lambda: values_of(run.expected), self.agreement
            )
        except (Skip, PlainFailure):
            raise
        except Exception as error:
            return error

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
