"""The `errors` check: declared inputs raise as declared, plain or wrapped."""

import re
from collections.abc import Sequence

from compliance.calls import signatures
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.checks.backward import BackwardScenario
from compliance.checks.base import Check
from compliance.checks.forward import ForwardScenario
from compliance.engine import plain, wording
from compliance.engine.causes import Cause
from compliance.engine.failures import Skip
from compliance.engine.phases import differentiable
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from opinfo import ErrorInput
from opinfo.expected import covers_this_torch
from subclasses import location


class Errors(Check):
    searchable = False

    def samples(self) -> Sequence[Sample]:
        self._entries = self.sample_set.declared("error_inputs", ErrorInput, self._sample_of)
        return list(self._entries)

    def _sample_of(self, entry: ErrorInput) -> Sample:
        if entry.variant and getattr(self.subject.op, f"{entry.variant}_variant") is None:
            missing = f"names a variant, but the op has no `{entry.variant}_variant`"
            self.subject.op.reject("error_inputs", missing)
        sample = Sample(self.subject, entry.sample)
        return plain.as_variant(sample, entry.variant) if entry.variant else sample

    def examine(self, sample: Sample) -> None:
        entry = self._entries[sample]
        if not covers_this_torch(entry.torch):
            raise Skip(f"an error is declared only for torch {entry.torch}")
        if entry.phase == "backward":
            plain.require_grad(sample)
        alone = [sample.mutated & sample.mixable | {index} for index in sorted(sample.mixable)]
        for mix in dict.fromkeys([NO_TENSORS, *alone, sample.mixable]):
            self.tally.runs += 1
            phase, error = _outcome(sample, mix, entry.phase)
            if error is None or phase != entry.phase or not _matches(entry, error):
                return self._report(sample, mix, phase, error)

    def _report(self, sample: Sample, mix: TensorSet, phase: str, error: Exception | None) -> None:
        entry = self._entries[sample]
        wanted = entry.raises.__name__ + (f" matching {entry.match!r}" if entry.match else "")
        got = f"{phase} raises {wording.first_line(error)}" if error else "nothing is raised"
        wrapped = picked(sample.names, mix)
        when = sample.describe()
        if wrapped:
            when = f"{wording.being_subclasses(wrapped)} ({when})"
        message = f"{entry.phase} should raise {wanted}, but {got}"
        site = location.where_raised(error).site if error else None
        self.report(
            sample, Cause("wrong-error", message, site), key=id(entry), wrapped=wrapped, when=when
        )


def is_declared_refusal(sample: Sample, variant: str, phase: str, error: Exception) -> bool:
    """Whether `error_inputs` says that the variant raises this for such a sample.

    Its numbers must have the signs of the declared ones, so that declaring a refusal of negative
    slopes does not excuse one of slope 0.
    """
    subject = sample.subject
    if subject.op.error_inputs is None:
        return False
    entries = SampleSet(subject).declared(
        "error_inputs", ErrorInput, lambda entry: Sample(subject, entry.sample)
    )
    return any(
        entry.variant == variant
        and (entry.phase == "forward") == (phase == "forward")
        and covers_this_torch(entry.torch)
        and _matches(entry, error)
        and _signs(declared).items() <= _signs(sample).items()
        for declared, entry in entries.items()
    )


def _signs(sample: Sample) -> dict[str, int]:
    given = sample.arguments()
    names = signatures.positional_names(sample.subject.op.op, len(given.args))
    named = dict(zip(names, given.args, strict=True)) | given.kwargs
    return {name: (v > 0) - (v < 0) for name, v in named.items() if type(v) in (bool, int, float)}


def _outcome(sample: Sample, mix: TensorSet, last_phase: str) -> tuple[str, Exception | None]:
    """The phase that the call got to, and what it raised there."""
    forward = ForwardScenario(sample, sample.requires_grad)
    log = forward.run(mix, alone=True)
    if log.error is not None or last_phase == "forward":
        return "forward", log.error
    used = differentiable(log.value)
    if not used:
        return "backward", None
    backward = BackwardScenario(forward, used)
    is_all = mix and mix == sample.mixable
    return "backward", backward.run(backward.sources if is_all else mix, alone=True).error


def _matches(entry: ErrorInput, error: Exception) -> bool:
    return isinstance(error, entry.raises) and re.search(entry.match, str(error)) is not None


CHECK = Errors
