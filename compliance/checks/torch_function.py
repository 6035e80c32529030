"""The `torch_function` check: a subclass that only passes calls through gets the plain result."""

from typing import Any

import torch
from torch.overrides import get_default_nowrap_functions

from compliance import private
from compliance.calls.layouts import is_dense
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, those
from compliance.checks.forward import ForwardScenario
from compliance.checks.mixed import MixedCheck
from compliance.engine import plain
from compliance.engine.conversions import Conversion
from compliance.engine.failures import Skip
from compliance.engine.sample import Sample


class PassThrough(torch.Tensor):
    """Like a bare subclass, except that results which cannot take a class stay plain."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with private.without_subclass_overrides():
            result = func(*args, **kwargs or {})
            return result if func in get_default_nowrap_functions() else _passed_on(result)


def _passed_on(result: object) -> object:
    if isinstance(result, list | tuple) and any(isinstance(r, torch.Tensor) for r in result):
        return getattr(result, "_make", type(result))([_passed_on(item) for item in result])
    if type(result) is torch.Tensor and is_dense(result):
        return result.as_subclass(PassThrough)
    return result


class _ToPassThrough(Conversion):
    def convert(self, tensor: torch.Tensor, source: int) -> torch.Tensor:
        return tensor.as_subclass(PassThrough).detach() if is_dense(tensor) else tensor


class PassThroughScenario(ForwardScenario):
    def __init__(self, sample: Sample, requires_grad: TensorSet | None) -> None:
        super().__init__(sample, requires_grad)
        self.forced = NO_TENSORS
        self.sources &= those(sample.copies(), is_dense)

    def conversion(self, mix: TensorSet, scratch: bool, made: object = None) -> Conversion:
        return _ToPassThrough(mix)


class TorchFunction(MixedCheck):
    def examine(self, sample: Sample) -> None:
        self.note_what_is_not_mixed(sample)
        scenario = PassThroughScenario(sample, plain.usable_grad(sample))
        if not scenario.sources:
            raise Skip("there is no dense tensor among the arguments")
        alone = (frozenset([index]) for index in sorted(scenario.sources))
        for mix in dict.fromkeys([scenario.sources, *alone]):
            self.tally.runs += 1
            observation = scenario.observe(mix)
            self.tally.note(*observation.unseen)
            if observation.mismatch:
                self._report_mismatch(observation.mismatch, scenario, mix)


CHECK = TorchFunction
