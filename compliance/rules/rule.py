"""A row of the tables of rules."""

from dataclasses import dataclass

from compliance.model import Severity


@dataclass(frozen=True)
class Rule:
    name: str
    severity: Severity
    summary: str
    explanation: str
    help: str
