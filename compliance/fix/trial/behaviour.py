"""Runs an op on its samples and their variations."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from torch import Tensor

from compliance import private
from compliance.calls import layouts
from compliance.calls.captured import Captured
from compliance.calls.fatal import NoVerdict
from compliance.calls.pickling import TensorPickler
from compliance.calls.tensor_sets import NO_TENSORS, those
from compliance.engine.isolation import isolated
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.subject import Subject
from compliance.fix.trial.footprints import Endless, Footprints
from compliance.fix.trial.records import Mode, Record, RecordedCall
from compliance.fix.trial.scripting import Scripts, scripts_of
from compliance.fix.trial.variations import AS_GIVEN, OF_VALUES, USUAL, Variation, variations
from compliance.options import Options
from opinfo import ErrorInput, OpInfo

_SAMPLES_VARIED_IN_FULL = 8
_SPARE_STEPS = 50_000

Calls = dict[tuple[str, Mode], Record]  # by the call in words


@dataclass
class Behaviour:
    calls: Calls = field(default_factory=dict)
    scripts: Scripts = field(default_factory=dict)


def footprints_of(op: OpInfo, options: Options) -> Footprints:
    """Of the samples as they are given."""
    observer = Observer(op, options)
    observer.observe(varied=False)
    return observer.footprints


def behaviour_of(op: OpInfo, options: Options) -> bytes:
    """It is pickled here, or its tensors would be shared with a process that ends."""
    return TensorPickler.dumps(Observer(op, options).observe())


class Observer:
    """With an `old` behaviour, it makes only the calls that this has."""

    def __init__(self, op: OpInfo, options: Options, old: Behaviour | None = None) -> None:
        self._subject, self._old, self.footprints = Subject(op, options), old, Footprints()
        self._samples = SampleSet(self._subject)

    def observe(self, *, varied: bool = True) -> Behaviour:
        found = Behaviour()
        op, make = self._subject.op, self._subject.make
        with isolated(make.device):
            op.set_up(make)
            samples = {} if op.skip_reason(make) else dict(self._named_samples())
            with private.deterministic():
                # Only the new code has a `where` that must be seen to take both sides.
                with (
                    self.footprints.watching_conditions() if self._old else contextlib.nullcontext()
                ):
                    for number, (name, sample) in enumerate(samples.items()):
                        more = variations(sample, few=number >= _SAMPLES_VARIED_IN_FULL)
                        found.calls |= self._calls(
                            name, sample, [AS_GIVEN, *(more if varied else ())]
                        )
                for name, sample in [*samples.items()][: _SAMPLES_VARIED_IN_FULL if varied else 0]:
                    with self._restoring(sample):
                        found.scripts |= scripts_of(
                            name, sample, self._old.scripts if self._old else None
                        )
        return found

    def _named_samples(self) -> Iterator[tuple[str, Sample]]:
        yield from ((f"sample {sample.number}", sample) for sample in self._samples.chosen)
        if self._subject.op.error_inputs is not None:
            declared = self._samples.declared(
                "error_inputs", ErrorInput, lambda entry: Sample(self._subject, entry.sample)
            )
            yield from ((f"error input {n}", it) for n, it in enumerate(declared, start=1))

    def _calls(self, name: str, sample: Sample, ways: Sequence[Variation]) -> Calls:
        found: Calls = {}
        steps, most_steps, restoring = 0, None, self._restoring(sample)
        for way in ways:
            label = f"{name} {way.label}".strip()
            for mode in self._modes(sample, way):
                # The sample as given sets the limit of steps.
                if self._old and (label, mode) not in self._old.calls and way is not AS_GIVEN:
                    continue
                self._subject.reseed()
                call = RecordedCall(sample, way.of(sample.copies()), way, mode)
                with restoring, contextlib.suppress(Endless, NoVerdict):
                    with self.footprints.following(most_steps):
                        call.run()
                    found[label, mode] = call.record
                steps = max(steps, self.footprints.steps)
            if way is AS_GIVEN:
                most_steps = 10 * steps + _SPARE_STEPS
        return found

    def _modes(self, sample: Sample, way: Variation) -> list[Mode]:
        """An op may refuse grad for some tensors, as batch norm does for its statistics."""
        own, every = sample.requires_grad, sample.inexact
        if way.topic not in OF_VALUES:
            tensors = way.of(sample.copies())
            can = those(tensors, lambda it: isinstance(it, Tensor) and layouts.is_inexact(it))
            own, every = own & can, every & can
        reverse = [Mode(it) for it in dict.fromkeys([NO_TENSORS, own, every])]
        return [*reverse, Mode(own or every, is_forward=True)] if way.topic in USUAL else reverse

    def _restoring(self, sample: Sample) -> _Restoring:
        return _Restoring(self._samples.captured, Captured(sample.shared_arguments, whole=True))


class _Restoring:
    """Puts back what a call has changed, each time that its block ends."""

    def __init__(self, *states: Captured) -> None:
        self._states = states

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        for state in self._states:
            state.restore(caches_too=True)
