"""Whether a system gave the answer of the plain run."""

import math
import random
from typing import Any, NamedTuple

import numpy as np
import torch

from compliance.engine.call import Call
from compliance.engine.conversions import Conversion
from compliance.engine.outcomes import Values
from compliance.numerics.comparison import Comparer, except_overflow, metadata_difference
from compliance.systems import private


class Slope(NamedTuple):
    """A sum of products, such as cotangent · tangent. Its rounding follows the terms' `size`."""

    value: float
    size: float
    dtype: torch.dtype  # the coarsest of theirs

    @classmethod
    def of(cls, firsts: Any, seconds: Any) -> "Slope":
        pairs = list(zip(firsts, seconds, strict=True))
        terms = [(_wide(a).conj() * _wide(b)).real for a, b in pairs]
        coarsest = max((a.dtype for a, _ in pairs), key=lambda dtype: torch.finfo(dtype).eps)
        size = math.hypot(*(float(term.norm()) for term in terms))
        return cls(sum(float(term.sum()) for term in terms), size, coarsest)


def difference(
    comparer: Comparer, actual: Values, expected: Values, *, values: bool = True
) -> str | None:
    """Such as "the output is 2.0, not 3.0, at [1]"."""
    if actual.keys() != expected.keys():
        if len(actual) != len(expected):
            return f"the op gives {len(actual)} values, not {len(expected)}"
        return f"the op gives {min(actual.keys() - expected.keys())}, which the plain run does not"
    for name, wanted in expected.items():
        got = actual[name]
        if isinstance(wanted, Slope):
            how = _slope_difference(comparer, got, wanted) if values else None
        elif not values and isinstance(got, torch.Tensor) and isinstance(wanted, torch.Tensor):
            how = metadata_difference(got, wanted)
        else:
            how = comparer.difference(except_overflow(got, wanted), wanted, values=values)
        if how:
            return f"{name} {how}"
    return None


def is_random(call: Call) -> bool:
    """Every call starts from the same seeds, so a state that has moved on was drawn from."""

    def next_draws() -> tuple[float, ...]:
        device = call.sample.subject.make.device
        return random.random(), np.random.random(), float(torch.rand((), device=device))

    call.sample.subject.reseed()
    log = Conversion().record(lambda: private.draws_random_numbers(lambda: call(call.leaves())))
    after = next_draws()
    call.sample.subject.reseed()
    return bool(log.value) or after != next_draws()


def _slope_difference(comparer: Comparer, forward: Slope, reverse: Slope) -> str | None:
    if not math.isfinite(reverse.value):  # reverse mode is no judge here
        return None
    limits = [comparer.tolerance(slope.dtype) for slope in (forward, reverse)]
    allowed = max(it.rtol * (forward.size + reverse.size) + it.atol for it in limits)
    if math.isfinite(forward.value) and abs(forward.value - reverse.value) <= allowed:
        return None
    return (
        f"is {forward.value + 0:.6g} in forward mode, and {reverse.value + 0:.6g} in reverse mode"
    )


def _wide(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().to_dense().to("cpu", torch.complex128).flatten()
