"""Finds a subclass that outlives its call, and spoils a later plain one."""

import functools
from collections.abc import Callable

import torch

from compliance import private
from compliance.calls.captured import Captured
from compliance.calls.results import Leaves
from compliance.calls.template import Template
from compliance.calls.walk import Walk
from compliance.engine import wording
from compliance.engine.call import Call, lasting_among, registered_in
from compliance.engine.causes import Cause, notes_on
from compliance.engine.conversions import Conversion
from compliance.engine.tracing import Trace


class Escapes:
    """With `swaps_back`, a module gets its parameters and buffers back, as in `functional_call`."""

    def __init__(self, call: Call, captured: Captured, *, swaps_back: bool) -> None:
        self._call, self._captured, self._swaps_back = call, captured, swaps_back

    def are_possible(self) -> bool:
        """Whether the latest call has left any tensor behind."""
        values, tensors = self._call.latest
        if self._call.sample.holds_objects:
            held = Walk(lasting_among(values).values()).tensors
            if len(held) != self._lasting_count or not {*map(id, held)} <= {*map(id, tensors)}:
                return True
        return self._captured.has_cached()

    def find(self, run: Callable[[], object], conversion: Conversion, kind: str) -> Cause | None:
        """`run` makes the call on tensors that are each `kind`, such as "a fake tensor"."""
        call, record = self._call, conversion.record
        try:
            self._captured.restore(caches_too=True)
            record(lambda: call(call.leaves()))
            expected = record(self._later_call)
            self._captured.restore(caches_too=True)
            first = Trace(run, conversion)
            later = Trace(self._later_call, conversion)
        finally:
            self._captured.restore(caches_too=True)
        if expected.error or first.log.error:
            return None
        if later.log.error:
            harm = f"raises {wording.first_line(later.log.error)}"
        elif not (harm := self._harm(later.log.value, expected.value)):
            return None
        message = f"{kind} outlives the call, so a later plain call {harm}"
        uses = ((step, it) for step in later.steps if step.place.user for it in step.operands)
        left = [*((s.place, it) for s, it in uses), *((None, it) for it in later.log.value or ())]
        for use, tensor in left:
            if step := first.maker_of(tensor):
                site = step.place.site or (use.site if use else None)
                notes = notes_on(step.place)
                if use and use.site and use.site != site:
                    notes += (f"the later call uses it at {wording.shown_site(use.site)}",)
                return Cause("escaped-tensor", message, site, notes)
        return Cause("escaped-tensor", message)

    def _harm(self, actual: Leaves, expected: Leaves) -> str:
        for got, wanted in zip(actual, expected, strict=False):
            if not isinstance(got, torch.Tensor) or not isinstance(wanted, torch.Tensor):
                continue
            is_other = type(got) is not type(wanted) or got.device != wanted.device
            if is_other or private.is_batched(got):
                return "returns one"
            if self._call.sample.subject.comparer.difference(got, wanted, values=False):
                return "gives another shape or dtype"
        return ""

    @functools.cached_property
    def _lasting_count(self) -> int:
        return len(Walk(lasting_among(self._fresh()).values()).tensors)

    def _fresh(self) -> list[object]:
        callee, args, kwargs = self._call.sample.snapshot.bind(self._call.leaves())
        return [*args, *kwargs.values(), callee]

    def _later_call(self) -> Leaves:
        """On plain tensors, but with the op and the modules as the latest call left them."""
        call, fresh = self._call, self._fresh()
        lasting, known = lasting_among(call.latest[0]), {*map(id, call.latest[1])}
        old, new = Walk(lasting.values()), Walk(fresh[place] for place in lasting)
        plain = {(node.root, new.path(node)): node.value for node in new.tensor_nodes}
        known |= registered_in(old) if self._swaps_back else set()
        tensors = [
            plain.get((node.root, old.path(node)), node.value)
            if id(node.value) in known
            else node.value
            for node in old.tensor_nodes
        ]
        for place, value in zip(lasting, Template(old).build(tensors), strict=True):
            fresh[place] = value
        return call.with_values(fresh)
