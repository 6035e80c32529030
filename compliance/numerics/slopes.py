"""Finite differences, as the range in which each derivative must lie.

A smooth point gives a narrow range. A kink gives everything between its two one-sided slopes, and
0. A jump allows any finite number, and an infinite slope anything at all.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from compliance.numerics.maps import Map, axis

RTOL, ATOL = 1e-3, 1e-5  # those of torch's gradcheck
OPEN = 1e150  # stands for no bound; unlike infinity it can be multiplied by 0
_FINEST, _COARSEST = 1e-6, 3e-3
_FLAT = 1e-3  # a slope that changes by less than this is not running away


@dataclass(frozen=True)
class Slopes:
    """Each field has a row for every output coordinate, and a column for every direction."""

    estimate: Tensor
    low: Tensor
    high: Tensor
    kink: Tensor  # the two sides differ, or one jumps or is missing
    singular: Tensor  # the output or its slope is not finite, so NaN derivatives are excused

    def widened(self, where: Tensor, low: Tensor | float, high: Tensor | float) -> Slopes:
        low, high = self.low.clamp(max=low), self.high.clamp(min=high)
        return replace(self, low=low.where(where, self.low), high=high.where(where, self.high))


def random_weights(size: int, generator: torch.Generator) -> Tensor:
    """Random numbers of either sign, none so small that it hides its element."""
    uniform = torch.rand(size, dtype=torch.float64, device="cpu", generator=generator) - 0.5
    return uniform + 0.5 * uniform.sign()


class Differences:
    """Takes finite differences of a map, with a step that suits its rounding noise."""

    def __init__(self, function: Map, generator: torch.Generator) -> None:
        self._map = function
        self._generator = generator
        self._scale = function.point.nan_to_num(0, 0, 0).abs().clamp(min=1)
        size = function.value.nan_to_num(0, 0, 0).abs()
        self._noise = self._measured_noise() + size * torch.finfo(torch.float64).eps
        worst = float((self._noise / size.clamp(min=1)).max())
        self._step = min(max(10 * worst**0.5, _FINEST), _COARSEST)

    def central(self, direction: Tensor) -> Tensor:
        ahead, behind = (self._map.moved(sign * self._step * direction) for sign in (1, -1))
        return (ahead - behind) / (2 * self._step)

    def slopes(self, columns: list[int]) -> Slopes:
        """The partial derivatives with respect to these input coordinates."""
        slopes = self._along_axes(columns, self._step)

        # Cancellation can spoil a small step. A larger one counts too, where it is clean.
        coarse = self._along_axes(columns, min(100 * self._step, 10 * _COARSEST))
        narrow = coarse.high - coarse.low < 10 * RTOL * coarse.estimate.abs() + _FLAT
        slopes = slopes.widened(narrow & ~coarse.kink, coarse.low, coarse.high)

        # Some kinks, such as a median of three ties, show along no axis but only across them.
        weights = random_weights(len(columns), self._generator)
        direction = torch.zeros_like(self._map.point)
        direction[columns] = weights
        low, high = combine(slopes.low, slopes.high, weights)
        hidden = torch.zeros_like(low, dtype=torch.bool)
        for sign in (1, -1):
            slope, error, _, _ = self._one_side(direction, sign * self._step)
            hidden |= (slope + error < low - ATOL) | (slope - error > high + ATOL)
        return slopes.widened(hidden[:, None], -OPEN, OPEN)

    def _along_axes(self, columns: list[int], step: float) -> Slopes:
        sides = []
        for sign in (1, -1):
            measured = []
            for column in columns:
                direction = axis(column, self._map.domain.size)
                measured.append(self._one_side(direction, sign * step * float(self._scale[column])))
            sides.append([torch.stack(field, dim=1) for field in zip(*measured, strict=True)])
        slope, error, jumps, diverges = (torch.stack(pair) for pair in zip(*sides, strict=True))

        defined = slope.isfinite()
        error = error + RTOL * slope.abs()
        lows, highs = (slope - error).where(defined, OPEN), (slope + error).where(defined, -OPEN)
        kink = (lows.amax(0) > highs.amin(0) + ATOL) | jumps.any(0)
        singular = diverges.any(0) | ~defined.any(0)
        estimate = slope.where(defined, torch.nan).nanmean(0).nan_to_num(0)
        slopes = Slopes(estimate, lows.amin(0), highs.amax(0), kink, singular)
        return slopes.widened(kink, 0, 0).widened(singular | jumps.any(0), -OPEN, OPEN)

    def _one_side(self, direction: Tensor, step: float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The one-sided slope, its error, where the map jumps, and where its slope is infinite."""
        steps = step, step / 4
        far, near = ((self._map.moved(h * direction) - self._map.value) / h for h in steps)
        blur = 16 * self._noise / abs(step)
        # Across a jump, a quarter of the step gives four times the quotient.
        grows = near.isfinite() & (near.abs() > 1.05 * far.abs() + blur + _FLAT)
        jumps = grows & (near.abs() > 3.5 * far.abs())
        return near + (near - far) / 3, 2 * (near - far).abs() + blur, jumps, grows & ~jumps

    def _measured_noise(self) -> Tensor:
        """How far each output strays from a smooth curve: far, if the op casts to float32 inside.

        Fourth differences cancel the curve and leave the noise. They are taken on both sides of
        the point, and the lesser counts, so that a kink is not mistaken for noise.
        """
        direction = random_weights(len(self._scale), self._generator) * self._scale
        estimates = []
        for sign in (1, -1):
            values = [self._map.moved(sign * (1e-3 + 1e-5 * k) * direction) for k in range(8)]
            estimates.append(torch.stack(values).diff(n=4, dim=0).abs().amax(0) / 4)
        return torch.fmin(*estimates).nan_to_num(0, 0, 0)


def combine(low: Tensor, high: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """The range of `matrix @ weights`, for a matrix between `low` and `high`."""
    up, down = weights.clamp(min=0), weights.clamp(max=0)
    return low @ up + high @ down, high @ up + low @ down
