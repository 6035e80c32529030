"""The `torch_function` check: a subclass that only passes calls through gets the plain result."""

from __future__ import annotations

import torch

from compliance.checks import plain
from compliance.checks.base import Skip
from compliance.checks.forward import ForwardBranch
from compliance.checks.mixed import MixedCheck
from compliance.engine.sample import Sample, bits, mask_of
from subclasses.recorder import Recorder


class PassThrough(torch.Tensor):
    """It inherits the `__torch_function__` that calls the function and keeps the class."""


class PassThroughBranch(ForwardBranch):
    def __init__(self, sample: Sample, requires_grad: int | None) -> None:
        super().__init__(sample, requires_grad)
        self.observations = {}  # the sample's shared ones are of the other subclass
        self.forced = 0
        dense = (t.layout is torch.strided and not t.is_nested for t in sample.tensors)
        self.sources = mask_of(index for index, is_dense in enumerate(dense) if is_dense)

    def mixed(
        self, tensors: list[torch.Tensor], mix: int, recorder: Recorder, first: int = 0
    ) -> list[torch.Tensor]:
        for index in bits(mix):
            tensors[index] = tensors[index].as_subclass(PassThrough).detach()
        return tensors


class TorchFunction(MixedCheck):
    def examine(self, sample: Sample) -> None:
        branch = PassThroughBranch(sample, plain.working_mask(sample))
        if not branch.sources:
            raise Skip("there is no dense tensor among the arguments")
        for mix in dict.fromkeys([branch.sources, *(1 << i for i in bits(branch.sources))]):
            self.tally.runs += 1
            observation = branch.observe(mix)
            if observation.unseen:
                self.tally.note(observation.unseen)
            if observation.mismatch:
                self._report_mismatch(observation.mismatch, branch, mix)


CHECK = TorchFunction
