"""Why a sample gives no verdict."""

import re

from compliance.engine import wording
from compliance.model import SkipKind

# How torch says that a derivative does not exist, rather than that it failed.
_NO_DERIVATIVE = re.compile(
    r"derivative for .* is not implemented|no autograd formula|must implement (either )?the"
    r"|forward[- ](mode )?AD (with|is not|not)|differentiate twice"
    r"|support automatic differentiation"
    r"|not differentiable with respect to|incompatible with \.grad\(\)|does not support forward"
)


class Skip(Exception):
    """The check does not apply to this sample. The message says why."""

    kind: SkipKind = "inapplicable"


class Unavailable(Skip):
    """The system is turned off, or this torch lacks it. That says nothing about the op."""

    kind: SkipKind = "unavailable"


class PlainFailure(Exception):
    """The op fails on plain tensors, so the sample says nothing about it."""

    def __init__(self, what: str, error: Exception) -> None:
        super().__init__(f"{what} fails on plain tensors: {wording.error_and_site(error)}")


def derivative_failure(what: str, error: Exception) -> Skip | PlainFailure:
    """What to raise when a derivative, such as "backward", fails on plain tensors."""
    if isinstance(error, NotImplementedError) or _NO_DERIVATIVE.search(str(error)):
        sentence = re.split(r"(?<=[a-z')])\.\s", wording.first_line(error))[0]
        return Skip(f"the op has no {what}: {sentence.partition(': ')[2] or sentence}")
    return PlainFailure(what, error)
