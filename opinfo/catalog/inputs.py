"""Samples and strategies that the catalog's ops share."""

from collections.abc import Callable, Iterator

import torch

from opinfo import SampleInput, Subgradient
from opinfo.samples import Make

FLOATS = (torch.float32, torch.float64, torch.float16, torch.bfloat16)

# Every activation in the catalog changes branch only at these values.
_EDGES = (-8, -6, -3, -1, -0.5, -0.25, 0, 0.25, 0.5, 1, 3, 6, 8)


def spread(make: Make, layout: str = "contiguous") -> torch.Tensor:
    """A 3x4 tensor with one random value between each two edges: any seed takes every branch."""
    edges = torch.tensor(_EDGES)
    values = edges[:-1] + edges.diff() * (0.1 + 0.8 * torch.rand(len(edges) - 1))
    return make.tensor(values.reshape(3, 4), layout=layout)


def elementwise(
    *options: dict[str, object], **required: object
) -> Callable[[Make], Iterator[SampleInput]]:
    """Samples of a one-tensor op: its defaults, each set of options, 0-dim and empty."""

    def samples(make: Make) -> Iterator[SampleInput]:
        yield SampleInput(spread(make), **required)
        for keywords in options or [{}]:
            yield SampleInput(spread(make, "strided"), **required | keywords)
        yield SampleInput(make(()), **required)
        yield SampleInput(make(0, 3), **required)

    return samples


def trains_rrelu(make: Make) -> bool:
    """Whether torch has a kernel for rrelu in training mode."""
    return (make.device.type, make.dtype) != ("cpu", torch.float16)


def searching(**bounds: tuple[float, float]) -> Callable[[Make], object]:
    """The strategy of a one-tensor op whose scalar arguments lie within `bounds`."""

    def strategy(make: Make) -> object:
        from opinfo.strategies import samples, scalars, tensors

        options = {name: scalars(*limits) for name, limits in bounds.items()}
        return samples(tensors(low=-8, high=8), **options)

    return strategy


def slopes(at: dict[float, float], **options: object) -> Callable[[Make], Iterator[Subgradient]]:
    """Pins a one-tensor op's slope at each point."""

    def subgradients(make: Make) -> Iterator[Subgradient]:
        yield Subgradient(SampleInput(make.tensor(list(at)), **options), list(at.values()))

    return subgradients
