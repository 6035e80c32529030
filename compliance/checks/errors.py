"""The `errors` check: declared inputs raise as declared, plain or wrapped."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from compliance.calls import signatures
from compliance.checks import plain
from compliance.checks.backward import BackwardScenario, differentiable_outputs
from compliance.checks.base import Check, Skip, require_grad
from compliance.checks.forward import ForwardScenario
from compliance.engine import wording
from compliance.engine.sample import Sample, bits
from opinfo import ErrorInput, SampleInput
from opinfo.expected import covers_this_torch
from subclasses import location


class Errors(Check):
    searchable = False

    def samples(self) -> Sequence[Sample]:
        samples = []
        for entry in plain.declared(self.subject, "error_inputs", ErrorInput):
            sample = Sample(self.subject, entry.sample)
            if entry.variant is not None:
                if getattr(self.subject.op, f"{entry.variant}_variant") is None:
                    missing = f"names a variant, but the op has no `{entry.variant}_variant`"
                    self.subject.op.reject("error_inputs", missing)
                sample = plain.as_variant(sample, entry.variant)
            sample.shared[ErrorInput] = entry
            samples.append(sample)
        return samples

    def examine(self, sample: Sample) -> None:
        entry: ErrorInput = sample.shared[ErrorInput]
        if not covers_this_torch(entry.torch):
            raise Skip(f"an error is declared only for torch {entry.torch}")
        if entry.phase == "backward":
            require_grad(sample)
        alone = [1 << index | sample.mutated for index in bits(sample.everything)]
        for mix in dict.fromkeys([0, *alone, sample.everything]):
            self.tally.runs += 1
            phase, error = _outcome(sample, mix, entry.phase)
            if error is None or phase != entry.phase or not _matches(entry, error):
                self._report(sample, entry, mix, phase, error)
                return

    def _report(
        self, sample: Sample, entry: ErrorInput, mix: int, phase: str, error: Exception | None
    ) -> None:
        wanted = entry.raises.__name__ + (f" matching {entry.match!r}" if entry.match else "")
        got = f"{phase} raises {wording.first_line(error)}" if error else "nothing is raised"
        wrapped = [sample.names[index] for index in bits(mix)]
        when = sample.describe()
        if wrapped:
            when = f"{wording.being_subclasses(wrapped)} ({when})"
        self.report(
            sample,
            "wrong-error",
            f"{entry.phase} should raise {wanted}, but {got}",
            cause=id(entry),
            site=location.where_raised(error).site if error else None,
            wrapped=tuple(wrapped),
            when=when,
        )


def is_declared_refusal(sample: Sample, variant: str, phase: str, error: Exception) -> bool:
    """Whether `error_inputs` says that the variant raises this for such a sample.

    Its numbers must have the signs of the declared ones, so that declaring a refusal of negative
    slopes does not excuse one of slope 0.
    """
    subject = sample.subject
    if subject.op.error_inputs is None:
        return False
    signs = _signs(subject.op.op, sample.arguments())
    return any(
        entry.variant == variant
        and (entry.phase == "forward") == (phase == "forward")
        and covers_this_torch(entry.torch)
        and _matches(entry, error)
        and _signs(subject.op.op, entry.sample).items() <= signs.items()
        for entry in plain.declared(subject, "error_inputs", ErrorInput)
    )


def _signs(function: Any, given: SampleInput) -> dict[str, int]:
    names = signatures.positional_names(function, len(given.args))
    named = dict(zip(names, given.args, strict=True)) | given.kwargs
    return {name: (v > 0) - (v < 0) for name, v in named.items() if type(v) in (bool, int, float)}


def _outcome(sample: Sample, mix: int, last_phase: str) -> tuple[str, Exception | None]:
    """The phase that the call got to, and what it raised there."""
    forward = ForwardScenario(sample, sample.requires_grad)
    log = forward.run(mix, alone=True)
    if log.error is not None or last_phase == "forward":
        return "forward", log.error
    used = differentiable_outputs(log.value)
    if not used:
        return "backward", None
    backward = BackwardScenario(forward, used)
    cotangents = backward.sources & ~sample.everything if mix == sample.everything else 0
    return "backward", backward.run(mix | cotangents, alone=True).error


def _matches(entry: ErrorInput, error: Exception) -> bool:
    return isinstance(error, entry.raises) and re.search(entry.match, str(error)) is not None


CHECK = Errors
