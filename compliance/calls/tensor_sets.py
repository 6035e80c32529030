"""Some of a call's tensors, by their place in `Walk.tensors`."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

_Value = TypeVar("_Value")
TensorSet = frozenset[int]
NO_TENSORS: TensorSet = frozenset()


def those(values: Iterable[_Value], holds: Callable[[_Value], object]) -> TensorSet:
    return frozenset([index for index, value in enumerate(values) if holds(value)])


def shifted(places: Iterable[int], first: int) -> TensorSet:
    """The same places in a list that starts at `first`."""
    return frozenset([first + index for index in places])


def picked(values: Sequence[_Value], tensors: TensorSet) -> list[_Value]:
    return [values[index] for index in sorted(tensors)]
