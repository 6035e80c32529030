"""Hypothesis strategies for the `strategy` field of a descriptor. See docs/descriptors.md."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import torch
from hypothesis import strategies as st
from hypothesis.extra import numpy as array_strategies
from hypothesis.strategies import SearchStrategy

from opinfo.samples import LAYOUTS, Make, SampleInput

__all__ = ["broadcastable_shapes", "layouts", "samples", "scalars", "shapes", "tensors"]

Shape = tuple[int, ...]
_Value = TypeVar("_Value")

# Simplest first: failures shrink toward the front.
_FAVOURITES = (1.0, -1.0, 0.0, -0.0, 0.5, -0.5, 2.0, -2.0)
_STEPS = 1024
_under_test: ContextVar[Make] = ContextVar("under_test")


@contextmanager
def bound_to(make: Make) -> Iterator[None]:
    """Makes `tensors` draw on the device and dtype under test."""
    token = _under_test.set(make)
    try:
        yield
    finally:
        _under_test.reset(token)


def samples(*args: object, **kwargs: object) -> SearchStrategy[SampleInput]:
    """Calls, written as the call would be. Each argument is a strategy or a fixed value."""
    positional = st.tuples(*map(_as_strategy, args))
    keywords = st.tuples(*map(_as_strategy, kwargs.values()))
    return st.tuples(positional, keywords).map(
        lambda drawn: SampleInput(*drawn[0], **dict(zip(kwargs, drawn[1], strict=True)))
    )


def scalars(low: float = -4.0, high: float = 4.0) -> SearchStrategy[float]:
    """Floats from `low` to `high`, of which half are 0, a small round number or a bound."""
    if not (math.isfinite(low) and math.isfinite(high) and low <= high):
        raise ValueError(f"`low` and `high` must be finite and in order, not {low} and {high}")
    favourites = [value for value in _FAVOURITES if low <= value <= high]
    # A grid leaves out values such as 1e-300, which test rounding and not the formula.
    grid = st.integers(0, _STEPS).map(lambda step: min(high, low + (high - low) * step / _STEPS))
    return st.sampled_from([*favourites, float(low), float(high)]) | grid


def shapes(
    *, min_dims: int = 0, max_dims: int = 3, min_side: int = 0, max_side: int = 3
) -> SearchStrategy[Shape]:
    """Small shapes, 0-dim and empty ones included."""
    # Most draws leave out 0, since an empty tensor has no values to get wrong.
    sides = st.sampled_from(
        [*range(max(min_side, 1), max_side + 1)] * 3 + ([0] if min_side == 0 else [])
    )
    return st.lists(sides, min_size=min_dims, max_size=max_dims).map(tuple)


def broadcastable_shapes(
    count: int = 2, *, max_dims: int = 3, max_side: int = 3
) -> SearchStrategy[tuple[Shape, ...]]:
    """`count` shapes that broadcast with each other."""
    return array_strategies.mutually_broadcastable_shapes(
        num_shapes=count, max_dims=max_dims, max_side=max_side
    ).map(lambda drawn: drawn.input_shapes)


def layouts() -> SearchStrategy[str]:
    """The memory layouts that `tensors` and `make.tensor` take."""
    return st.sampled_from(LAYOUTS)


@st.composite
def tensors(
    draw: st.DrawFn,
    shape: Sequence[int] | SearchStrategy[Shape] | None = None,
    *,
    low: float = -4.0,
    high: float = 4.0,
    layout: str | SearchStrategy[str] | None = None,
    dtype: torch.dtype | None = None,
    requires_grad: bool | None = None,
) -> torch.Tensor:
    """Tensors of `scalars`, by default of any shape and layout and of the dtype under test."""
    make = _under_test.get(Make(torch.device("cpu"), torch.float32))
    dtype = dtype or make.dtype
    sizes = tuple(draw(shapes() if shape is None else _as_strategy(shape)))
    count = math.prod(sizes)
    values = draw(st.lists(_elements(dtype, low, high), min_size=count, max_size=count))
    return make.tensor(
        torch.tensor(values, dtype=dtype).reshape(sizes),
        layout=draw(layouts() if layout is None else _as_strategy(layout)),
        dtype=dtype,
        **({} if requires_grad is None else {"requires_grad": requires_grad}),
    )


def _elements(dtype: torch.dtype, low: float, high: float) -> SearchStrategy[complex]:
    if dtype == torch.bool:
        return st.booleans()
    if dtype.is_complex:
        return st.builds(complex, scalars(low, high), scalars(low, high))
    if dtype.is_floating_point:
        return scalars(low, high)
    limits = torch.iinfo(dtype)
    return st.integers(max(math.ceil(low), limits.min), min(math.floor(high), limits.max))


def _as_strategy(value: _Value | SearchStrategy[_Value]) -> SearchStrategy[_Value]:
    return value if isinstance(value, SearchStrategy) else st.just(value)
