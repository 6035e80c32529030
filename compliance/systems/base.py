"""What the systems have in common: the verdict is the system's, and the explanation is ours."""

import contextlib
import logging
import re
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import torch

from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.checks.base import Check
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.causes import IN_SUBMODULE, Cause
from compliance.engine.conversions import Conversion
from compliance.engine.escapes import Escapes
from compliance.engine.failures import Skip
from compliance.engine.isolation import has_compiler
from compliance.engine.sample import Sample
from compliance.engine.tracing import Trace
from compliance.explaining import advice, answers, others, refusals
from compliance.private import changed
from compliance.progress import RUNS
from compliance.systems.agreement import difference
from compliance.systems.confirming import confirmed
from compliance.systems.private import uses_control_flow
from compliance.systems.trials import Trial
from subclasses.recorder import Log

_LOOPS = re.compile(r"have not yet implemented the batching rule for ([\w:.]*\w)")


def without_logging() -> contextlib.AbstractContextManager[None]:
    """The systems log the errors that they raise."""
    return changed((lambda: logging.root.manager.disable, logging.disable), logging.CRITICAL)


class System(Check):
    kind: str  # what it makes of a tensor, such as "a fake tensor"
    compares_values = True
    takes_any_tensor = False  # also one that is sparse, or a subclass already
    differentiates = False
    is_traceable = True
    _needs_compiler: bool | None = None

    def trials(self, call: Call) -> Iterable[Trial]:
        """It may raise `Skip`."""
        raise NotImplementedError

    def own_causes(self, call: Call, trial: Trial, first: Cause | None) -> Iterable[Cause]:
        """What only this system can tell. `first` is what stopped the trial, if it failed."""
        return ()

    def conditions(self) -> contextlib.AbstractContextManager[None]:
        return without_logging()

    def examine(self, sample: Sample) -> None:
        if self._needs_compiler is None:
            self._needs_compiler = has_compiler() and uses_control_flow(
                lambda: sample.call(sample.fresh(NO_TENSORS))
            )
        # Compiled parts of an op run eagerly, so that their caches stay as they are. But control
        # flow works only through the compiler.
        with (
            torch.compiler.set_stance("default")
            if self._needs_compiler
            else contextlib.nullcontext()
        ):
            self.run_trials(self._noted(self.call_of(sample)))

    def _noted(self, call: Call) -> Call:
        """Says what cannot be looked at."""
        if call.odd and not self.takes_any_tensor:
            names = wording.listed(picked(call.sample.names, call.odd))
            raise Skip(f"only ordinary dense tensors can be converted, and not {names}")
        for note in call.sample.out_of_reach:
            self.tally.note(note.replace("wrapped", "converted"))
        if call.why_no_grad:
            self.tally.note(f"checked without grad only: with it, {call.why_no_grad}")
        return call

    def run_trials(self, call: Call) -> None:
        known = len(self.tally.findings)
        for trial in self.trials(call):
            first = self._failure(call, trial)
            if first and (first.rule, first.key) in self.tally.findings:
                continue
            if first and not trial.applies():
                continue
            own = list(self.own_causes(call, trial, first))
            for cause in own if first is None or (own and first.is_vague) else [*own, first]:
                self._report(call, cause, trial.when, trial.converted)
        if len(self.tally.findings) > known:
            self.empty_caches()
            for cause, when, mix in others.causes(self.tally.check, call):
                self._add(call, cause, when, mix)

    def _add(self, call: Call, cause: Cause, when: str, mix: TensorSet) -> None:
        """A cause that the system has not met, or more of what is known of one that it has."""
        findings = self.tally.findings
        if vague := findings.pop(("system-error", cause.key), None):
            notes = (*(it for it in cause.notes if it != others.NEXT), vague.message)
            cause = replace(cause, notes=notes)
        for rule, key in findings:
            if key == cause.key and others.are_alike(rule, cause.rule):
                if counted := [it for it in cause.notes if it.startswith(IN_SUBMODULE)]:
                    old = findings[rule, key]
                    rest = (it for it in old.notes if not it.startswith(IN_SUBMODULE))
                    findings[rule, key] = replace(old, notes=(*counted, *rest))
                return
        self._report(call, cause, when, mix)

    def call_of(self, sample: Sample, *, double: bool = False) -> Call:
        self.empty_caches()
        return Call(
            sample, sample.differentiable_form if self.differentiates else None, double=double
        )

    def empty_caches(self) -> None:
        """Only a first call fills a cache, and no verdict may depend on what ran before."""
        self.sample_set.captured.restore(caches_too=True)

    def passes(self, call: Call) -> bool:
        return not any(self._failure(call, trial) for trial in self.trials(call))

    def record(self, action: Callable[[], Any]) -> Log:
        self.empty_caches()
        log = Conversion().record(action)
        if isinstance(log.error, Skip):
            raise log.error
        return log

    def traced(self, action: Callable[[], Any]) -> Trace:
        self.empty_caches()
        return Trace(action)

    def _failure(self, call: Call, trial: Trial) -> Cause | None:
        self.tally.runs += 1
        self.subject.progress[RUNS] += 1
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            actual = self.record(trial.run)
        if actual.error is not None:
            return refusals.cause_of(self.tally.check, actual.error, lambda: self.record(trial.run))
        for match in filter(None, (_LOOPS.search(str(it.message)) for it in warned)):
            self.tally.note(
                f"torch has no batching rule for {match[1]}, so vmap loops over the rows"
            )
        escapes = Escapes(call, self.sample_set.captured, swaps_back=True)
        may_escape = self.is_traceable and escapes.are_possible()
        if may_escape and (cause := escapes.find(trial.run, Conversion(), self.kind)):
            return cause
        expected = trial.known or self.record(trial.expected).value or {}
        if not difference(
            self.subject.comparer, actual.value, expected, values=self.compares_values
        ):
            return None
        if not (how := confirmed(self, call, trial)):
            return None
        under = self.traced(trial.run) if self.is_traceable else None
        return answers.cause_of(self.tally.check, how, self.traced(trial.expected), under)

    def _report(self, call: Call, cause: Cause, when: str, mix: TensorSet) -> None:
        sample = call.sample
        cause = replace(cause, help=advice.help_for(self.tally.check, cause))
        wrapped = tuple(picked(sample.names, mix))
        self.report_cause(sample, cause, wrapped=wrapped, when=f"{when} ({sample.describe()})")
