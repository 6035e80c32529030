"""The `torch_function` check: a subclass that only passes calls through gets the plain result."""

from __future__ import annotations

from typing import Any

import torch
from torch.overrides import get_default_nowrap_functions

from compliance import private
from compliance.checks import plain
from compliance.checks.base import Skip
from compliance.checks.forward import ForwardScenario
from compliance.checks.mixed import MixedCheck
from compliance.engine.sample import Sample, bits, mask_of
from subclasses.recorder import Recorder


class PassThrough(torch.Tensor):
    """Like a bare subclass, except that results which cannot take a class stay plain."""

    @classmethod
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        with private.without_subclass_overrides():
            result = func(*args, **kwargs or {})
            return result if func in get_default_nowrap_functions() else _passed_on(result)


def _passed_on(result: Any) -> Any:
    if isinstance(result, list | tuple) and any(isinstance(r, torch.Tensor) for r in result):
        return getattr(result, "_make", type(result))([_passed_on(item) for item in result])
    is_plain = type(result) is torch.Tensor and plain.is_dense(result)
    return result.as_subclass(PassThrough) if is_plain else result


class PassThroughScenario(ForwardScenario):
    def __init__(self, sample: Sample, requires_grad: int | None) -> None:
        super().__init__(sample, requires_grad)
        self.observations = {}  # the sample's shared ones are of the other subclass
        self.forced = 0
        self.sources = mask_of(i for i, t in enumerate(sample.copies()) if plain.is_dense(t))

    def mixed(
        self, tensors: list[torch.Tensor], mix: int, recorder: Recorder, first: int = 0
    ) -> list[torch.Tensor]:
        for index in bits(mix):
            tensors[index] = tensors[index].as_subclass(PassThrough).detach()
        return tensors


class TorchFunction(MixedCheck):
    def examine(self, sample: Sample) -> None:
        scenario = PassThroughScenario(sample, plain.working_mask(sample))
        if not scenario.sources:
            raise Skip("there is no dense tensor among the arguments")
        for mix in dict.fromkeys([scenario.sources, *(1 << i for i in bits(scenario.sources))]):
            self.tally.runs += 1
            observation = scenario.observe(mix)
            if observation.unseen:
                self.tally.note(observation.unseen)
            if observation.mismatch:
                self._report_mismatch(observation.mismatch, scenario, mix)


CHECK = TorchFunction
