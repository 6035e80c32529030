"""The activations that take a second tensor."""

from collections.abc import Iterator

import torch

from opinfo import ErrorInput, OpInfo, SampleInput
from opinfo.catalog import references
from opinfo.catalog.inputs import FLOATS, spread, trains_rrelu
from opinfo.samples import Make


def _prelu_samples(make: Make) -> Iterator[SampleInput]:
    yield SampleInput(spread(make), make(1))
    yield SampleInput(spread(make, "strided"), make(4, noncontiguous=True))
    yield SampleInput(make(2, 3, 2), make(3))
    yield SampleInput(make(()), make(()))
    yield SampleInput(make(0, 3), make(3))


def _prelu_errors(make: Make) -> Iterator[ErrorInput]:
    other = torch.float64 if make.dtype == torch.float32 else torch.float32
    yield ErrorInput(SampleInput(make(3), make(1, dtype=other)), match="Type promoting")
    yield ErrorInput(SampleInput(make(2, 3), make(2)), match="Mismatch of parameter numbers")
    yield ErrorInput(SampleInput(make(2, 3), make(1, 3)), match="scalar or 1D tensor")


def _noise(make: Make, *shape: int) -> torch.Tensor:
    return make(shape, requires_grad=False)


def _noise_samples(make: Make) -> Iterator[SampleInput]:
    yield SampleInput(spread(make), _noise(make, 3, 4), lower=0.25, upper=0.75)
    if not trains_rrelu(make):
        return
    yield SampleInput(spread(make, "strided"), _noise(make, 3, 4), training=True)
    generator = torch.Generator(make.device).manual_seed(torch.initial_seed() + 1)
    yield SampleInput(spread(make), _noise(make, 3, 4), training=True, generator=generator)
    yield SampleInput(make(()), _noise(make), lower=0.25, upper=0.25, training=True)
    yield SampleInput(make(0, 3), _noise(make, 0, 3), training=True)


def _noise_errors(make: Make) -> Iterator[ErrorInput]:
    # Only the CPU kernel is known to check the shape.
    sample = SampleInput(make(3, device="cpu"), make(2, 3, device="cpu", requires_grad=False))
    yield ErrorInput(sample, match="noise tensor shape must match")


OPS = [
    OpInfo(
        "prelu",
        torch.nn.functional.prelu,
        _prelu_samples,
        dtypes=FLOATS,
        method_variant=torch.Tensor.prelu,
        ref=references.in_double(references.prelu),
        error_inputs=_prelu_errors,
    ),
    OpInfo(
        "aten.rrelu_with_noise",
        torch.ops.aten.rrelu_with_noise.default,
        _noise_samples,
        dtypes=FLOATS,
        mutates="noise",
        ref=references.in_double(references.rrelu_with_noise),
        error_inputs=_noise_errors,
    ),
]
