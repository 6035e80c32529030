"""The `forward` check: the op itself, with and without grad."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from compliance import private
from compliance.calls.structure import leaves
from compliance.checks.base import PlainFailure, Skip
from compliance.checks.mixed import MixedCheck
from compliance.engine import wording
from compliance.engine.sample import Sample, bits
from compliance.engine.scenario import Scenario
from subclasses.recorder import Log, Recorder
from subclasses.scratch import ScratchMode

NO_GRAD = None  # in place of the mask of tensors that require grad: grad mode is off


@dataclass(slots=True)
class Pass:
    """A finished forward pass, which backward can go through."""

    recorder: Recorder = field(default_factory=Recorder)
    leaves: list[torch.Tensor] = field(default_factory=list)
    log: Log = field(default_factory=Log)


class ForwardScenario(Scenario):
    def __init__(
        self,
        sample: Sample,
        requires_grad: int | None,
        function: Any = None,
        like: ForwardScenario | None = None,
    ) -> None:
        super().__init__(sample, sample.mixable, main=requires_grad == sample.requires_grad)
        self.is_one_of_many &= requires_grad is not NO_GRAD
        self.has_stand_in = like is not None
        self._like = like
        self.requires_grad = requires_grad
        self.function = function
        self.observations = sample.shared.setdefault((requires_grad, function), {})
        self._passes: dict[int, Pass] = {}

    @property
    def label(self) -> Any:
        return self.requires_grad

    def describe(self) -> str | None:
        if self.requires_grad is None:
            return "grad mode is off"
        return grad_condition(self.sample, self.requires_grad, "requires grad", "require grad")

    def run(self, mix: int, *, scratch: bool = False, alone: bool = False) -> Log:
        return self._start(mix, scratch).log if scratch or alone else self.shared_pass(mix).log

    def value_name(self, index: int) -> str:
        return output_name(self.sample, index, len(self.reference.value))

    def stand_in(self) -> Sequence[Any] | None:
        return self._like.reference.value if self._like else None

    @functools.cached_property
    def repeats_stand_in(self) -> bool:
        all_wrapped = self.has_stand_in and self.sources and self.judged_pass(self.sources, False)
        return isinstance(all_wrapped, Pass) and self.agrees_with_stand_in(all_wrapped.log)

    @functools.cached_property
    def outputs(self) -> Sequence[Any]:
        """What the scenario gives, or nothing if it fails on plain tensors."""
        log = self.shared_pass(self.sources).log if self.repeats_stand_in else self.reference
        return log.value or ()

    def shared_pass(self, mix: int) -> Pass:
        """The plain and the all-wrapped pass serve many backward runs, so they are kept."""
        if mix in self._passes:
            return self._passes[mix]
        made = self._start(mix)
        if made.log.error is None and mix in (0, self.sources):
            self._passes[mix] = made
        return made

    def release_passes(self) -> None:
        """Each holds a copy of the sample."""
        self._passes.clear()

    def judged_pass(self, mix: int, alone: bool) -> Pass:
        """A pass for a later phase. What it shows is kept for the `forward` check."""
        made = self._start(mix) if alone else self.shared_pass(mix)
        if mix and not alone and (mix, False) not in self.observations:
            self.observations[mix, False] = self.judge(mix, made.log)
        return made

    def _start(self, mix: int, scratch: bool = False) -> Pass:
        made = Pass()
        private.set_grad_enabled(self.requires_grad is not NO_GRAD)
        try:
            made.log = made.recorder.record(self._forward, made, mix, scratch)
        finally:
            private.set_grad_enabled(True)
        if not mix and made.log.error and self._allow_writes_to_leaves(made.log.error):
            return self._start(mix, scratch)
        return made

    def _forward(self, made: Pass, mix: int, scratch: bool) -> list[Any]:
        sample = self.sample
        copies = self.mixed(sample.copies(), mix, made.recorder)
        made.leaves = sample.dress(copies, self.requires_grad or 0)
        return call(sample, sample.writable(made.leaves), self.function, made.recorder, scratch)

    def _allow_writes_to_leaves(self, error: Exception) -> bool:
        sample = self.sample
        if sample.not_leaves == sample.everything or "leaf Variable" not in str(error):
            return False
        sample.not_leaves = sample.everything
        return True


def call(
    sample: Sample, tensors: list[torch.Tensor], function: Any, recorder: Recorder, scratch: bool
) -> list[Any]:
    """The op's outputs, then the arguments that it is meant to write."""
    recorder.inputs = tensors
    if scratch:
        with ScratchMode(recorder):
            outputs = leaves(sample.call(tensors, function))
    else:
        outputs = leaves(sample.call(tensors, function))
    recorder.inputs = ()
    if sample.mutated:
        outputs += [tensors[i] for i in bits(sample.mutated)]
    return outputs


def output_name(sample: Sample, index: int, count: int) -> str:
    """The name of one of the `count` values that `call` gave."""
    written = list(bits(sample.mutated))
    outputs = count - len(written)
    if index >= outputs:
        return f"`{sample.names[written[index - outputs]]}`"
    return "the output" if outputs == 1 else f"output {index}"


def grad_condition(sample: Sample, mask: int, singular: str, plural: str) -> str | None:
    """How `mask` departs from the tensors that require grad in the sample."""
    if mask == sample.requires_grad:
        return None
    if not mask:
        return f"no input {singular}"
    names = [sample.names[i] for i in bits(mask)]
    return f"only {wording.listed(names)} {singular if len(names) == 1 else plural}"


class Forward(MixedCheck):
    def scenarios(self, sample: Sample) -> Iterator[Scenario]:
        given = sample.requires_grad
        as_given, without_grad = ForwardScenario(sample, given), ForwardScenario(sample, NO_GRAD)
        if error := as_given.plain_error:
            if without_grad.plain_error or not sample.requires_grad:
                raise PlainFailure("the op", error)
            self.tally.note(f"checked without grad only: with it, {wording.first_line(error)}")
        yield as_given
        yield without_grad
        for part in self.parts(given):
            yield ForwardScenario(sample, part, like=as_given)
        if given and self.mixer.sample_is_new:
            yield ForwardScenario(sample, 0, like=without_grad)
        if not given and sample.inexact:
            yield ForwardScenario(sample, sample.inexact, like=without_grad)
        if not sample.mixable:
            raise Skip("there is no tensor to wrap among the arguments")


CHECK = Forward
