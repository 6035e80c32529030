"""`fake`: forward and backward under FakeTensorMode, with no shape environment."""

from collections.abc import Iterable
from contextlib import AbstractContextManager
from dataclasses import replace

from torch import Tensor

from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.explaining import answers
from compliance.numerics.agreement import SAME_SHAPES
from compliance.systems import private
from compliance.systems.base import System
from compliance.systems.converted import (
    WITHOUT_VALUES,
    Converter,
    ConvertingSystem,
    forward_and_backward,
)
from compliance.systems.harness import SystemRun


class _ToFake(Converter):
    def __init__(self, custom_ops: set[str] | None = None) -> None:
        self._mode = private.fake_mode(custom_ops)

    def to_system(self, tensor: Tensor) -> Tensor:
        return self._mode.from_tensor(tensor)

    def running(self) -> AbstractContextManager[object]:
        return self._mode


class Fake(ConvertingSystem):
    agreement = SAME_SHAPES
    traits = replace(WITHOUT_VALUES, kind="a fake tensor")
    when = "every tensor is fake"
    needs_a_tensor = False

    def converter(self) -> Converter:
        self._custom_ops: set[str] = set()
        return _ToFake(self._custom_ops)

    def own_causes(self, call: Call, run: SystemRun, first: Cause | None) -> Iterable[Cause]:
        return wrong_fake_kernels(self, call, strides=True) if self._custom_ops else ()


def wrong_fake_kernels(system: System, call: Call, *, strides: bool) -> Iterable[Cause]:
    """Each custom op is judged at its own results, whatever is made of them later."""
    plain = system.traced(lambda: forward_and_backward(call, call.seeds[0]))
    if not any(step.custom_op for step in plain.steps):
        return ()
    fake = system.traced(lambda: forward_and_backward(call, call.seeds[0], _ToFake()))
    return answers.wrong_fake_kernel(plain, fake, strides=strides)


CHECK = Fake
