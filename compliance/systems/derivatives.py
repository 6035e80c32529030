"""What `grad` and `jvp` share: the op as a function of what requires grad, and reverse mode."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from compliance.calls.tensor_sets import picked
from compliance.engine.call import Call
from compliance.engine.failures import Skip
from compliance.engine.outcomes import Values
from compliance.numerics.gradients import pull_back


def require_derivative(call: Call) -> None:
    if call.why_no_grad:
        raise Skip(f"the op has no derivative: {call.why_no_grad}")
    if not call.inputs:
        raise Skip("nothing to differentiate: no input requires grad")
    if not call.differentiable:
        raise Skip("nothing to differentiate: no output requires grad")


class OfInputs:
    """For a transform: the differentiable outputs, as a function of the tensors in `inputs`."""

    def __init__(self, call: Call, tensors: list[Any]) -> None:
        self._call, self._tensors = call, tensors
        self.primals = tuple(picked(tensors, call.inputs))

    def __call__(self, *primals: Tensor) -> tuple[Tensor, ...]:
        call = self._call
        varying = dict(zip(sorted(call.inputs), primals, strict=True))
        outputs = call([varying.get(index, it) for index, it in enumerate(self._tensors)])
        return tuple(
            outputs[index] for index in sorted(call.differentiable) if index < len(outputs)
        )


def named_outputs(call: Call, differentiable: Sequence[Any]) -> Values:
    names = picked(list(call.named(call.outputs)), call.differentiable)
    return dict(zip(names, differentiable, strict=False))


def reverse(call: Call, tensors: list[Any], cotangents: Sequence[Tensor]) -> Values:
    """The differentiable outputs and the gradients, by plain autograd."""
    outputs, inputs = picked(call(tensors), call.differentiable), picked(tensors, call.inputs)
    found = pull_back(outputs, inputs, [cotangent.clone() for cotangent in cotangents])
    return named_outputs(call, outputs) | call.named_gradients(found, inputs)
