"""The `reference` check: the op against `ref`, signs of zero and NaNs included."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from compliance.calls.results import Leaves, leaves
from compliance.checks.base import Check
from compliance.engine import plain
from compliance.engine.causes import Cause
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.phases import NO_GRAD, Forward
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.subject import Subject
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
                options = dataclasses.replace(subject.options, dtype=name)
                samples += SampleSet(
                    Subject(subject.op, options, subject.target, subject.command)
                ).chosen
        return samples

    def examine(self, sample: Sample) -> None:
        log = Forward(sample, NO_GRAD).run().log
        if log.error is not None:
            log = Forward(sample, plain.usable_grad(sample)).run().log
        outputs, expected = plain.outputs_in(sample, log.value), self._expected(sample)
        self.tally.runs += 1
        if len(outputs) != len(expected):
            return self._report(sample, f"the op gives {len(outputs)} values, not {len(expected)}")
        if outputs.paths and expected.paths and (how := other_keys(outputs, expected)):
            return self._report(sample, f"the op {how}")
        if bool(outputs.paths) != bool(expected.paths):  # a tuple's order is the only guide
            outputs, expected = outputs.as_returned(), expected.as_returned()
        for index, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
            if how := _difference(sample, output, wanted):
                self._report(sample, f"{outputs.name(index)} {how}")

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


def _as_array(tensor: torch.Tensor) -> Any:
    dense = as_dense(tensor)
    return (dense.float() if dense.dtype is torch.bfloat16 else dense).numpy(force=True)


def _difference(sample: Sample, output: Any, expected: Any) -> str | None:
    difference = sample.subject.comparer.difference
    if not isinstance(output, torch.Tensor):
        return difference(output, expected.item() if isinstance(expected, np.generic) else expected)
    if not isinstance(expected, torch.Tensor):
        if np.asarray(expected).dtype.kind not in "biufc":
            return difference(output, expected)
        expected = torch.from_numpy(np.array(expected))
    output, expected = as_dense(output.detach()).cpu(), expected.cpu()
    if _kind(output.dtype) != _kind(expected.dtype):
        return f"is {_kind(output.dtype)} ({output.dtype}), not {_kind(expected.dtype)}"
    # NumPy promotes by other rules, so only the kind must match, at the lesser precision.
    inexact = output.is_floating_point() or output.is_complex()
    dtype = torch.int64
    if inexact:
        dtype = max(output.dtype, expected.dtype, key=lambda d: torch.finfo(d).eps)
    how = difference(output.to(dtype), expected.to(dtype))
    return how or (_wrong_zero(output, expected) if output.is_floating_point() else None)


def _wrong_zero(output: torch.Tensor, expected: torch.Tensor) -> str | None:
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
