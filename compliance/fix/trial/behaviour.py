"""Runs an op on its samples and their variations."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from compliance import private
from compliance.calls.captured import Captured
from compliance.calls.fatal import NoVerdict
from compliance.calls.pickling import TensorPickler
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, those
from compliance.engine.isolation import isolated
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.subject import Subject
from compliance.fix.trial.footprints import Endless, Footprints
from compliance.fix.trial.records import Mode, Record, RecordedCall, is_plain
from compliance.fix.trial.variations import AS_GIVEN, Kind, Variation, variations
from compliance.options import Options
from opinfo import ErrorInput, OpInfo

_SAMPLES_VARIED_IN_FULL = 8
_SPARE_STEPS = 50_000


Behaviour = dict[tuple[str, Mode], Record]  # by the call in words


def footprints_of(op: OpInfo, options: Options) -> Footprints:
    """Of the samples as they are given."""
    return _Observer(op, options).observe(varied=False)[1]


def behaviour_of(op: OpInfo, options: Options, *, varied: bool) -> tuple[bytes, Footprints]:
    """The behaviour is pickled here, or its tensors would be shared with a process that ends."""
    behaviour, footprints = _Observer(op, options).observe(varied=varied)
    return TensorPickler.dumps(behaviour), footprints


class _Observer:
    def __init__(self, op: OpInfo, options: Options) -> None:
        self._subject, self._footprints = Subject(op, options), Footprints()
        self._samples = SampleSet(self._subject)

    def observe(self, *, varied: bool) -> tuple[Behaviour, Footprints]:
        behaviour: Behaviour = {}
        op, make = self._subject.op, self._subject.make
        with isolated(make.device):
            op.set_up(make)
            samples = {} if op.skip_reason(make) else dict(self._named_samples())
            with private.deterministic():
                for number, (name, sample) in enumerate(samples.items()):
                    changeable = those(sample.fresh(NO_TENSORS), is_plain) & sample.independent
                    few = number >= _SAMPLES_VARIED_IN_FULL
                    more = variations(sample, changeable, few=few) if varied else ()
                    behaviour |= self._calls(name, sample, [AS_GIVEN, *more], changeable)
        return behaviour, self._footprints

    def _named_samples(self) -> Iterator[tuple[str, Sample]]:
        yield from ((f"sample {sample.number}", sample) for sample in self._samples.chosen)
        if self._subject.op.error_inputs is not None:
            declared = self._samples.declared(
                "error_inputs", ErrorInput, lambda entry: Sample(self._subject, entry.sample)
            )
            yield from ((f"error input {n}", it) for n, it in enumerate(declared, start=1))

    def _calls(
        self, name: str, sample: Sample, ways: Sequence[Variation], changeable: TensorSet
    ) -> Behaviour:
        found, steps, most_steps = {}, 0, None
        states = self._samples.captured, Captured(sample.shared_arguments, whole=True)
        # An op may refuse grad for some tensors, as batch norm does for its statistics.
        choices = dict.fromkeys([NO_TENSORS, sample.requires_grad, sample.inexact])
        reverse, dual = [*map(Mode, choices)], Mode(sample.requires_grad or sample.inexact, True)
        for way in ways:
            for mode in [*reverse, dual] if way.kind is Kind.USUAL else reverse:
                self._subject.reseed()
                tensors = way.of(sample.copies(), changeable)
                call = RecordedCall(sample, tensors, way, mode)
                with contextlib.suppress(Endless, NoVerdict):
                    with self._footprints.following(most_steps):
                        call.run()
                    found[f"{name} {way.label}".strip(), mode] = call.record
                steps = max(steps, self._footprints.steps)
                for state in states:
                    state.restore(caches_too=True)
            if way is AS_GIVEN:
                most_steps = 10 * steps + _SPARE_STEPS
        return found
