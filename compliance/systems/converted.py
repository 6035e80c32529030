"""The systems that run forward and backward once, with every tensor converted."""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from torch import Tensor

from compliance.calls.tensor_sets import TensorSet, picked
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.failures import Skip
from compliance.engine.outcomes import Values
from compliance.numerics.gradients import pull_back
from compliance.systems.base import System
from compliance.systems.trials import SystemRun


class Converter:
    """It leaves everything plain."""

    only: TensorSet | None = None  # the tensors to convert, if not all

    def to_system(self, tensor: Tensor) -> Tensor:
        return tensor

    def cotangent(self, plain: Tensor, output: Tensor) -> Tensor:
        return self.to_system(plain)

    def to_plain(self, value: Any) -> Any:
        return value

    def running(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def through(self, op: Any) -> Any:
        return op

    def pull_back(self, outputs: Any, inputs: Any, cotangents: Any) -> Any:
        return pull_back(outputs, inputs, cotangents)


class ConvertingSystem(System):
    when: str
    needs_a_tensor = True

    def converter(self) -> Converter:
        """A new one for each run."""
        raise NotImplementedError

    def runs(self, call: Call) -> Iterator[SystemRun]:
        if self.needs_a_tensor and not call.given:
            raise Skip("there is no tensor to convert among the arguments")
        run = functools.partial(forward_and_backward, call)
        plain = self.record(lambda: run(Converter(), backward=True))
        if plain.error is not None:
            self.tally.note(f"only forward ran: backward raises {wording.first_line(plain.error)}")
        run = functools.partial(run, backward=plain.error is None)
        under, expected = (lambda: run(self.converter())), (lambda: run(Converter()))
        yield SystemRun(self.when, under, expected, call.given, known=plain.value)


def forward_and_backward(call: Call, converter: Converter, *, backward: bool) -> Values:
    leaves = call.leaves(converter.to_system, converter.only)
    with converter.running():
        outputs = call(leaves, converter.through)
    values = call.named(outputs)
    if backward and call.differentiable and len(outputs) == len(call.outputs):
        inputs, (seeds,) = picked(leaves, call.inputs), call.cotangents()
        # An output that has lost its graph or its shape gives no gradient, which then differs.
        pairs = zip(picked(outputs, call.differentiable), seeds, strict=True)
        used = [(y, seed) for y, seed in pairs if _fits(y, seed)]
        cotangents = [converter.cotangent(seed, y) for y, seed in used]
        with converter.running():
            found = (
                converter.pull_back([y for y, _ in used], inputs, cotangents)
                if used
                else [None] * len(inputs)
            )
            # Zeros stand for a gradient that is None, and a subclass may not know `zeros_like`.
            both = zip(inputs, found, strict=True)
            like = [converter.to_plain(x) if gradient is None else x for x, gradient in both]
            values |= call.named_gradients(found, like)
    return {name: converter.to_plain(value) for name, value in values.items()}


def _fits(output: Any, seed: Tensor) -> bool:
    if not isinstance(output, Tensor) or not output.requires_grad:
        return False
    return output.is_nested or (output.shape, output.dtype) == (seed.shape, seed.dtype)
