"""Writes a sample as Python, to paste into a sample generator."""

import math

import torch

from opinfo.samples import LAYOUTS, Make, SampleInput


def as_source(value: object, make: Make) -> str:
    """An expression for `value`, in which `make`, `torch` and `SampleInput` may occur."""
    if isinstance(value, SampleInput):
        keywords = [f"{name}={as_source(item, make)}" for name, item in value.kwargs.items()]
        return f"SampleInput({', '.join([*(as_source(a, make) for a in value.args), *keywords])})"
    if isinstance(value, torch.Tensor):
        return _tensor(value, make)
    if isinstance(value, list | tuple):
        items = ", ".join(as_source(item, make) for item in value)
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        return "{" + ", ".join(f"{k!r}: {as_source(v, make)}" for k, v in value.items()) + "}"
    if isinstance(value, complex):  # its repr loses the sign of a zero
        return f"complex({as_source(value.real, make)}, {as_source(value.imag, make)})"
    if isinstance(value, float):
        return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
    if isinstance(value, torch.device):
        return f'torch.device("{value}")'
    return repr(value)


def _tensor(tensor: torch.Tensor, make: Make) -> str:
    options = [] if tensor.dtype == make.dtype else [f"dtype={tensor.dtype}"]
    if tensor.requires_grad != (tensor.is_floating_point() or tensor.is_complex()):
        options.append(f"requires_grad={tensor.requires_grad}")
    if not tensor.numel():  # a nested list cannot hold every empty shape
        return f"make({', '.join([str(tuple(tensor.shape)), *options])})"
    if not tensor.is_contiguous():
        laid = (make.tensor(tensor.detach(), layout=name, dtype=tensor.dtype) for name in LAYOUTS)
        strides = dict(zip(map(torch.Tensor.stride, laid), LAYOUTS, strict=True))
        options.append(f'layout="{strides.get(tensor.stride(), "strided")}"')
    return f"make.tensor({', '.join([as_source(tensor.tolist(), make), *options])})"
