"""The `reference` check: the op against `ref`, signs of zero and NaNs included."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Number
from typing import Any

import numpy as np
import torch

from compliance.calls import layouts
from compliance.calls.results import Leaves, leaves
from compliance.checks.base import Check
from compliance.engine import plain
from compliance.engine.causes import Cause
from compliance.engine.confirming import Confirmation
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.phases import NO_GRAD, Forward
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.subject import Subject
from compliance.numerics.agreement import SAME_STEPS, Values, difference
from compliance.numerics.comparison import as_dense, other_keys
from compliance.numerics.maps import subscript


class Reference(Check):
    def samples(self) -> Sequence[Sample]:
        subject = self.subject
        if subject.op.ref is None:
            raise Skip("the op declares no `ref`")
        samples = self.sample_set.chosen
        # One run covers every declared dtype. Runs on the others would only repeat it.
        dtypes = subject.op.dtypes or (subject.make.dtype,)
        leading = torch.float32 if torch.float32 in dtypes else dtypes[0]
        if subject.make.dtype == leading and subject.options.sample is None:
            for dtype in (dtype for dtype in dtypes if dtype != leading):
                name = str(dtype).removeprefix("torch.")
                options = replace(subject.options, dtype=name)
                samples += SampleSet(
                    Subject(subject.op, options, subject.target, subject.command)
                ).chosen
        return samples

    def examine(self, sample: Sample) -> None:
        outputs, expected = _outputs(sample), self._expected(sample)
        self.tally.runs += 1
        if len(outputs) != len(expected):
            return self._report(sample, f"the op gives {len(outputs)} values, not {len(expected)}")
        if outputs.paths and expected.paths and (how := other_keys(outputs, expected)):
            return self._report(sample, f"the op {how}")
        goes_by_order = bool(outputs.paths) != bool(expected.paths)  # a tuple has no other guide

        def ordered(values: Leaves) -> Leaves:
            return values.as_returned() if goes_by_order else values

        outputs, expected = ordered(outputs), ordered(expected)
        dtypes = {}
        for index, pair in enumerate(zip(outputs, expected, strict=True)):
            name = outputs.name(index)
            if how := _other_kind(*pair):
                return self._report(sample, f"{name} {how}")
            dtypes[name] = _common_dtype(*pair)

        def named(values: Leaves) -> Values:
            return {name: _cast(it, dtypes[name]) for name, it in zip(dtypes, values, strict=True)}

        actual, wanted, comparer = named(outputs), named(expected), sample.subject.comparer
        # What cancels inside NumPy cannot be measured.
        slack = {name: comparer.small_slack(it) for name, it in wanted.items()}
        if how := difference(comparer, actual, wanted, slack=slack):
            how = Confirmation(
                lambda: named(ordered(_outputs(sample))),
                lambda: named(ordered(self._expected(sample))),
                comparer,
                replace(SAME_STEPS, own_rounding=0),  # an op may not be less precise than `ref`
            ).difference(slack)
        signs = zip(actual, map(_wrong_zero, outputs, expected), strict=True)
        zeros = (f"{name} {wrong}" for name, wrong in signs if wrong)
        if how := how or next(zeros, None):
            self._report(sample, how)

    def _expected(self, sample: Sample) -> Leaves:
        _, args, kwargs = sample.snapshot.bind([_as_array(tensor) for tensor in sample.copies()])
        assert self.subject.op.ref is not None
        try:
            with np.errstate(all="ignore"):
                expected = self.subject.op.ref(*args, **kwargs)
        except Exception as error:
            raise PlainFailure("`ref`", error) from error
        if expected is NotImplemented:
            raise Skip("`ref` returned NotImplemented")
        return leaves(expected)

    def _report(self, sample: Sample, difference: str) -> None:
        message = f"against the reference, {difference}"
        self.report(sample, Cause("reference-mismatch", message))


def _outputs(sample: Sample) -> Leaves:
    log = Forward(sample, NO_GRAD).run().log
    if log.error is not None:
        log = Forward(sample, plain.usable_grad(sample)).run().log
    return plain.outputs_in(sample, log.value)


def _as_array(tensor: torch.Tensor) -> Any:
    dense = as_dense(tensor)
    return (dense.float() if dense.dtype is torch.bfloat16 else dense).numpy(force=True)


def _numbers_in(value: object) -> torch.Tensor | None:
    if isinstance(value, torch.Tensor):
        return as_dense(value.detach()).cpu()
    array = np.array(value if isinstance(value, np.ndarray | np.generic | Number) else None)
    return torch.from_numpy(array) if array.dtype.kind in "biufc" else None


def _other_kind(output: object, expected: object) -> str | None:
    if not isinstance(output, torch.Tensor) or (wanted := _numbers_in(expected)) is None:
        return None
    ours, theirs = _kind(output.dtype), _kind(wanted.dtype)
    return None if ours == theirs else f"is {ours} ({output.dtype}), not {theirs}"


def _common_dtype(output: object, expected: object) -> torch.dtype | None:
    """NumPy promotes by other rules, so only the kind must match, at the lesser precision."""
    if not isinstance(output, torch.Tensor) or (wanted := _numbers_in(expected)) is None:
        return None
    if not layouts.is_inexact(output):
        return torch.int64
    return max(output.dtype, wanted.dtype, key=lambda dtype: torch.finfo(dtype).eps)


def _cast(value: object, dtype: torch.dtype | None) -> object:
    if dtype is not None and (numbers := _numbers_in(value)) is not None:
        return numbers.to(dtype)
    return value.item() if isinstance(value, np.generic) else value


def _wrong_zero(ours: object, theirs: object) -> str | None:
    output, expected = _numbers_in(ours), _numbers_in(theirs)
    if output is None or expected is None or not output.is_floating_point():
        return None
    if output.shape != expected.shape:
        return None
    wrong = (output == 0) & (expected == 0) & (output.signbit() != expected.signbit())
    if not wrong.any():
        return None
    offset = int(wrong.flatten().int().argmax())
    zero, index = output.flatten()[offset].item(), subscript(offset, output.shape)
    return f"is {zero}, not {-zero}" + (f", at {index}" if index else "")


def _kind(dtype: torch.dtype) -> str:
    if dtype.is_floating_point or dtype.is_complex:
        return "complex" if dtype.is_complex else "floating-point"
    return "boolean" if dtype is torch.bool else "an integer"


CHECK = Reference
