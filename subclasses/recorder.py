"""The log of one run: faults that happened, and writes that another mix could turn into faults."""

import re
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch

from subclasses import location, private
from subclasses.location import Place

# How torch words a read of memory that a wrapper does not have.
_RAW_READ = re.compile(
    r"Cannot access data pointer|data is not allocated yet|is not supported for tensor subclasses"
)


@dataclass(frozen=True)
class Event:
    """A rule was broken."""

    rule: str
    operator: str | None
    place: Place
    node: str | None = None  # the autograd node that was running
    node_origin: Place | None = None  # the forward line that made it, under anomaly mode
    written_input: int | None = None  # which of the run's inputs was written
    cpp_stack: Any = field(default=None, compare=False)


class SuspectWrite(NamedTuple):
    """A wrapper was written from an operand that derives from inputs it does not derive from."""

    target: int  # the inputs that it derives from, as in `Wrapper.origins`
    call: Hashable


class Log:
    __slots__ = ("error", "events", "meets_scratch", "suspects", "trace", "value")

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.suspects: list[SuspectWrite] = []
        self.trace: list[str] = []  # every operator that met a wrapper
        self.meets_scratch = False  # whether one of them had a plain operand that was written to
        self.value: Any = None
        self.error: Exception | None = None


class Recorder:
    """Shared by the wrappers of one forward pass and of the backward passes through it.

    Outside `record` they act as plain tensors, so one that an op has cached misleads no later run.
    """

    __slots__ = ("inputs", "log")

    def __init__(self) -> None:
        self.log: Log | None = None
        self.inputs: Sequence[torch.Tensor] = ()

    def record(self, action: Callable[..., Any], *args: Any) -> Log:
        """Runs `action(*args)`. The log holds what it returned or raised."""
        log = self.log = Log()
        try:
            log.value = action(*args)
        except Exception as error:
            log.error = error
            if is_raw_read(error):
                operator = private.operator_that_raised(error)
                log.events.append(Event("data-access", operator, location.where_raised(error)))
        finally:
            self.log = None
        return log

    def note(self, rule: str, operator: str, written: torch.Tensor | None = None) -> None:
        if self.log is None:
            return
        node, place = private.current_node(), location.here()
        if _is_torchs_own_affair(place, node, rule, operator):
            return
        stack = private.node_creation_stack(node) if node else None
        origin = location.in_formatted_stack(stack) if stack else None
        target = None if written is None else self._input_aliasing(written)
        name = node.name() if node else None
        event = Event(rule, operator, place, name, origin, target, private.capture_cpp_stack())
        self.log.events.append(event)

    def suspect(self, operator: str, target: int) -> None:
        if self.log is not None:
            self.log.suspects.append(SuspectWrite(target, (operator, location.running_line())))

    def _input_aliasing(self, tensor: torch.Tensor) -> int | None:
        storage = private.storage_id(tensor)
        storages = [private.storage_id(given) for given in self.inputs]
        return storages.index(storage) if storage and storage in storages else None


def _is_torchs_own_affair(place: Place, node: Any, rule: str, operator: str) -> bool:
    """Control flow reads its predicate, and a `backward()` of ours adds to what `.grad` held."""
    if place.in_torch is not None and "_higher_order_ops" in place.in_torch.file:
        return True
    if place.user is not None or node is None:
        return False
    repeats_forward = rule == "data-dependent" and "index_put" in operator
    return repeats_forward or node.name().endswith("AccumulateGrad")


def is_raw_read(error: Exception) -> bool:
    return isinstance(error, RuntimeError) and bool(_RAW_READ.search(str(error)))
