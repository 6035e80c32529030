"""Batches of two rows: the sample, and other values that the op accepts too."""

from collections.abc import Callable, Container
from dataclasses import dataclass

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.tensor_sets import TensorSet, picked
from compliance.engine.call import Call
from compliance.engine.private import OperatorCall, OperatorMode
from compliance.numerics.agreement import Values
from subclasses.operators import tensors_in

Change = Callable[[Tensor], Tensor]  # makes the second row from the first


def scaled(tensor: Tensor) -> Tensor:
    return tensor * 0.875 if layouts.is_inexact(tensor) else tensor


def flipped(tensor: Tensor) -> Tensor:
    """It keeps the range of the values, sums along any dimension, symmetry and definiteness."""
    return tensor.flip(tuple(range(tensor.dim())))


def _floats_only(tensor: Tensor) -> Tensor:
    return scaled(flipped(tensor)) if layouts.is_inexact(tensor) else tensor


def _all_largest(tensor: Tensor) -> Tensor:
    is_ordered = tensor.numel() and not tensor.is_complex()
    return tensor.max().expand_as(tensor) if is_ordered else tensor


def _floats_far_up(tensor: Tensor) -> Tensor:
    return tensor.abs().to(tensor.dtype) * 100 + 100 if layouts.is_inexact(tensor) else tensor


def _floats_far_down(tensor: Tensor) -> Tensor:
    return -_floats_far_up(tensor) if layouts.is_inexact(tensor) else tensor


# The most different first.
LIKE_ROWS: tuple[Change, ...] = (
    lambda tensor: scaled(flipped(tensor)),
    _floats_only,
    flipped,
    scaled,
    torch.clone,
)
# With other counts of zeros, of distinct values, and of values past a threshold.
UNLIKE_ROWS: tuple[Change, ...] = (
    torch.zeros_like,
    torch.ones_like,
    _all_largest,
    _floats_far_up,
    _floats_far_down,
)


@dataclass(frozen=True)
class Batch:
    """Two rows of the tensors in `mix`, and the others as they are."""

    call: Call
    mix: TensorSet
    change: Change

    @property
    def has_equal_rows(self) -> bool:
        tensors = picked(self.call.copies(), self.mix)
        return all(torch.equal(tensor, self.change(tensor)) for tensor in tensors)

    def stacked(self) -> list[Tensor]:
        return self._leaves(lambda tensor: torch.stack([tensor, self.change(tensor)]))

    def row(self, number: int) -> list[Tensor]:
        change = self.change if number else torch.clone
        return self._leaves(lambda it: change(it).clone(memory_format=torch.contiguous_format))

    def _leaves(self, convert: Change) -> list[Tensor]:
        tensors = self.call.copies()
        for index in self.mix:
            tensors[index] = convert(tensors[index])
        for index in self.call.inputs:
            tensors[index].requires_grad_()
        return tensors


class ShapesFromValues(OperatorMode):
    """It lists the calls to operators whose results may have shapes that depend on values."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[tuple[str, list[torch.Size]]] = []

    def perform(self, call: OperatorCall) -> object:
        result = call.run()
        # `index` has the tag for masks, and vmap refuses those whatever their values.
        if call.has(torch.Tag.dynamic_output_shape) and call.name != "index":
            self.calls.append((call.name, [tensor.shape for tensor in tensors_in(result)]))
        return result


def is_as_finite(row: Values, first: Values) -> bool:
    return all(is_finite(it) or not is_finite(first.get(name)) for name, it in row.items())


def looped(first: Values, second: Values, summed: Container[str] = ()) -> Values:
    """What a loop over two rows gives. Where they do not fit together, vmap cannot give it."""
    values = dict(first)
    for name, one in first.items():
        other = second.get(name)
        if not (isinstance(one, Tensor) and isinstance(other, Tensor)):
            continue
        if name in summed:
            values[name] = one + other
        elif layouts.is_dense(one) and layouts.is_dense(other) and one.shape == other.shape:
            values[name] = torch.stack([one, other])
    return values


def is_finite(value: object) -> bool:
    if isinstance(value, Tensor) and layouts.is_ordinary(value):
        return bool(value.isfinite().all())
    return True
