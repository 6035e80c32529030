"""Some of a call's tensors, by their place in `Walk.tensors`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

TensorSet = frozenset[int]
NO_TENSORS: TensorSet = frozenset()


def those(values: Iterable[Any], holds: Callable[[Any], object]) -> TensorSet:
    return frozenset([index for index, value in enumerate(values) if holds(value)])


def shifted(places: Iterable[int], first: int) -> TensorSet:
    """The same places in a list that starts at `first`."""
    return frozenset([first + index for index in places])


def picked(values: Sequence[Any], tensors: TensorSet) -> list[Any]:
    return [values[index] for index in sorted(tensors)]
