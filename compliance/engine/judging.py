"""What a converted run showed."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from compliance.calls.tensor_sets import TensorSet
from subclasses.location import Place
from subclasses.recorder import Event, Log, SuspectWrite


class EarlierPhaseFailed(Exception):
    """The run never reached this phase. The earlier phase's check reports why."""


@dataclass(frozen=True)
class Mismatch:
    message: str
    raised_at: Place | None = None


@dataclass(slots=True)
class Observation:
    """It holds no tensor, so it is cheap to keep."""

    events: Sequence[Event] = ()
    suspects: Sequence[SuspectWrite] = ()
    trace: Sequence[str] = ()
    uses_scratch: bool = False  # a written plain tensor met a wrapper, or a plain one was returned
    stopped: bool = False  # the run raised
    mismatch: Mismatch | None = None
    unseen: Sequence[str] = ()  # what could not be looked at, and why

    @classmethod
    def of(cls, log: Log) -> Observation:
        uses_scratch = log.meets_scratch or torch.Tensor in map(type, log.value or ())
        return cls((), log.suspects, log.trace, uses_scratch, log.error is not None)


# By the run's mix, and whether it was the one for scratch tensors.
Observations = dict[tuple[TensorSet, bool], Observation]


def located(events: list[Event], run_again: Callable[[], Log]) -> list[Event]:
    """A fault in one of torch's own backward formulas belongs to a line of the forward."""
    if not any(event.node and event.place.user is None for event in events):
        return events
    with torch.autograd.set_detect_anomaly(True, check_nan=False):
        traced = run_again().events
    rules = {event.rule for event in events}
    return [event for event in traced if event.rule in rules] or events
