"""Measures the rounding that each element of a result suffers, by rounding otherwise.

The op's Python sees the same dtypes in every run, so it takes the same path.
"""

import contextlib
import random

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.engine.private import OperatorCall, OperatorMode
from subclasses.operators import tensors_in

# The low bits that are rounded away. They allow for long sums in one kernel, which the narrow
# types add up in float32.
_DROPPED_BITS = {torch.float64: 26, torch.float32: 7, torch.float16: 0, torch.bfloat16: 0}
_COMPARISONS = ("eq", "ne", "ge", "gt", "le", "lt")
_INTEGERS = {8: torch.int64, 4: torch.int32, 2: torch.int16}  # by their size


class Unchanged(OperatorMode):
    """The run to measure from. It needs a mode too, as ATen takes other paths under one."""

    def perform(self, call: OperatorCall) -> object:
        return call.run()


class Rerounding(OperatorMode):
    """Operands lose their low bits, operators compute in double, and results go up or down.

    The first shows what cancels between terms, the second what cancels inside a kernel, as in
    gelu, and the third what a sum absorbs, as in `1 + 1e-9`. Each direction is a hash of the value,
    so equal values stay equal, and `x == x.max()` still holds. Whole numbers stay whole.
    """

    def __init__(self, seed: int) -> None:
        super().__init__()
        # Two runs in a row toss opposite coins, so that no value keeps its direction by chance.
        self._multiplier = random.Random(seed // 2).getrandbits(63) | 1
        self._is_opposite = seed % 2 == 1

    def perform(self, call: OperatorCall) -> object:
        if call.is_about_memory or call.draws:
            return call.run()
        call = self._with_coarse_operands(call)
        precise = None
        with contextlib.suppress(RuntimeError):  # it has no kernel for double
            precise = _in_double(call).run()
        result = call.run()
        for ours, theirs in zip(tensors_in(result), tensors_in(precise), strict=False):
            if _can_round(ours) and ours.shape == theirs.shape:
                ours.copy_(self._either_neighbour(theirs, ours.dtype, call))
        return result

    def _with_coarse_operands(self, call: OperatorCall) -> OperatorCall:
        written = {id(tensor) for tensor in call.written}

        def coarse(tensor: Tensor) -> Tensor:
            if not _can_round(tensor):
                return tensor
            target = tensor
            if id(tensor) not in written:
                target = tensor.new_empty_strided(tensor.shape, tensor.stride())
            return target.copy_(self._coarse(tensor))

        call = call.converted(coarse)
        if call.name in _COMPARISONS and not isinstance(call.args[1], Tensor):
            # The number must round as the elements do, or `logits == -1e9` would no longer hold.
            tensor, number = call.args
            if _can_round(tensor):
                call.args = tensor, self._coarse(tensor.new_tensor(number)).item()
        return call

    def _coarse(self, tensor: Tensor) -> Tensor:
        if tensor.is_complex():
            return torch.complex(self._coarse(tensor.real), self._coarse(tensor.imag))
        step, bits = 1 << _DROPPED_BITS[tensor.dtype], _bits(tensor)
        below = bits & -step
        rounded = (below + step).where(self._coin(below) & (below != bits), below)
        rounded = rounded.view(tensor.dtype).copysign(tensor)
        return rounded.where(rounded.isfinite() & tensor.isfinite(), tensor)

    def _either_neighbour(self, precise: Tensor, dtype: torch.dtype, call: OperatorCall) -> Tensor:
        """One of the two numbers in `dtype` around each element. What was filled in is kept."""
        nearest = precise.to(dtype)
        if nearest.is_complex():
            return nearest
        is_kept = (nearest == precise) | (nearest == 0) | self._coin(~_bits(nearest))
        for number in (it for it in call.args if isinstance(it, int | float)):
            is_kept |= precise == float(number)
        other = nearest.nextafter(torch.where(precise > nearest, torch.inf, -torch.inf).to(dtype))
        return nearest.where(is_kept | ~(other.isfinite() & nearest.isfinite()), other)

    def _coin(self, bits: Tensor) -> Tensor:
        return (bits.long() * self._multiplier < 0) != self._is_opposite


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


def _in_double(call: OperatorCall) -> OperatorCall:
    wide = call.converted(lambda tensor: in_double(tensor).clone())
    if wide.kwargs.get("dtype") in _DROPPED_BITS:
        wide.kwargs["dtype"] = torch.float64
    return wide


def _bits(tensor: Tensor) -> Tensor:
    return tensor.abs().view(_INTEGERS[tensor.itemsize])


def _can_round(tensor: Tensor) -> bool:
    if not layouts.is_ordinary(tensor) or tensor.is_meta or layouts.overlaps_itself(tensor):
        return False
    return tensor.dtype.to_real() in _DROPPED_BITS
