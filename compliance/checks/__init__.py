"""The table of checks. It imports no torch; each check's module loads when it first runs."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class CheckInfo:
    """A row of the table. The module `compliance.checks.<name>` holds the class, as `CHECK`."""

    name: str
    summary: str
    by_default: bool = False
    declared_by: tuple[str, ...] = ()  # also on by default for an op that sets one of these fields


_TABLE = (
    CheckInfo("forward", "the op, with its inputs mixed plain and wrapped", by_default=True),
    CheckInfo("backward", "its backward, with cotangents mixed too", by_default=True),
    CheckInfo("forward_ad", "its forward-mode derivative, with tangents mixed too", True),
    CheckInfo("double_backward", "backward with create_graph=True, and the second backward"),
)

CHECKS = {check.name: check for check in _TABLE}
