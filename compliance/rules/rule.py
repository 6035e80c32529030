"""A row of the tables of rules."""

from dataclasses import dataclass
from typing import Literal

from compliance.model import Severity


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    summary: str
    explanation: str
    help: str
    # Two rules of a family at one line are most likely two names for one fault.
    family: Literal["write", "read"] | None = None
    is_silent: bool = False  # the op gives a wrong answer, and raises no error
