"""What a descriptor can pin down beside its samples: errors and subgradients."""

import re
from dataclasses import KW_ONLY, dataclass
from typing import Literal

from opinfo.expected import mistake_in_range
from opinfo.samples import SampleInput

VARIANTS = ("inplace", "out", "method")
PHASES = ("forward", "backward")


@dataclass(frozen=True)
class ErrorInput:
    """A call that must raise `raises`, with a message in which the pattern `match` is found."""

    sample: SampleInput
    raises: type[Exception] = RuntimeError
    match: str = ""
    _: KW_ONLY
    phase: Literal["forward", "backward"] = "forward"
    variant: Literal["inplace", "out", "method"] | None = None  # None is the op itself
    torch: str | None = None  # a version range, such as "<2.14"

    def mistake(self) -> str | None:
        """What is wrong with the declaration, if anything."""
        if not (isinstance(self.raises, type) and issubclass(self.raises, Exception)):
            return f"`raises` must be an exception class, not {self.raises!r}"
        if self.phase not in PHASES:
            return f"`phase` must be one of {PHASES}, not {self.phase!r}"
        if self.variant not in (None, *VARIANTS):
            return f"`variant` must be one of {VARIANTS}, not {self.variant!r}"
        if not isinstance(self.match, str):
            return f"`match` must be text, not {self.match!r}"
        try:
            re.compile(self.match)
        except re.error as error:
            return f"`match` is not a regular expression: {error}"
        return _mistake_in_sample(self.sample) or mistake_in_range(self.torch)


class Subgradient:
    """Pins the gradient of the sum of the outputs at a special point, such as a kink.

    `gradients` holds one entry for each tensor of the sample that requires grad, in order: a
    tensor, a nested list, one number for every element, or None to leave that tensor open.
    """

    def __init__(self, sample: SampleInput, *gradients: object) -> None:
        self.sample = sample
        self.gradients = gradients

    def mistake(self) -> str | None:
        """What is wrong with the declaration, if anything."""
        if all(gradient is None for gradient in self.gradients):
            return "it pins no gradient"
        return _mistake_in_sample(self.sample)


def _mistake_in_sample(sample: object) -> str | None:
    if isinstance(sample, SampleInput):
        return None
    return f"`sample` must be a SampleInput, not {type(sample).__name__}"
