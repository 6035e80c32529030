"""copysign, whose value and gradient both depend on the sign of zero."""

import itertools
import math
from collections.abc import Iterator

import torch

from opinfo import ErrorInput, OpInfo, SampleInput, Subgradient
from opinfo.catalog import references
from opinfo.catalog.inputs import FLOATS
from opinfo.samples import Make

_INTEGERS = (torch.bool, torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_SIGNS = (-1.0, -0.0, 0.0, 1.0)


def _samples(make: Make) -> Iterator[SampleInput]:
    yield SampleInput(make(2, 3, noncontiguous=True), make(3))
    yield SampleInput(make(3, 1), make(2))
    yield SampleInput(make(()), make(()))
    yield SampleInput(make(0, 3), make(1))
    yield SampleInput(make(4), -0.0)
    yield SampleInput(make(4), make(4, dtype=torch.int32))
    yield SampleInput(make(4, dtype=torch.bool), make(4, dtype=torch.float16, requires_grad=False))
    if make.dtype.is_floating_point:
        special = (*_SIGNS, -math.inf, math.inf, math.nan)
        a, b = zip(*itertools.product(special, special), strict=True)
        yield SampleInput(make.tensor(a, requires_grad=False), make.tensor(b, requires_grad=False))


def _errors(make: Make) -> Iterator[ErrorInput]:
    real, imaginary = make(3), make(3, dtype=torch.complex64)
    for sample in (SampleInput(imaginary, real), SampleInput(real, imaginary)):
        yield ErrorInput(sample, match="not implemented for 'Complex")


def _subgradients(make: Make) -> Iterator[Subgradient]:
    pairs = list(itertools.product(_SIGNS, _SIGNS))
    slopes = [0 if a == 0 else math.copysign(1, a) * math.copysign(1, b) for a, b in pairs]
    yield Subgradient(SampleInput(*map(make.tensor, zip(*pairs, strict=True))), slopes, 0)


def _strategy(make: Make) -> object:
    from opinfo.strategies import broadcastable_shapes, samples, tensors

    return broadcastable_shapes(2).flatmap(lambda shapes: samples(*map(tensors, shapes)))


OPS = [
    OpInfo(
        "copysign",
        torch.copysign,
        _samples,
        dtypes=(*FLOATS, *_INTEGERS),
        inplace_variant=torch.Tensor.copysign_,
        out_variant=torch.copysign,
        method_variant=torch.Tensor.copysign,
        ref=references.copysign,
        error_inputs=_errors,
        subgradients=_subgradients,
        strategy=_strategy,
    )
]
