"""Why a sample gives no verdict."""

import re

from compliance.calls.torch_errors import says_no_derivative
from compliance.engine import wording
from compliance.model import SkipKind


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
    if says_no_derivative(error):
        sentence = re.split(r"(?<=[a-z')])\.\s", wording.first_line(error))[0]
        return Skip(f"the op has no {what}: {sentence.partition(': ')[2] or sentence}")
    return PlainFailure(what, error)
