"""What an unsafe repair takes for granted, and which of the made-up calls that rules out."""

import enum
from dataclasses import dataclass


class Waiver(enum.Enum):
    """A part of the comparison of old and new code. The values are shown to users."""

    NUMBERS = "numbers in place of tensors"
    NARROW_DTYPES = "half-precision and integer tensors"
    UNLIKE_TENSORS = "tensors whose dtypes or shapes differ from one another's"
    OTHER_RANKS = "tensors with more or fewer dimensions"
    AUTOCAST = "autocast"
    NON_FINITE = "calls that give or raise for NaN, infinity or a division by zero"
    STRIDES = "strides"
    ALIASING = "which results share memory with an argument"


@dataclass(frozen=True)
class Assumption:
    text: str  # it follows "assumes that"
    waives: tuple[Waiver, ...] = ()
