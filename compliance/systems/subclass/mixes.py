"""Runs forward and backward with some of the tensors as the user's subclass."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.tensor_sets import TensorSet
from compliance.engine.call import Call
from compliance.engine.conversions import Conversion
from compliance.engine.phases import Seeds
from compliance.engine.private import mode_suspended
from compliance.engine.round_trip import NoRoundTrip, takes
from compliance.numerics.agreement import Values
from compliance.numerics.gradients import is_reentrant
from compliance.systems.converted import Converter, forward_and_backward
from compliance.systems.subclass.private import FUNCTION, handlers_of
from compliance.systems.subclass.tested import Tested
from subclasses import wrapper


@dataclass
class Mix:
    """With `cotangents`, an output that is the subclass gets one that is too."""

    call: Call
    tested: Tested
    tensors: TensorSet
    seeds: Seeds
    cotangents: bool = False
    # For each cotangent, whether the subclass's run wrapped it. The other runs do likewise.
    wrapped_cotangents: list[bool] = field(default_factory=list)

    def with_subclass(self) -> Values:
        self.wrapped_cotangents.clear()
        return self._run(_ToSubclass(self, self.tested.subclass.wrap))

    def with_round_trips(self) -> Values:
        return self._run(_Likewise(self, self._after_round_trip))

    def with_wrapper(self, conversion: Conversion) -> Values:
        return self._run(_Likewise(self, lambda it: wrapper.wrap(it, 1, conversion.recorder)))

    def _run(self, converter: Converter) -> Values:
        self.call.sample.subject.reseed(only_torch=True)  # `wrap` may round at random
        return forward_and_backward(self.call, self.seeds, converter)

    def _after_round_trip(self, tensor: Tensor) -> Tensor:
        with mode_suspended():  # what it loses is no rounding of the op's
            back = self.tested.round_trip(tensor)[1]
        return back if layouts.overlaps_itself(tensor) else tensor.copy_(back)


class _Likewise(Converter):
    def __init__(self, mix: Mix, convert: Callable[[Tensor], Tensor]) -> None:
        self._mix, self._convert, self.only = mix, convert, mix.tensors
        self._decisions = iter(mix.wrapped_cotangents)

    def to_system(self, tensor: Tensor) -> Tensor:
        return self._convert(tensor)

    def cotangent(self, plain: Tensor, output: Tensor) -> Tensor:
        return self._convert(plain) if next(self._decisions, False) else plain

    def to_plain(self, tensor: Tensor) -> Tensor:
        return self._mix.tested.unwrap(wrapper.unwrap(tensor))

    def running(self) -> contextlib.AbstractContextManager[object]:
        return torch.set_grad_enabled(not self._mix.tested.subclass.inference_only)


class _ToSubclass(_Likewise):
    def cotangent(self, plain: Tensor, output: Tensor) -> Tensor:
        mix, cotangent = self._mix, plain
        is_wanted = mix.cotangents and mix.tested.is_wrapped(output) and layouts.is_ordinary(plain)
        if is_wanted and takes(mix.tested.subclass, plain):
            with contextlib.suppress(NoRoundTrip):
                cotangent = mix.tested.round_trip(plain)[0]
        mix.wrapped_cotangents.append(cotangent is not plain)
        return cotangent

    def pull_back(
        self, outputs: Sequence[Tensor], inputs: Sequence[Tensor], cotangents: Sequence[Tensor]
    ) -> Sequence[Tensor | None]:
        """A `__torch_function__` subclass may keep its graph inside, so it must see this call."""
        has_function = any(FUNCTION in handlers_of(it) for it in self._mix.tested.classes)
        if has_function and not is_reentrant(outputs):
            return torch.autograd.grad(outputs, inputs, cotangents, allow_unused=True)
        return super().pull_back(outputs, inputs, cotangents)

    def to_plain(self, tensor: Tensor) -> Tensor:
        plain = self._mix.tested.unwrap(tensor)
        if plain is not tensor and not plain.is_nested and plain.shape != tensor.shape:
            shapes = list(tensor.shape), list(plain.shape)
            raise ValueError("a result has shape {}, but wraps one of shape {}".format(*shapes))
        return plain
