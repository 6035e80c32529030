"""The activations that take one tensor."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F

from opinfo import ErrorInput, OpInfo, SampleInput
from opinfo.catalog import references
from opinfo.catalog.inputs import FLOATS, elementwise, searching, slopes, trains_rrelu
from opinfo.samples import Make

aten = torch.ops.aten


def _activation(name: str, *options: dict[str, object], **fields: Any) -> OpInfo:
    fields.setdefault("sample_inputs", elementwise(*options))
    fields.setdefault("strategy", searching())
    ref = references.in_double(getattr(references, name))
    return OpInfo(name, getattr(F, name), dtypes=FLOATS, ref=ref, **fields)


def _refuses_backward_in_place(make: Make, **negative: float) -> Iterator[ErrorInput]:
    """With a negative factor, the result no longer tells which branch the input took."""
    sample = SampleInput(make.tensor([-2, 0, 2]), **negative)
    yield ErrorInput(sample, match="call out-of-place version", phase="backward", variant="inplace")


def _celu_errors(make: Make) -> Iterator[ErrorInput]:
    yield from _refuses_backward_in_place(make, alpha=-2.0)
    yield ErrorInput(SampleInput(make(3), alpha=0.0), match="alpha cannot be 0")


def _relu_errors(make: Make) -> Iterator[ErrorInput]:
    yield ErrorInput(SampleInput(make(3, dtype=torch.bool)), match="Boolean inputs not supported")


def _hardtanh_errors(make: Make) -> Iterator[ErrorInput]:
    yield ErrorInput(SampleInput(make(3, dtype=torch.bool)), match="Bool inputs not supported")
    unsigned = SampleInput(make(3, dtype=torch.uint8), min_val=-1, max_val=1)
    yield ErrorInput(unsigned, match="unsigned type with negative limits", torch="<2.14")


def _rrelu_samples(make: Make) -> Iterator[SampleInput]:
    options: list[dict[str, object]] = [{"lower": 0.25, "upper": 0.75}]
    if trains_rrelu(make):
        options += [{"training": True}, {"lower": 0.25, "upper": 0.25, "training": True}]
    return elementwise(*options)(make)


def _rrelu_errors(make: Make) -> Iterator[ErrorInput]:
    yield ErrorInput(SampleInput(make(3), lower=0.5, upper=0.25), match="Lower bound should be")


def _softshrink_errors(make: Make) -> Iterator[ErrorInput]:
    yield ErrorInput(SampleInput(make(3), lambd=-0.5), match="lambda must be")


OPS = [
    _activation(
        "threshold",
        sample_inputs=elementwise({"threshold": -1.0, "value": 2.0}, threshold=0.5, value=-3.0),
        inplace_variant=torch.threshold_,
        out_variant=aten.threshold.out,
        subgradients=slopes({0: 0, 0.5: 0, 1: 1}, threshold=0.5, value=-3.0),
        strategy=searching(threshold=(-4, 4), value=(-4, 4)),
    ),
    _activation(
        "relu",
        inplace_variant=F.relu_,
        method_variant=torch.Tensor.relu,
        error_inputs=_relu_errors,
        subgradients=slopes({-2: 0, 0: 0, 2: 1}),
    ),
    _activation(
        "relu6",
        inplace_variant=partial(F.relu6, inplace=True),
        subgradients=slopes({0: 0, 3: 1, 6: 0}),
    ),
    _activation(
        "hardtanh",
        {"min_val": -0.5, "max_val": 3.0},
        inplace_variant=F.hardtanh_,
        out_variant=aten.hardtanh.out,
        error_inputs=_hardtanh_errors,
        subgradients=slopes({-1: 0, 0: 1, 1: 0}),
        strategy=searching(min_val=(-4, -0.25), max_val=(0.25, 4)),
    ),
    _activation(
        "leaky_relu",
        {"negative_slope": 0.0},
        {"negative_slope": -0.5},
        inplace_variant=F.leaky_relu_,
        out_variant=aten.leaky_relu.out,
        error_inputs=partial(_refuses_backward_in_place, negative_slope=-0.5),
        subgradients=slopes({-2: 0, 0: 0, 2: 1}, negative_slope=0.0),
        strategy=searching(negative_slope=(-4, 4)),
    ),
    _activation(
        "rrelu",
        sample_inputs=_rrelu_samples,
        inplace_variant=F.rrelu_,
        error_inputs=_rrelu_errors,
        strategy=searching(lower=(0, 0.5), upper=(0.5, 1)),
    ),
    _activation(
        "elu",
        {"alpha": 2.0},
        {"alpha": -0.5},
        inplace_variant=F.elu_,
        out_variant=aten.elu.out,
        error_inputs=partial(_refuses_backward_in_place, alpha=-0.5),
        strategy=searching(alpha=(-4, 4)),
    ),
    _activation("selu", inplace_variant=F.selu_),
    _activation(
        "celu",
        {"alpha": 2.0},
        {"alpha": -2.0},
        inplace_variant=F.celu_,
        error_inputs=_celu_errors,
        strategy=searching(alpha=(0.25, 4)),
    ),
    # gelu's out= form mishandles a strided `out`, but only on CPUs and dtypes that use oneDNN, so
    # it can be neither declared nor listed as an expected failure.
    _activation("gelu", {"approximate": "tanh"}),
    _activation("silu", inplace_variant=partial(F.silu, inplace=True), out_variant=aten.silu.out),
    _activation("mish", inplace_variant=partial(F.mish, inplace=True), out_variant=aten.mish.out),
    _activation(
        "softplus",
        {"beta": 2.0, "threshold": 1.0},
        out_variant=F.softplus,
        strategy=searching(beta=(0.25, 4), threshold=(0, 20)),
    ),
    _activation("logsigmoid", out_variant=F.logsigmoid),
    _activation(
        "hardsigmoid",
        inplace_variant=partial(F.hardsigmoid, inplace=True),
        out_variant=aten.hardsigmoid.out,
        subgradients=slopes({-3: 0, 0: 1 / 6, 3: 0}),
    ),
    _activation("hardswish", inplace_variant=partial(F.hardswish, inplace=True)),
    _activation(
        "hardshrink",
        {"lambd": 3.0},
        out_variant=F.hardshrink,
        method_variant=torch.Tensor.hardshrink,
        subgradients=slopes({-0.5: 0, 0.5: 0, 1: 1}),
        strategy=searching(lambd=(0.25, 4)),
    ),
    _activation(
        "softshrink",
        {"lambd": 3.0},
        out_variant=F.softshrink,
        error_inputs=_softshrink_errors,
        subgradients=slopes({-0.5: 0, 0.5: 0, 1: 1}),
        strategy=searching(lambd=(0.25, 4)),
    ),
]
