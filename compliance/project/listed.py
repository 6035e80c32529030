"""What a run must know of its ops before it runs any. It imports no torch."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol

from compliance.errors import UsageError
from compliance.project.selection import name_filter
from opinfo.expected import ExpectedFailure


class Described(Protocol):
    """An `OpInfo`, or a `ListedOp`."""

    @property
    def name(self) -> str: ...

    @property
    def expected_failures(self) -> tuple[ExpectedFailure, ...]: ...


@dataclass(frozen=True)
class ListedOp:
    name: str
    target: str | None  # selects just it on a command line. None if a `:name` has left it out
    expected_failures: tuple[ExpectedFailure, ...] = ()
    declares: tuple[str, ...] = ()  # the descriptor's fields that turn a check on


@dataclass(frozen=True)
class Listed:
    """The descriptors of some targets."""

    ops: Sequence[ListedOp]
    all_targets: bool  # whether that is every op of the project
    notice: str | None

    def matching(self, keyword: str | None) -> list[ListedOp]:
        matches = name_filter(keyword or "")
        if chosen := [op for op in self.ops if op.target and matches(op.name)]:
            return chosen
        raise UsageError(f"nothing is selected: -k {keyword!r} matches no op's name")

    def as_data(self) -> object:
        return asdict(self)

    @classmethod
    def from_data(cls, data: dict[str, Any]) -> "Listed":
        ops = [
            ListedOp(
                op["name"],
                op["target"],
                tuple(ExpectedFailure(**it) for it in op["expected_failures"]),
                tuple(op["declares"]),
            )
            for op in data["ops"]
        ]
        return cls(ops, data["all_targets"], data["notice"])
