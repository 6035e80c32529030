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
    submodule: str | None = field(default=None, compare=False)  # such as "layers.16.mlp"
    cpp_stack: Any = field(default=None, compare=False)


class SuspectWrite(NamedTuple):
    """A wrapper was written from an operand that derives from inputs it does not derive from."""

    target: int  # the inputs that it derives from, as in `Wrapper.origins`
    call: tuple[str, Any, Any]  # the operator, its `running_line`, and the user's line
    submodule: str | None


class Log:
    __slots__ = ("calls", "error", "events", "meets_scratch", "suspects", "trace", "value")

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.suspects: list[SuspectWrite] = []
        self.trace: list[str] = []  # every operator that met a wrapper
        self.calls: list[tuple[Hashable, list[int]]] = []  # in a survey: a site, and its origins
        self.meets_scratch = False  # whether one of them had a plain operand that was written to
        self.value: Any = None
        self.error: Exception | None = None


class Recorder:
    """Shared by the wrappers of one forward pass and of the backward passes through it.

    Outside `record` they act as plain tensors, so one that an op has cached misleads no later run.
    """

    __slots__ = ("_names", "inputs", "is_surveying", "log")

    def __init__(self) -> None:
        self.log: Log | None = None
        self.inputs: Sequence[torch.Tensor] = ()
        self.is_surveying = False  # it then logs where each operator is called, which is slow
        self._names: dict[int, str] = {}  # of the submodules, by id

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
        known = name, origin, target, self._submodule()
        self.log.events.append(Event(rule, operator, place, *known, private.capture_cpp_stack()))

    def suspect(self, operator: str, target: int) -> None:
        if self.log is not None:
            call = operator, location.running_line(), location.running_line(users_only=True)
            self.log.suspects.append(SuspectWrite(target, call, self._submodule()))

    def survey(self, operator: str, origins: list[int]) -> None:
        if self.log is not None:
            node = private.current_node()
            site = operator, location.running_line(users_only=True), node and node.name()
            self.log.calls.append((site, origins))

    def _submodule(self) -> str | None:
        if len(modules := location.running_modules()) < 2:
            return None
        if id(modules[0]) not in self._names:
            self._names = {id(module): name for name, module in modules[-1].named_modules()}
        return self._names.get(id(modules[0]))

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
