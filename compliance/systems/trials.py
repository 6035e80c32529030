"""One run under a system, and what a system offers to those who repeat it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from compliance.calls.tensor_sets import NO_TENSORS, TensorSet
from compliance.engine.call import Call
from compliance.engine.outcomes import Values
from compliance.engine.sample import Sample
from compliance.engine.tally import Tally
from subclasses.recorder import Log


@dataclass(frozen=True)
class SystemRun:
    """One run under the system. It must give what the plain run, `expected`, gives."""

    when: str
    actual: Callable[[], Values]
    expected: Callable[[], Values]
    converted: TensorSet = NO_TENSORS
    known: Values | None = None  # what `expected` gave, if it has run
    applies: Callable[[], bool] = lambda: True  # asked only if it fails


class Runs(Protocol):
    tally: Tally
    compares_values: bool

    def call_of(self, sample: Sample, *, double: bool = False) -> Call: ...
    def runs(self, call: Call) -> Iterable[SystemRun]: ...
    def record(self, action: Callable[[], Any]) -> Log: ...
