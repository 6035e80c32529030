"""Finds the elements at which a map's derivative disagrees with finite differences.

torch's gradcheck and one random projection give the first verdict. They cannot tell a kink from a
fault, so when either objects, the derivative is examined element by element.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from compliance.numerics.maps import Map, axis
from compliance.numerics.slopes import ATOL, OPEN, Differences, Slopes, combine, random_weights

Mode = Literal["reverse", "forward"]

_WHOLE = 256  # up to this many coordinates, every one is examined on its own
_PICKED = 16  # of a larger tensor, this many of each kind of suspect
_PROBE = 1e-3  # the step that shows how steep a map is
_LEAST_SLOPE, _SMALL_SLOPE = 1e-30, 1e-2
_BISECTIONS = 3
_NOT_FINITE = 1e200  # ranks a NaN or an infinity above every finite error


@dataclass(frozen=True)
class Disagreement:
    """The worst element, for one input in one mode."""

    mode: Mode
    input: str | None  # None when it takes tangents on several inputs at once
    element: str
    derivative: float
    estimate: float
    kink: tuple[float, float] | None  # the slopes that a kink there allows
    at: str | None  # the input element's value


class Judge:
    def __init__(self, function: Map, seed: int) -> None:
        self._gain = _gain_for(function, seed)
        self._map = function = function if self._gain == 1 else function.times(self._gain)
        self._generator = torch.Generator().manual_seed(seed)
        self._differences = Differences(function, self._generator)
        self._tangent = random_weights(function.domain.size, self._generator)
        self._cotangent = random_weights(function.range.size, self._generator)
        self.measurable = True  # false if finite differences turned out to say nothing

    def disagreements(self, mode: Mode) -> list[Disagreement]:
        """Raises what the derivative raises."""
        if self._discrepancy(mode, self._tangent) < 1 and self._torch_agrees(mode):
            return []
        columns = [c for span in self._map.domain.ranges for c in self._suspects(mode, span)]
        slopes = self._differences.slopes(columns)
        self.measurable = not bool(slopes.singular.all())
        examine = self._examine_reverse if mode == "reverse" else self._examine_forward
        # The plainest seeds come first, and make the clearest message.
        return next(filter(None, examine(columns, slopes)), [])

    @cached_property
    def _gradient(self) -> Tensor:
        return self._map.pull(self._cotangent, contiguous=False)

    def _discrepancy(self, mode: Mode, tangent: Tensor) -> float:
        """How far cotangent · J · tangent is from its finite difference; rounding stays below 1."""
        terms = self._cotangent * self._differences.central(tangent)
        if mode == "reverse":
            derivative = self._gradient[tangent != 0] @ tangent[tangent != 0]
        else:
            derivative = self._cotangent @ self._map.push(tangent)
        ratio = (derivative - terms.sum()).abs() / (1e-6 * (1 + terms.norm()))
        return float(ratio.nan_to_num(math.inf))

    def _torch_agrees(self, mode: Mode) -> bool:
        if self._map.domain.size + self._map.range.size > _WHOLE:
            return True  # whole Jacobians cost too much, so the projection decides alone
        try:
            return torch.autograd.gradcheck(
                self._map,
                tuple(self._map.arguments(self._map.point)),
                check_backward_ad=mode == "reverse",
                check_forward_ad=mode == "forward",
                check_undefined_grad=False,
                raise_exception=False,
            )
        except Exception:  # such as a step outside the domain, which the examination allows for
            return False

    def _suspects(self, mode: Mode, span: range) -> list[int]:
        """The coordinates of one input to examine."""
        if len(span) <= _WHOLE:
            return list(span)
        order = span.start + torch.randperm(len(span), generator=self._generator, device="cpu")
        values = self._map.point[order]
        kinds = [order, order[values == 0], order[values == values.round()]]
        if mode == "reverse":
            kinds.append(order[~self._gradient[order].isfinite()])
        picked = {int(column) for kind in kinds for column in kind[:_PICKED]}
        tangent = self._tangent.clone()
        for _ in range(_BISECTIONS):
            tangent[list(picked)] = 0
            picked.add(self._bisect(mode, span, tangent))
        return sorted(picked)

    def _bisect(self, mode: Mode, span: range, tangent: Tensor) -> int:
        def discrepancy(part: range) -> float:
            masked = torch.zeros_like(tangent)
            masked[part.start : part.stop] = tangent[part.start : part.stop]
            return self._discrepancy(mode, masked)

        while len(span) > 1:
            span = max(span[: len(span) // 2], span[len(span) // 2 :], key=discrepancy)
        return span[0]

    def _examine_reverse(self, columns: list[int], slopes: Slopes) -> Iterator[list[Disagreement]]:
        outputs = self._map.range
        rows = list(range(outputs.size))
        if len(rows) > _WHOLE:
            rows = slopes.estimate.abs().argmax(0).unique().tolist()
        excused = slopes.singular.any(0)  # 0 times infinity is NaN, whichever output is asked for

        got = torch.stack([self._map.pull(axis(row, outputs.size))[columns] for row in rows])
        part = Slopes(*(field[rows] for field in vars(slopes).values()))
        yield self._worst("reverse", got, part, excused, list(map(outputs.label, rows)), columns)

        summed = _projected(slopes, self._cotangent, over_outputs=True)
        for contiguous, kind in ((True, "random"), (False, "non-contiguous")):
            got = self._map.pull(self._cotangent, contiguous=contiguous)[None, columns]
            label = f"(output · a {kind} cotangent)"
            yield self._worst("reverse", got, summed, excused, [label], columns)

    def _examine_forward(self, columns: list[int], slopes: Slopes) -> Iterator[list[Disagreement]]:
        size = self._map.domain.size
        labels = list(map(self._map.range.label, range(self._map.range.size)))
        excused = slopes.singular.any(1, keepdim=True)

        got = torch.stack([self._map.push(axis(column, size)) for column in columns], dim=1)
        yield self._worst("forward", got, slopes, excused, labels, columns)

        tangent = torch.zeros_like(self._tangent)
        tangent[columns] = self._tangent[columns]
        summed = _projected(slopes, tangent[columns], over_outputs=False)
        got = self._map.push(tangent)[:, None]
        yield self._worst("forward", got, summed, excused, labels, None)

    def _worst(
        self,
        mode: Mode,
        got: Tensor,
        slopes: Slopes,
        excused: Tensor,
        rows: list[str],
        columns: list[int] | None,
    ) -> list[Disagreement]:
        """For each input, the entry of `got` that is furthest outside its range."""
        excess = torch.maximum(slopes.low - got, got - slopes.high) - ATOL
        # A NaN spreads over a whole row or column. Blame the entry that it came from.
        source = _NOT_FINITE * (1 + slopes.estimate.abs() + 1e6 * slopes.kink)
        excess = torch.where(got.isfinite(), excess, torch.where(excused, 0, source))

        domain, found = self._map.domain, {}
        worst, worst_rows = excess.max(0)
        for place in worst.argsort(descending=True, stable=True).tolist():
            column = None if columns is None else columns[place]
            name = None if column is None else domain.names[domain.owner(column)]
            if worst[place] <= 0 or name in found:
                continue
            entry = (int(worst_rows[place]), place)
            bounds = float(slopes.low[entry]) / self._gain, float(slopes.high[entry]) / self._gain
            if column is None:
                element, at = f"d {rows[entry[0]]} along a random tangent", None
            else:
                element = f"d {rows[entry[0]]} / d {domain.label(column)}"
                at = f"{domain.label(column)} = {float(self._map.point[column]):.6g}"
            derivative, estimate = (float(it[entry]) / self._gain for it in (got, slopes.estimate))
            kink = bounds if slopes.kink[entry] or bounds[1] > OPEN**0.5 else None
            found[name] = Disagreement(mode, name, element, derivative, estimate, kink, at)
        return list(found.values())


def _gain_for(function: Map, seed: int) -> float:
    """The tolerances are absolute, so a map whose slopes are all small is magnified to about 1."""
    direction = random_weights(function.domain.size, torch.Generator().manual_seed(seed))
    change = function.moved(_PROBE * direction) - function.value
    slope = float(change.abs().nan_to_num(0, 0).max()) / _PROBE
    return 2.0 ** -math.floor(math.log2(slope)) if _LEAST_SLOPE < slope < _SMALL_SLOPE else 1.0


def _projected(slopes: Slopes, weights: Tensor, *, over_outputs: bool) -> Slopes:
    """The weighted sum of the rows as one row, or of the columns as one column."""
    if over_outputs:
        return _transposed(_projected(_transposed(slopes), weights, over_outputs=False))
    low, high = combine(slopes.low, slopes.high, weights)
    fields = (slopes.estimate @ weights, low, high, slopes.kink.any(1), slopes.singular.any(1))
    return Slopes(*(field[:, None] for field in fields))


def _transposed(slopes: Slopes) -> Slopes:
    return Slopes(*(field.T for field in vars(slopes).values()))
