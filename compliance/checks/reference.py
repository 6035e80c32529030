"""The `reference` check: the op against `ref`, signs of zero and NaNs included."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from compliance.calls.structure import leaves
from compliance.checks import plain
from compliance.checks.base import Check, PlainFailure, Skip
from compliance.engine.sample import Sample
from compliance.engine.subject import Subject
from compliance.numerics.maps import subscript


class Reference(Check):
    def samples(self) -> Sequence[Sample]:
        subject = self.subject
        if subject.op.ref is None:
            raise Skip("the op declares no `ref`")
        samples = list(subject.samples)
        # One run covers every declared dtype. Runs on the others would only repeat it.
        dtypes = subject.op.dtypes or (subject.make.dtype,)
        leading = torch.float32 if torch.float32 in dtypes else dtypes[0]
        if subject.make.dtype == leading and subject.options.sample is None:
            for dtype in (dtype for dtype in dtypes if dtype != leading):
                name = str(dtype).removeprefix("torch.")
                options = dataclasses.replace(subject.options, dtype=name)
                samples += Subject(subject.op, options, subject.target).samples
        return samples

    def examine(self, sample: Sample) -> None:
        log = plain.plain_pass(sample, None).log
        if log.error is not None:
            log = plain.plain_pass(sample, plain.working_mask(sample)).log
        outputs, expected = plain.outputs_in(sample, log.value), self._expected(sample)
        self.tally.runs += 1
        if len(outputs) != len(expected):
            self._report(sample, f"the op gives {len(outputs)} values, not {len(expected)}")
            return
        for index, (output, wanted) in enumerate(zip(outputs, expected, strict=True)):
            if how := _difference(sample, output, wanted):
                name = "the output" if len(outputs) == 1 else f"output {index}"
                self._report(sample, f"{name} {how}")

    def _expected(self, sample: Sample) -> list[Any]:
        _, args, kwargs = sample.bind([_as_array(tensor) for tensor in sample.copies()])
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
        rerun = sample.subject.rerun(self.tally.check, sample.number)
        message = f"against the reference, {difference}"
        self.report(sample, "reference-mismatch", message, rerun=rerun)


def _as_array(tensor: torch.Tensor) -> Any:
    dense = tensor.to_dense()
    return (dense.float() if dense.dtype is torch.bfloat16 else dense).numpy(force=True)


def _difference(sample: Sample, output: Any, expected: Any) -> str | None:
    difference = sample.subject.comparer.difference
    if not isinstance(output, torch.Tensor):
        return difference(output, expected.item() if isinstance(expected, np.generic) else expected)
    if not isinstance(expected, torch.Tensor):
        if np.asarray(expected).dtype.kind not in "biufc":
            return difference(output, expected)
        expected = torch.from_numpy(np.array(expected))
    output, expected = output.detach().to_dense().cpu(), expected.cpu()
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
