"""Any descriptor, with the user's subclass alone and mixed with plain tensors."""

import re
from collections.abc import Iterator
from dataclasses import replace

import torch

from compliance.calls import layouts
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.engine import batching, wording
from compliance.engine.call import Call
from compliance.engine.failures import Skip
from compliance.engine.round_trip import NoRoundTrip, takes
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.tally import Tally
from compliance.numerics.agreement import Agreement
from compliance.systems.harness import Harness, SystemRun
from compliance.systems.subclass.blame import Blame
from compliance.systems.subclass.culprits import Inquiry
from compliance.systems.subclass.mixes import Mix
from compliance.systems.subclass.tested import Tested


class WithSubclass(Harness):
    takes_any_tensor = True  # the odd ones stay plain

    def __init__(self, sample_set: SampleSet, tally: Tally) -> None:
        super().__init__(sample_set, tally)
        self._tested = Tested(tally)
        self._explained: set[tuple[str, str]] = set()  # errors, each with its mix

    @property
    def agreement(self) -> Agreement:
        return self._tested.agreement

    def call_of(self, sample: Sample) -> Call:
        if self._tested.subclass.inference_only:
            return Call(sample, with_grad=False)
        return Call(sample, sample.differentiable_form)

    def judge(self, call: Call) -> None:
        for run, mix in self._runs(call):
            self.count_run()
            if failure := self._failure_of(call, run):
                self._explain(call, run, mix, failure)

    def _runs(self, call: Call) -> Iterator[tuple[SystemRun, Mix]]:
        taken, lossy = self._taken(call)
        seeds, first = self.usable_seeds(
            call, lambda seeds: Mix(call, self._tested, NO_TENSORS, seeds).with_round_trips()
        )
        mixes = [(tensors, True) for tensors in batching.mixes(call, taken)]
        if seeds:
            mixes.append((taken, False))
        for tensors, cotangents in mixes:
            mix = Mix(call, self._tested, tensors, seeds, cotangents)
            names = (picked(call.sample.names, it) for it in (tensors, call.given - tensors))
            when = wording.being_subclasses(*names)
            if not cotangents:
                when += ", and the cotangent is plain"
            known = None if lossy else first
            yield SystemRun(when, mix.with_subclass, mix.with_round_trips, tensors, known), mix

    def _taken(self, call: Call) -> tuple[TensorSet, bool]:
        """The tensors to wrap, and whether that changes the values of any."""
        taken, is_lossy, reasons = set(), False, dict[str, None]()
        originals, leaves = call.leaves(), call.leaves()
        for index in sorted(call.given):
            tensor = originals[index].detach()
            if index in call.unconvertible:
                reasons["only ordinary dense tensors are wrapped"] = None
            elif takes(self._tested.subclass, leaves[index]):
                try:
                    back = self._tested.round_trip(leaves[index].detach())[1]
                except NoRoundTrip as refusal:
                    reasons[f"{str(refusal).splitlines()[0]}; `takes` can leave such out"] = None
                    continue
                is_lossy |= not (torch.equal(back, tensor) or layouts.is_identical(back, tensor))
                taken.add(index)
        if not call.given:
            raise Skip("there is no tensor to wrap among the arguments")
        if not taken:
            raise Skip(next(iter(reasons), "the subclass takes none of the tensors"))
        for reason in reasons:
            self.tally.note(f"some tensors stayed plain: {reason}")
        return frozenset(taken), is_lossy

    def _failure_of(self, call: Call, run: SystemRun) -> Exception | str | None:
        """What the run raised, or how it differs."""
        actual, expected = self.record(run.actual), run.known
        if expected is None:
            log = self.record(run.expected)
            if log.error is not None:  # as when a matrix is no longer definite
                problem = wording.first_line(log.error)
                raise Skip(f"the op refuses what a round trip gives: {problem}")
            expected = log.value
        if actual.error is not None:
            return actual.error
        if not self._tested.difference(actual.value, expected, is_rough=False):
            return None
        failure = self.really_differs(run)
        return self._tested.with_tolerance(failure) if isinstance(failure, str) else failure

    def _explain(self, call: Call, run: SystemRun, mix: Mix, failure: Exception | str) -> None:
        if isinstance(failure, Exception):  # one that differs only in sizes has the same cause
            key = run.when, re.sub(r"\b\d+\b", "", wording.first_line(failure))
            if key in self._explained:
                return
            self._explained.add(key)
        self.empty_caches()
        inquiry = Inquiry(self._tested, lambda _: run.actual())
        plain = self.record(
            replace(mix, tensors=NO_TENSORS, wrapped_cotangents=[]).with_round_trips
        )
        blame = Blame(call.sample, mix.with_wrapper, plain.value)
        causes = [blame.at(culprit, inquiry) for culprit in inquiry.culprits()]
        sample = call.sample
        wrapped, when = (
            picked(sample.names, mix.tensors),
            f"{run.when}{call.focus} ({sample.describe()})",
        )
        for cause in causes or [blame.elsewhere(failure, self._tested, inquiry)]:
            self.report(sample, cause, wrapped=tuple(wrapped), when=when)


CHECK = WithSubclass
