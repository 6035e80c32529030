"""Measures the rounding that each element of a result suffers, by rounding otherwise.

The op's Python sees the same dtypes in every run, so it takes the same path.
"""

import contextlib
import random
from collections.abc import Iterator

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.engine.private import OperatorCall, OperatorMode
from subclasses.operators import tensors_in

# The low bits that are rounded away. Those of the wide types allow for long sums in one kernel.
_DROPPED_BITS = {torch.float64: 26, torch.float32: 7, torch.float16: 2, torch.bfloat16: 1}
_COMPARISONS = ("eq", "ne", "ge", "gt", "le", "lt")
_INTEGERS = {8: torch.int64, 4: torch.int32, 2: torch.int16}  # by their size


class Coarse(OperatorMode):
    """Each operand loses its low bits, and goes up or down at random."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self._multiplier = random.Random(seed).getrandbits(63) | 1

    def perform(self, call: OperatorCall) -> object:
        if call.is_about_memory:
            return call.run()
        if call.name in _COMPARISONS and not isinstance(call.args[1], Tensor):
            # The number must round as the elements do, or `logits == -1e9` would no longer hold.
            tensor, number = call.args
            if _can_round(tensor):
                call.args = tensor, self._rounded(tensor.new_tensor(number)).item()
        written = {id(tensor) for tensor in call.written}

        def coarse(tensor: Tensor) -> Tensor:
            if not _can_round(tensor):
                return tensor
            target = tensor
            if id(tensor) not in written:
                target = tensor.new_empty_strided(tensor.shape, tensor.stride())
            return target.copy_(self._rounded(tensor))

        return call.run(coarse)

    def _rounded(self, tensor: Tensor) -> Tensor:
        """Equal values stay equal and whole numbers stay whole, so `x == x.max()` still holds."""
        if tensor.is_complex():
            return torch.complex(self._rounded(tensor.real), self._rounded(tensor.imag))
        step = 1 << _DROPPED_BITS[tensor.dtype]
        bits = tensor.abs().view(_INTEGERS[tensor.itemsize])
        below = bits & -step
        goes_up = (below.long() * self._multiplier < 0) & (below != bits)  # a hash of the value
        rounded = (below + step).where(goes_up, below).view(tensor.dtype).copysign(tensor)
        return rounded.where(rounded.isfinite() & tensor.isfinite(), tensor)


class Precise(OperatorMode):
    """Each operator computes in double, and its result is then rounded the other way.

    That shows what cancels inside a kernel, as in gelu, and what a sum absorbs, as in `1 + 1e-9`.
    """

    def perform(self, call: OperatorCall) -> object:
        precise = None
        if not (call.is_about_memory or call.draws):
            with contextlib.suppress(RuntimeError):  # it has no kernel for double
                precise = call.run(lambda tensor: in_double(tensor).clone())
        result = call.run()
        for ours, theirs in zip(tensors_in(result), tensors_in(precise), strict=False):
            if _can_round(ours) and ours.shape == theirs.shape:
                ours.copy_(_other_neighbour(theirs, ours.dtype, call))
        return result


def _other_neighbour(precise: Tensor, dtype: torch.dtype, call: OperatorCall) -> Tensor:
    """Of the two numbers in `dtype` around each element, the further one. A fill is kept."""
    nearest = precise.to(dtype)
    if nearest.is_complex():
        return nearest
    is_kept = (nearest == precise) | (nearest == 0)
    for number in (it for it in call.args if isinstance(it, int | float)):
        is_kept |= precise == float(number)
    other = nearest.nextafter(torch.where(precise > nearest, torch.inf, -torch.inf).to(dtype))
    return nearest.where(is_kept | ~(other.isfinite() & nearest.isfinite()), other)


def modes(count: int) -> Iterator[OperatorMode]:
    yield Precise()
    yield from map(Coarse, range(count))


class Spread:
    """How far each element of one value has moved over several runs."""

    def __init__(self, first: Tensor) -> None:
        self._first = first
        self.distance = torch.zeros(first.shape, dtype=torch.float64, device="cpu")

    def add(self, values: Tensor) -> None:
        if values.shape == self._first.shape:
            is_same = (values == self._first) | (values.isnan() & self._first.isnan())
            moved = (values - self._first).abs().nan_to_num(torch.inf, torch.inf)
            self.distance = self.distance.maximum(moved.masked_fill(is_same, 0))


def in_double(tensor: Tensor) -> Tensor:
    if not layouts.is_inexact(tensor):
        return tensor
    return tensor.to(torch.complex128 if tensor.is_complex() else torch.float64)


def _can_round(tensor: Tensor) -> bool:
    if not layouts.is_ordinary(tensor) or tensor.is_meta or layouts.overlaps_itself(tensor):
        return False
    return tensor.dtype.to_real() in _DROPPED_BITS
