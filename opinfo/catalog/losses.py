"""The two binary cross entropy losses."""

from collections.abc import Iterator
from functools import partial

import torch.nn.functional as F
from torch import Tensor

from opinfo import ErrorInput, ExpectedFailure, OpInfo, SampleInput
from opinfo.catalog import references
from opinfo.catalog.inputs import FLOATS
from opinfo.samples import Make

_FAULT = "binary_cross_entropy_double_backward multiplies by the cotangent in place"


# These two leave out `size_average` and `reduce`, the deprecated spellings of `reduction`.
def binary_cross_entropy(
    input: Tensor, target: Tensor, weight: Tensor | None = None, reduction: str = "mean"
) -> Tensor:
    return F.binary_cross_entropy(input, target, weight, reduction=reduction)


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    return F.binary_cross_entropy_with_logits(
        input, target, weight, reduction=reduction, pos_weight=pos_weight
    )


def _weight(make: Make, *shape: int) -> Tensor:
    # Never near 1, where a formula that forgets it would still look right.
    return make(shape, low=1.5, high=3, requires_grad=False)


def _samples(make: Make, low: float = 0.05, high: float = 0.95) -> Iterator[SampleInput]:
    def pair(*shape: int, noncontiguous: bool = False) -> tuple[Tensor, Tensor]:
        draw = partial(make, shape, noncontiguous=noncontiguous)
        return draw(low=low, high=high), draw(low=0.05, high=0.95)

    yield SampleInput(*pair(2, 3))
    yield SampleInput(*pair(2, 3), weight=_weight(make, 2, 3))
    yield SampleInput(*pair(2, 3, noncontiguous=True), weight=_weight(make, 3), reduction="none")
    yield SampleInput(*pair(), weight=_weight(make), reduction="sum")
    yield SampleInput(*pair(0, 3), reduction="sum")


def _logit_samples(make: Make) -> Iterator[SampleInput]:
    yield from _samples(make, low=-4, high=4)
    for options in (
        {"reduction": "none"},
        {"reduction": "sum", "weight": _weight(make, 2, 1)},
        {"reduction": "mean", "weight": _weight(make, 2, 3)},
    ):
        logits, target = make(2, 3, low=-4, high=4), make(2, 3, low=0, high=1)
        yield SampleInput(logits, target, pos_weight=_weight(make, 3), **options)


def _errors(make: Make) -> Iterator[ErrorInput]:
    probabilities = partial(make, low=0, high=1)
    sample = SampleInput(probabilities(2, 3), probabilities(3))
    yield ErrorInput(sample, ValueError, "(?i)target size")


OPS = [
    OpInfo(
        "binary_cross_entropy_with_logits",
        binary_cross_entropy_with_logits,
        _logit_samples,
        dtypes=FLOATS,
        ref=references.in_double(references.binary_cross_entropy_with_logits),
        error_inputs=_errors,
    ),
    OpInfo(
        "binary_cross_entropy",
        binary_cross_entropy,
        _samples,
        dtypes=FLOATS,
        ref=references.in_double(references.binary_cross_entropy),
        expected_failures=[ExpectedFailure("double_backward", "mixed-inplace", _FAULT)],
        error_inputs=_errors,
    ),
]
