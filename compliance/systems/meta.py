"""`meta`: forward and backward with every tensor on the meta device."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.explaining.strays import Strays
from compliance.numerics.agreement import SAME_SHAPES
from compliance.systems.converted import WITHOUT_VALUES, Converter, ConvertingSystem
from compliance.systems.fake import wrong_fake_kernels
from compliance.systems.harness import SystemRun


class _ToMeta(Converter):
    def to_system(self, tensor: Tensor) -> Tensor:
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="meta")

    def cotangent(self, plain: Tensor, output: Tensor) -> Tensor:
        return plain.to(output.device)


class Meta(ConvertingSystem):
    agreement = SAME_SHAPES
    traits = replace(WITHOUT_VALUES, kind="a meta tensor")
    when = "every tensor is on the meta device"

    def converter(self) -> Converter:
        return _ToMeta()

    def own_causes(self, call: Call, run: SystemRun, first: Cause | None) -> Iterator[Cause]:
        if first is None:
            return
        self.empty_caches()
        strays = Strays(run.actual, lambda tensor: tensor.is_meta, _ToMeta().to_system)
        yield from strays.causes(
            "wrong-device", "{} is given a meta tensor and one on another device", first
        )
        if first.is_vague:
            yield from wrong_fake_kernels(self, call, strides=False)


CHECK = Meta
