"""The systems that run forward and backward once, with every tensor converted."""

import abc
import contextlib
from collections.abc import Callable, Iterator, Sequence

from torch import Tensor

from compliance.calls.results import Leaves
from compliance.calls.tensor_sets import TensorSet, picked
from compliance.engine.call import Call
from compliance.engine.failures import Skip
from compliance.engine.phases import Seeds
from compliance.explaining.advice import FOR_TRACING
from compliance.explaining.traits import Traits, all_converted, breaks_without_values
from compliance.numerics.agreement import Values
from compliance.numerics.gradients import pull_back
from compliance.systems.base import System
from compliance.systems.harness import SystemRun


class Converter:
    """It leaves everything plain."""

    only: TensorSet | None = None  # the tensors to convert, if not all

    def to_system(self, tensor: Tensor) -> Tensor:
        return tensor

    def cotangent(self, plain: Tensor, output: Tensor) -> Tensor:
        return self.to_system(plain)

    def to_plain(self, tensor: Tensor) -> Tensor:
        return tensor

    def running(self) -> contextlib.AbstractContextManager[object]:
        return contextlib.nullcontext()

    def through(self, op: Callable[..., object]) -> Callable[..., object]:
        return op

    def pull_back(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> Sequence[Tensor | None]:
        return pull_back(outputs, inputs, cotangents)


PLAIN = Converter()
# For tensors that have a storage, but no values in it.
WITHOUT_VALUES = Traits(
    kind="a tensor without values",
    is_compiled=False,
    needs=(),
    wrapper_runs=all_converted,
    breaks=breaks_without_values,
    advice=FOR_TRACING,
)


class ConvertingSystem(System):
    when: str
    needs_a_tensor = True

    @abc.abstractmethod
    def converter(self) -> Converter:
        """A new one for each run."""

    def runs(self, call: Call) -> Iterator[SystemRun]:
        if self.needs_a_tensor and not call.given:
            raise Skip("there is no tensor to convert among the arguments")
        seeds, known = self.usable_seeds(call, lambda seeds: forward_and_backward(call, seeds))
        yield SystemRun(
            self.when,
            lambda: forward_and_backward(call, seeds, self.converter()),
            lambda: forward_and_backward(call, seeds),
            call.given,
            known,
        )


def forward_and_backward(
    call: Call, seeds: Seeds, converter: Converter = PLAIN, leaves: list[Tensor] | None = None
) -> Values:
    """The outputs, and the gradients unless there are no `seeds`."""
    leaves = leaves or call.leaves(converter.to_system, converter.only)
    with converter.running():
        outputs = call(leaves, converter.through)
    return answers_of(call, leaves, outputs, seeds, converter)


def answers_of(
    call: Call, leaves: list[Tensor], outputs: Leaves, seeds: Seeds, converter: Converter
) -> Values:
    """Of a call that has run forward."""
    values = call.named(outputs) | gradients(call, leaves, outputs, seeds, converter)
    return {
        name: converter.to_plain(value) if isinstance(value, Tensor) else value
        for name, value in values.items()
    }


def gradients(
    call: Call,
    leaves: list[Tensor],
    outputs: Sequence[object],
    seeds: Seeds,
    converter: Converter = PLAIN,
) -> Values:
    if not seeds or len(outputs) != len(call.outputs):
        return {}
    used, cotangents = [], []
    for index, seed in seeds.items():
        # An output that has lost its graph or its shape gives no gradient, which then differs.
        if isinstance(output := outputs[index], Tensor) and _fits(output, seed):
            used.append(output)
            cotangents.append(converter.cotangent(seed.to(output.dtype, copy=True), output))
    inputs = picked(leaves, call.inputs)
    with converter.running():
        found = converter.pull_back(used, inputs, cotangents) if used else [None] * len(inputs)
        # Zeros stand for a gradient that is None, and a subclass may not know `zeros_like`.
        both = zip(inputs, found, strict=True)
        like = [converter.to_plain(x) if gradient is None else x for x, gradient in both]
        return call.named_gradients(found, like)


def _fits(output: Tensor, seed: Tensor) -> bool:
    is_alike = output.is_nested or output.shape == seed.shape
    return output.requires_grad and is_alike
