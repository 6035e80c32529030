"""What `grad` and `jvp` share: the op as a function of what requires grad, and reverse mode."""

from collections.abc import Sequence

from torch import Tensor

from compliance.calls.tensor_sets import picked
from compliance.engine.call import Call
from compliance.engine.failures import Skip
from compliance.engine.phases import Seeds
from compliance.numerics.agreement import Values
from compliance.systems.converted import forward_and_backward


def require_derivative(call: Call) -> None:
    if call.why_no_grad:
        raise Skip(f"the op has no derivative: {call.why_no_grad}")
    if not call.inputs:
        raise Skip("nothing to differentiate: no input requires grad")
    if not call.differentiable:
        raise Skip("nothing to differentiate: no output requires grad")


class OfInputs:
    """For a transform: the differentiable outputs, as a function of the tensors in `inputs`."""

    def __init__(self, call: Call, tensors: list[Tensor]) -> None:
        self._call, self._tensors = call, tensors
        self.primals = tuple(picked(tensors, call.inputs))

    def __call__(self, *primals: Tensor) -> tuple[Tensor, ...]:
        call = self._call
        varying = dict(zip(sorted(call.inputs), primals, strict=True))
        outputs = call([varying.get(index, it) for index, it in enumerate(self._tensors)])
        return tuple(
            outputs[index] for index in sorted(call.differentiable) if index < len(outputs)
        )


def named_outputs(call: Call, differentiable: Sequence[object]) -> Values:
    names = picked(list(call.named(call.outputs)), call.differentiable)
    return dict(zip(names, differentiable, strict=False))


def reverse(call: Call, seeds: Seeds, leaves: list[Tensor] | None = None) -> Values:
    """The differentiable outputs and the gradients, by plain autograd."""
    constants = call.named(call.outputs).keys() - named_outputs(call, list(call.seeds[0])).keys()
    values = forward_and_backward(call, seeds, leaves=leaves)
    return {name: value for name, value in values.items() if name not in constants}
