"""Whether one run gave the answer of another."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.numerics.comparison import (
    Comparer,
    Slack,
    elements_of,
    except_overflow,
    largest,
    metadata_difference,
)

# What one way of running a sample gives, by the name to call each value in a message.
Values = dict[str, object]


@dataclass(frozen=True, kw_only=True)
class Agreement:
    """How a run's answers are compared with the plain run's. Shapes always are."""

    values: bool
    dtypes: bool
    tolerance: float  # what is allowed beyond rounding: a share of the largest element, or of 1
    compares_random: bool  # it draws the very numbers that the plain run draws
    # How much of its own rounding is forgiven beside the plain run's, as a share of the largest.
    own_rounding: float
    # If set, each value is judged as a whole, and may be off by this share of its norm.
    share_of_norm: float = 0
    # It may leave out a rounding step. That is a fault if a value changes by its own size.
    drops_rounding: bool = False

    def of_shapes(self) -> "Agreement":
        return replace(self, values=False)


# For a run of the same operators, which draws the same numbers.
SAME_STEPS = Agreement(
    values=True, dtypes=True, tolerance=0, compares_random=True, own_rounding=0.05
)
# For a system that computes the same function in a way of its own.
SAME_FUNCTION = replace(SAME_STEPS, compares_random=False)
SAME_SHAPES = SAME_FUNCTION.of_shapes()


def difference(
    comparer: Comparer,
    actual: Values,
    expected: Values,
    agreement: Agreement = SAME_STEPS,
    slack: Mapping[str, Tensor] | None = None,
) -> str | None:
    """Such as "the output is 2.0, not 3.0, at [1]". `slack` is what else an element may be off."""
    if len(actual) != len(expected):
        return f"the op gives {len(actual)} values, not {len(expected)}"
    if actual.keys() != expected.keys():
        ours, theirs = min(actual.keys() - expected.keys()), min(expected.keys() - actual.keys())
        return f"the op gives {ours}, not {theirs}"
    for name, wanted in expected.items():
        got, allowed = actual[name], (slack or {}).get(name, 0.0)
        if isinstance(got, torch.Tensor) and isinstance(wanted, torch.Tensor):
            if not agreement.dtypes:
                got = got.to(wanted.dtype)
            if not agreement.values:  # the system's tensors may be on another device
                if how := metadata_difference(got, wanted):
                    return f"{name} {how}"
                continue
        if agreement.share_of_norm and _is_inexact(wanted) and _are_alike(comparer, got, wanted):
            if how := _difference_in_norm(got, wanted, agreement.share_of_norm, allowed):
                return f"{name} {how}"
            continue
        if agreement.tolerance and _is_inexact(wanted):
            allowed = allowed + agreement.tolerance * max(1.0, largest(wanted))
        got = except_overflow(got, wanted)
        if how := comparer.difference(got, wanted, values=agreement.values, slack=allowed):
            return f"{name} {how}"
    return None


def _are_alike(comparer: Comparer, actual: object, expected: object) -> bool:
    return not comparer.difference(actual, expected, values=False)


def _difference_in_norm(actual: object, expected: object, share: float, slack: Slack) -> str | None:
    ours, theirs = elements_of(actual), elements_of(expected)
    if ours is None or theirs is None or ours.shape != theirs.shape:
        return None if ours is theirs else "stores other elements"
    compared = theirs.isfinite() & ~torch.as_tensor(slack, device="cpu").isinf()
    if (lost := compared & ~ours.isfinite()).any():
        return f"is {ours[lost][0].item()}, not {theirs[lost][0].item():.7g}"
    gap = ((ours - theirs).abs() - slack).clamp(min=0)[compared].norm()
    if gap <= share * (size := theirs[compared].norm()):
        return None
    return f"is off by {gap / size:.0%} of its norm" if size else "is not zero"


def _is_inexact(value: object) -> bool:
    return layouts.is_inexact(value) if isinstance(value, Tensor) else isinstance(value, float)
