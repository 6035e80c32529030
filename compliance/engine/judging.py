"""What a converted run showed, and whether it really differs from the plain one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from compliance import private
from compliance.calls.tensor_sets import TensorSet
from compliance.engine import wording
from compliance.numerics.comparison import Comparer, except_overflow, other_keys
from subclasses import location
from subclasses.location import Place
from subclasses.recorder import Event, Log, SuspectWrite, is_raw_read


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
    unseen: str | None = None  # what could not be looked at, and why

    @classmethod
    def of(cls, log: Log, events: Sequence[Event] = (), *verdict: Any) -> Observation:
        uses_scratch = log.meets_scratch or torch.Tensor in map(type, log.value or ())
        return cls(events, log.suspects, log.trace, uses_scratch, log.error is not None, *verdict)


# By the run's mix, and whether it was the one for scratch tensors.
Observations = dict[tuple[TensorSet, bool], Observation]


def confirm(
    run_plain: Callable[[], Log],
    run_converted: Callable[[], Log],
    comparer: Comparer,
    name_of: Callable[[int], str],
) -> tuple[Log, Mismatch | None, str | None]:
    """Runs twice each way, to tell a mismatch from chance. The last item is what went unseen."""
    with private.deterministic():
        logs = [run() for run in (run_plain, run_converted) * 2]
    plain, converted, again, converted_again = logs
    if error := plain.error or again.error:
        problem = f"the op cannot be run twice, even on plain tensors: {wording.first_line(error)}"
        return converted, None, problem
    if error := converted.error or converted_again.error:
        if is_raw_read(error) or isinstance(error, EarlierPhaseFailed):
            return converted, None, None
        message = f"with a subclass the op raises {wording.first_line(error)}"
        return converted, Mismatch(message, location.where_raised(error)), None
    counts = [len(log.value) for log in logs]
    if counts[0] == counts[2] != counts[1]:
        message = f"with a subclass the op gives {counts[1]} values, not {counts[0]}"
        return converted, Mismatch(message), None
    how = other_keys(converted.value, plain.value)
    if how and not other_keys(again.value, plain.value):
        return converted, Mismatch(f"with a subclass the op {how}"), None
    values = list(zip(*(log.value for log in logs), strict=False))
    return converted, *_first_stable_difference(values, comparer, name_of)


def _first_stable_difference(
    values: list[Any], comparer: Comparer, name_of: Callable[[int], str]
) -> tuple[Mismatch | None, str | None]:
    difference, unseen = comparer.difference, None
    for index, (plain, converted, again, converted_again) in enumerate(values):
        stable = not difference(again, plain) and not difference(converted_again, converted)
        if not stable:
            unseen = f"{name_of(index)} differs from run to run, so it was not compared"
        if difference(again, plain, values=False):
            continue
        if how := difference(except_overflow(converted, plain), plain, values=stable):
            return Mismatch(f"with a subclass {name_of(index)} {how}"), unseen
        if stable and difference(converted, plain):
            unseen = f"{name_of(index)} was not compared where it overflows float16"
    return None, unseen


def located(events: list[Event], run_again: Callable[[], Log]) -> list[Event]:
    """A fault in one of torch's own backward formulas belongs to a line of the forward."""
    if not any(event.node and event.place.user is None for event in events):
        return events
    with torch.autograd.set_detect_anomaly(True, check_nan=False):
        traced = run_again().events
    rules = {event.rule for event in events}
    return [event for event in traced if event.rule in rules] or events
