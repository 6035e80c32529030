"""A second row for a batch: other values, which the op accepts too."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.results import Leaves
from compliance.calls.tensor_sets import TensorSet
from compliance.engine.call import Call
from subclasses.recorder import Log


def _scaled(tensor: Tensor) -> Tensor:
    return tensor * 0.875 if layouts.is_inexact(tensor) else tensor


def _flipped(tensor: Tensor) -> Tensor:
    """It keeps the range of the values, sums along any dimension, symmetry and definiteness."""
    return tensor.flip(tuple(range(tensor.dim())))


def _floats_only(tensor: Tensor) -> Tensor:
    return _scaled(_flipped(tensor)) if layouts.is_inexact(tensor) else tensor


_CHANGES = (lambda tensor: _scaled(_flipped(tensor)), _floats_only, _flipped, _scaled, torch.clone)


class Batch:
    """Two rows of the tensors in `mix`, and the others as they are."""

    def __init__(self, call: Call, mix: TensorSet, change: Callable[[Tensor], Tensor]) -> None:
        self.call, self.mix, self._change = call, mix, change
        self.rows_differ = change is not torch.clone

    def stacked(self) -> list[Any]:
        def stack(index: int, tensor: Any) -> Any:
            return torch.stack([tensor, self._change(tensor)]) if index in self.mix else tensor

        return [stack(*item) for item in enumerate(self.call.copies())]

    def row(self, number: int) -> list[Any]:
        def pick(index: int, tensor: Any) -> Any:
            if index not in self.mix:
                return tensor
            row = self._change(tensor) if number else tensor
            return row.clone(memory_format=torch.contiguous_format)

        return [pick(*item) for item in enumerate(self.call.copies())]


def batches(call: Call, mix: TensorSet) -> Iterator[Batch]:
    """The most different rows first."""
    return (Batch(call, mix, change) for change in _CHANGES)


def is_accepted(log: Log, first: Leaves) -> bool:
    """Whether the plain run of a row works, and is finite if the first row's is."""
    return log.error is None and (_is_finite(log.value.values()) or not _is_finite(first))


def stacked(rows: list[dict[str, Any]]) -> dict[str, Any]:
    """What a loop gives. Where the rows do not fit together, vmap can give nothing like it."""

    def stack(first: Any, second: Any) -> Any:
        fits = all(isinstance(it, Tensor) and layouts.is_dense(it) for it in (first, second))
        return torch.stack([first, second]) if fits and first.shape == second.shape else first

    return {name: stack(value, rows[1].get(name)) for name, value in rows[0].items()}


def _is_finite(values: Any) -> bool:
    tensors = (it for it in values if isinstance(it, Tensor) and layouts.is_ordinary(it))
    return all(bool(tensor.isfinite().all()) for tensor in tensors)
