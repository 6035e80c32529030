"""The `forward` check: the op itself, with and without grad."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence

from compliance.calls.results import Leaves
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet
from compliance.checks.mixed import MixedCheck
from compliance.engine import phases, wording
from compliance.engine.call import Call
from compliance.engine.conversions import Surveying, Wrapping
from compliance.engine.diagnosis import grad_condition
from compliance.engine.escapes import Escapes
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.phases import NO_GRAD, Pass
from compliance.engine.roles import Calls
from compliance.engine.sample import Op, Sample
from compliance.engine.scenario import Scenario
from subclasses.recorder import Log
from subclasses.wrapper import can_wrap


class ForwardScenario(Scenario):
    """It should give the values of the one that it is `like`."""

    def __init__(
        self,
        sample: Sample,
        requires_grad: TensorSet | None,
        function: Op | None = None,
        like: ForwardScenario | None = None,
        few: bool = False,
    ) -> None:
        main, few = requires_grad == sample.requires_grad, few or requires_grad is NO_GRAD
        super().__init__(sample, sample.mixable, main=main, few=few)
        self.phase = phases.Forward(sample, requires_grad, function)
        self.label = self.requires_grad = requires_grad
        self.has_stand_in = like is not None
        known = sample.subject.forward_runs.setdefault(sample, {})
        self.observations = known.setdefault((type(self), requires_grad, function), {})
        self._like = like
        self._passes: dict[TensorSet, Pass] = {}

    def describe(self) -> str | None:
        if self.requires_grad is NO_GRAD:
            return "grad mode is off"
        return grad_condition(self.sample, self.requires_grad)

    def run(self, mix: TensorSet, scratch: bool = False, alone: bool = False) -> Log:
        if scratch or alone:
            return self.phase.run(self.conversion(mix, scratch)).log
        return self._shared_pass(mix).log

    def survey(self) -> Calls:
        return self.surveyed_pass().log.calls

    def surveyed_pass(self) -> Pass:
        return self.phase.run(Surveying(self.sources, None, self.forced))

    def value_name(self, index: int) -> str:
        return phases.output_name(self.sample, index, self.reference.value)

    def stand_in(self) -> Sequence[object] | None:
        return self._like.reference.value if self._like else None

    @functools.cached_property
    def repeats_stand_in(self) -> bool:
        if not (self.has_stand_in and self.sources):
            return False
        return self.agrees_with_stand_in(self.judged_pass(self.sources, alone=False).log)

    @functools.cached_property
    def outputs(self) -> Leaves:
        """What the scenario gives, or nothing if it fails on plain tensors."""
        log = self._shared_pass(self.sources).log if self.repeats_stand_in else self.reference
        return log.value or Leaves()

    def release_passes(self) -> None:
        """Each holds a copy of the sample."""
        self._passes.clear()

    def judged_pass(self, mix: TensorSet, alone: bool) -> Pass:
        """A pass for a later phase. What it shows is kept for the `forward` check."""
        if alone:
            return self.phase.run(self.conversion(mix, False))
        made = self._shared_pass(mix)
        if mix and (mix, False) not in self.observations:
            self.observations[mix, False] = self.judge(mix, made.log)
        return made

    def _shared_pass(self, mix: TensorSet) -> Pass:
        """The plain and the all-wrapped pass serve many backward runs, so they are kept."""
        if (made := self._passes.get(mix)) is None:
            made = self.phase.run(self.conversion(mix, False))
            if made.log.error is None and (not mix or mix == self.sources):
                self._passes[mix] = made
        return made


class Forward(MixedCheck):
    def examine(self, sample: Sample) -> None:
        super().examine(sample)
        has_cached = self.mixer.sample_is_new and self.sample_set.captured.has_cached()
        if has_cached or (self.mixer.sample_is_new and sample.holds_objects):
            # Only a first call fills a cache, so that is emptied, and filled again afterwards.
            filled = self.sample_set.capture()
            with contextlib.suppress(PlainFailure):
                self._look_for_escapes(Call(sample))
            filled.restore(caches_too=True)

    def _look_for_escapes(self, call: Call) -> None:
        wrapping = Wrapping(call.given, None, NO_TENSORS)

        def run() -> Leaves:
            return call(call.leaves(lambda it: wrapping.convert(it, 0) if can_wrap(it) else it))

        escapes = Escapes(call, self.sample_set.captured, swaps_back=False)
        if wrapping.record(run).error or not escapes.are_possible():
            return
        if cause := escapes.find(run, wrapping, "a subclass"):
            self.report(call.sample, cause)

    def scenarios(self, sample: Sample) -> Iterator[Scenario]:
        given = sample.requires_grad
        as_given, without_grad = ForwardScenario(sample, given), ForwardScenario(sample, NO_GRAD)
        if error := as_given.plain_error:
            if without_grad.plain_error or not given:
                raise PlainFailure("the op", error)
            self.tally.note(f"checked without grad only: with it, {wording.first_line(error)}")
        yield as_given
        if error or not self.mixer.is_brief:
            yield without_grad
        for part in self.mixer.parts(given, as_given):
            yield ForwardScenario(sample, part, like=as_given)
        if given and self.mixer.sample_is_new:
            yield ForwardScenario(sample, NO_TENSORS, like=without_grad)
        if not given and sample.inexact and not self.mixer.is_brief:
            yield ForwardScenario(sample, sample.inexact, like=without_grad)
        if not sample.mixable:
            raise Skip("there is no tensor to wrap among the arguments")


CHECK = Forward
