"""What the systems have in common: the verdict is the system's, and the explanation is ours."""

import abc
import warnings
from collections.abc import Callable, Iterable
from dataclasses import replace

from compliance.calls.fatal import raise_if_fatal
from compliance.calls.tensor_sets import TensorSet, picked
from compliance.calls.torch_errors import looped_operator
from compliance.checklist import SYSTEMS
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.engine.conversions import Conversion
from compliance.engine.escapes import Escapes
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.tally import Tally
from compliance.engine.tracing import Trace
from compliance.explaining import advice, answers, others, refusals
from compliance.explaining.traits import Traits
from compliance.numerics.agreement import difference
from compliance.rules import are_alike
from compliance.systems.harness import Harness, SystemRun

# What the system raised, how its answer differs, or the tensor that it left behind.
Failure = Exception | str | Cause


class System(Harness):
    """A subclass sets `traits` and `agreement`, and writes `runs`."""

    leaves_tensors = True  # whether it makes tensors of its own kind, which may outlive the call

    @property
    @abc.abstractmethod
    def traits(self) -> Traits: ...

    @abc.abstractmethod
    def runs(self, call: Call) -> Iterable[SystemRun]:
        """It may raise `Skip`."""

    def __init__(self, sample_set: SampleSet, tally: Tally) -> None:
        super().__init__(sample_set, tally)
        self._reported: dict[object, Cause] = {}  # under the findings' keys

    def own_causes(self, call: Call, run: SystemRun, first: Cause | None) -> Iterable[Cause]:
        """What only this system can tell. `first` is what stopped the run, if it failed."""
        return ()

    def refusal(self, run: SystemRun, error: Exception) -> Cause:
        """Why the system raised."""
        name = self.tally.check
        return refusals.cause_of(name, self.traits, error, lambda: self.record(run.actual))

    def wrong_answer(self, run: SystemRun, how: str) -> Cause:
        """Why the system's answer differs, as `how` says."""
        under = None if self.traits.is_compiled else self.traced(run.actual)
        return answers.cause_of(
            self.tally.check, self.traits, how, self.traced(run.expected), under
        )

    def counts(self, call: Call, run: SystemRun) -> bool:
        """Whether the failure of this run fails the system."""
        return True

    def call_of(self, sample: Sample) -> Call:
        needs_grad = SYSTEMS[self.tally.check].needs_grad
        return Call(sample, sample.differentiable_form if needs_grad else None)

    def passes(self, call: Call) -> bool:
        return not any(self._failure(call, run) for run in self.runs(call))

    def traced(self, action: Callable[[], object]) -> Trace:
        self.empty_caches()
        return Trace(action)

    def judge(self, call: Call) -> None:
        known = len(self.tally.findings)
        for run in self.runs(call):
            failure = self._failure(call, run)
            setting = run.setting  # before an explanation runs it again
            if failure is None:
                causes = self.own_causes(call, run, None)
            elif self.counts(call, run):
                causes = self._explained(call, run, failure)
            else:
                continue
            for cause in causes:
                self._report(call, cause, setting, run.converted)
        if len(self.tally.findings) > known:
            self.empty_caches()
            try:
                for found in others.causes(self.traits, call):
                    self._add(call, *found)
            except Exception as error:
                raise_if_fatal(error)
                self.tally.note(f"further causes were not looked for: {wording.first_line(error)}")

    def _failure(self, call: Call, run: SystemRun) -> Failure | None:
        self.count_run()
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            actual = self.record(run.actual)
        if actual.error is not None:
            return actual.error
        for name in filter(None, (looped_operator(it.message) for it in warned)):
            self.tally.note(f"torch has no batching rule for {name}, so vmap loops over the rows")
        escapes = Escapes(call, self.sample_set.captured, swaps_back=True)
        may_escape = self.leaves_tensors and escapes.are_possible()
        if may_escape and (cause := escapes.find(run.actual, Conversion(), self.traits.kind)):
            return cause
        expected = run.known or self.record(run.expected).value or {}
        if not difference(self.subject.comparer, actual.value, expected, self.agreement):
            return None
        return self.really_differs(run)

    def _explained(self, call: Call, run: SystemRun, failure: Failure) -> list[Cause]:
        """At least one cause, unless it is reported already: the failure stands if this raises."""
        try:
            first = self._first_cause(run, failure)
            if (first.rule, first.key) in self.tally.findings:
                return []
            own = list(self.own_causes(call, run, first))
        except Exception as error:
            raise_if_fatal(error)
            notes = (f"the cause could not be worked out: {wording.first_line(error)}",)
            if isinstance(failure, Exception):
                message = f"{self.tally.check} raises {wording.first_line(failure)}"
                return [Cause("system-error", message, None, notes)]
            if isinstance(failure, str):
                return [Cause("mismatch", f"under {self.tally.check}, {failure}", None, notes)]
            return [failure]
        return own if own and first.is_vague else [*own, first]

    def _first_cause(self, run: SystemRun, failure: Failure) -> Cause:
        if isinstance(failure, Cause):
            return failure
        if isinstance(failure, Exception):
            return self.refusal(run, failure)
        return self.wrong_answer(run, failure)

    def _add(self, call: Call, cause: Cause, when: str, mix: TensorSet) -> None:
        """A cause that the system has not met, or more of what is known of one that it has."""
        findings = self.tally.findings
        if vague := findings.pop(("system-error", cause.key), None):
            cause = replace(cause, notes=(*cause.notes, vague.message), predicted=False)
        for rule, key in findings:
            if key == cause.key and are_alike(rule, cause.rule):
                # From torch 2.14 `apply` is C++, so its error does not show which Function it was.
                if (
                    rule == cause.rule
                    and cause.function_class
                    and not findings[rule, key].function_class
                ):
                    findings[rule, key] = replace(
                        findings[rule, key],
                        message=cause.message,
                        function_class=cause.function_class,
                    )
                if cause.submodules:
                    met = replace(self._reported[rule, key], submodules=cause.submodules)
                    notes = met.worded_notes(self.tally.check)
                    findings[rule, key] = replace(findings[rule, key], notes=notes)
                return
        self._report(call, cause, when, mix)

    def _report(self, call: Call, cause: Cause, when: str, mix: TensorSet) -> None:
        sample = call.sample
        cause = replace(cause, help=cause.help or advice.help_for(cause, self.traits.advice))
        self._reported.setdefault((cause.rule, cause.key), cause)
        wrapped = picked(sample.names, mix)
        self.report(
            sample, cause, when=f"{when}{call.focus} ({sample.describe()})", wrapped=wrapped
        )
