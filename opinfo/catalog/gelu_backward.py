"""A composite with a real fault, which the checker must go on finding."""

from collections.abc import Iterator

import torch

from opinfo import ExpectedFailure, OpInfo, SampleInput
from opinfo.catalog import references
from opinfo.catalog.inputs import FLOATS, spread
from opinfo.samples import Make

_FAULT = "it ends in .mul_(grad), on a temporary that is made from `self` alone"


def _samples(make: Make) -> Iterator[SampleInput]:
    yield SampleInput(make(3, 4), spread(make))
    yield SampleInput(make(4, noncontiguous=True), spread(make, "strided"))
    yield SampleInput(make(()), make(()))
    yield SampleInput(make(0, 3), make(0, 3))


OPS = [
    OpInfo(
        "aten.infinitely_differentiable_gelu_backward",
        torch.ops.aten.infinitely_differentiable_gelu_backward.default,
        _samples,
        dtypes=FLOATS,
        ref=references.in_double(references.gelu_backward),
        expected_failures=[ExpectedFailure("forward", "mixed-inplace", _FAULT)],
    )
]
