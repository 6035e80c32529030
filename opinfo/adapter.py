"""Reads torch's own `OpInfo` objects as descriptors."""

from __future__ import annotations

import collections
import contextlib
import random
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np
import torch

from opinfo import private
from opinfo.descriptor import Derivative, Function, OpInfo
from opinfo.expected import ExpectedFailure
from opinfo.samples import Make, SampleInput

if TYPE_CHECKING:
    from opinfo.private import TorchsOpInfo, TorchsSample

# The flag that each derivative needs, after `supports_autograd`.
_NEEDED_FLAGS = {"forward": "supports_forward_ad", "second": "supports_gradgrad"}
# Tolerances for other tests, such as the compiler's, allow for errors that we never meet.
_COMPARABLE_TESTS = (None, "TestCompositeCompliance")


def as_opinfo(value: object) -> OpInfo | None:
    """Our descriptor as it is, torch's adapted, and None for anything else."""
    if isinstance(value, OpInfo):
        return value
    return TorchOpInfo(value) if private.is_torch_opinfo(value) else None


def name_of(theirs: TorchsOpInfo) -> str:
    return ".".join(filter(None, [theirs.name, theirs.variant_test_name]))


class _TorchSample(SampleInput):
    def __init__(self, sample: TorchsSample) -> None:
        super().__init__(sample.input, *sample.args, **sample.kwargs)
        self.process_output = sample.output_process_fn_grad


class TorchOpInfo(OpInfo):
    """It keeps torch's samples, dtypes, autograd flags and tolerances, but none of its skips."""

    def __init__(
        self, theirs: TorchsOpInfo, expected_failures: Iterable[ExpectedFailure] = ()
    ) -> None:
        name = name_of(theirs)
        op = private.without_own_seeding(theirs.op)
        super().__init__(name, op, self._samples, expected_failures=expected_failures)
        self.theirs = theirs
        self.defined_in = None

    def skip_reason(self, make: Make, derivative: Derivative | None = None) -> str | None:
        device = make.device.type
        only = set(filter(None, map(private.only_device, self.theirs.decorators)))
        if only - {device}:
            return f"it runs only on {only.pop()}"
        if not self.theirs.supported_dtypes(device):
            return f"torch lists no dtype for it on {device}"
        if make.dtype not in self.theirs.supported_dtypes(device):
            return f"torch does not list {make.dtype} for it on {device}"
        if derivative is None:
            return None
        for needed in ("supports_autograd", _NEEDED_FLAGS.get(derivative, "supports_autograd")):
            if not getattr(self.theirs, needed):
                return f"torch's descriptor has {needed}=False"
        if not self._is_differentiable(make):
            return f"torch lists no derivative for {make.dtype} on {device}"
        return None

    def differentiable_form(self, sample: SampleInput) -> Function:
        wrapper = self.theirs.gradcheck_wrapper
        process = getattr(sample, "process_output", None)
        if private.is_default(wrapper) and private.is_default(process):
            return self.op

        def form(*args: object, **kwargs: object) -> object:
            output = wrapper(self.op, *args, **kwargs)
            return output if process is None else process(output)

        return form

    def tolerance(self, make: Make) -> tuple[float, float] | None:
        found = [
            private.tolerance_overrides(decorator).get(make.dtype)
            for entry in self.theirs.decorators
            if self._applies(entry, make)
            for decorator in getattr(entry, "decorators", [entry])
        ]
        pairs = [pair for pair in found if pair is not None]
        return (max(p[0] for p in pairs), max(p[1] for p in pairs)) if pairs else None

    def _samples(self, make: Make) -> Iterator[SampleInput]:
        if not (self.theirs.supports_autograd and self._is_differentiable(make)):
            yield from self._generated(make, requires_grad=False)
            return
        known: collections.Counter[str] = collections.Counter()
        with _same_random_state():
            for sample in self._generated(make, requires_grad=True):
                known[repr(sample)] += 1
                yield sample
        # Some generators hold back the samples whose gradients torch does not test.
        for sample in self._generated(make, requires_grad=False):
            known[shown := repr(sample)] -= 1
            if known[shown] < 0:
                yield sample

    def _generated(self, make: Make, requires_grad: bool) -> Iterator[SampleInput]:
        samples = private.samples_of(self.theirs, str(make.device), make.dtype, requires_grad)
        return map(_TorchSample, samples)

    def _is_differentiable(self, make: Make) -> bool:
        return make.dtype in self.theirs.supported_backward_dtypes(make.device.type)

    @staticmethod
    def _applies(entry: object, make: Make) -> bool:
        return (
            getattr(entry, "active_if", True) is not False
            and getattr(entry, "cls_name", None) in _COMPARABLE_TESTS
            and getattr(entry, "device_type", None) in (None, make.device.type)
            and make.dtype in (getattr(entry, "dtypes", None) or [make.dtype])
        )


@contextlib.contextmanager
def _same_random_state() -> Iterator[None]:
    """What follows the block draws the numbers that the block drew, and so the same shapes."""
    generators = [torch.default_generator, *torch.cuda.default_generators]
    states = [generator.get_state() for generator in generators]
    python, numpy = random.getstate(), np.random.get_state()
    yield
    for generator, state in zip(generators, states, strict=True):
        generator.set_state(state)
    random.setstate(python)
    np.random.set_state(numpy)
