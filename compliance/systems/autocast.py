"""`autocast`: forward under autocast and backward outside it, on wide inputs and a narrow one."""

import functools
from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor

from compliance.calls.tensor_sets import those
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.engine.failures import Skip, Unavailable
from compliance.engine.phases import Seeds
from compliance.engine.sample import Op
from compliance.explaining.known_errors import UNDER_AUTOCAST
from compliance.explaining.parting import Parting, pointer_to
from compliance.explaining.recording import Moment, Recording
from compliance.explaining.traits import ON_PLAIN_TENSORS
from compliance.numerics.agreement import SAME_FUNCTION, Values
from compliance.systems import rows
from compliance.systems.converted import PLAIN, Converter, forward_and_backward
from compliance.systems.following import FollowedSystem
from compliance.systems.harness import SystemRun

_NARROW = (torch.bfloat16, torch.float16)
_LOWERINGS_SHOWN = 2


class _Autocasting(Converter):
    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self._device, self._dtype = device, dtype

    def through(self, op: Op) -> Op:
        def casting(*args: object, **kwargs: object) -> object:
            with torch.autocast(self._device.type, self._dtype):
                return op(*args, **kwargs)

        return casting


class Autocast(FollowedSystem):
    agreement = replace(SAME_FUNCTION, dtypes=False, share_of_norm=0.15)
    traits = replace(ON_PLAIN_TENSORS, own_errors=UNDER_AUTOCAST)
    takes_any_tensor = True
    leaves_tensors = focuses = False

    def runs(self, call: Call) -> Iterator[SystemRun]:
        tensors, device = call.sample.copies(), self.subject.make.device
        wide = those(tensors, lambda tensor: tensor.dtype is torch.float32)
        captured = (it for module in self.sample_set.captured.modules for it in module.parameters())
        if not wide and not any(it.dtype is torch.float32 for it in captured):
            raise Skip("there is no float32 tensor or parameter")
        if not torch.amp.is_autocast_available(device.type):
            raise Unavailable(f"this torch has no autocast on {device.type}")
        seeds, known = self.usable_seeds(call, lambda seeds: forward_and_backward(call, seeds))
        first = min(wide & call.data, default=None)
        for dtype in _NARROW if device.type == "cuda" else _NARROW[:1]:
            self._with = functools.partial(self._run, call, seeds, dtype, None)
            yield replace(self._with(Tensor.detach), known=known)
            if first is None:
                continue
            self._with = functools.partial(self._run, call, seeds, dtype, first)
            run = self._with(Tensor.detach)
            if (plain := self.record(run.expected)).error is None:
                yield replace(run, known=plain.value)
            else:
                why = f"rounded to it, the plain op raises {wording.first_line(plain.error)}"
                self.tally.note(f"`{call.sample.names[first]}` was not made {_name(dtype)}: {why}")

    def _run(
        self, call: Call, seeds: Seeds, dtype: torch.dtype, narrow: int | None, change: rows.Change
    ) -> SystemRun:
        """The plain run gets the `narrow` input rounded too, as that is no fault of the op's."""

        def answers(converter: Converter, given_as: torch.dtype) -> Values:
            tensors = call.sample.copies()
            for index in call.data - call.unconvertible:
                tensors[index] = change(tensors[index])
            if narrow is not None:
                tensors[narrow] = tensors[narrow].to(dtype).to(given_as)
            leaves = call.sample.snapshot.as_leaves(tensors, call.inputs)
            return forward_and_backward(call, seeds, converter, leaves)

        inputs = "the inputs are float32"
        if narrow is not None:
            inputs = f"`{call.sample.names[narrow]}` is {_name(dtype)} already"
        casting = _Autocasting(self.subject.make.device, dtype)
        return SystemRun(
            f"autocast is on for {_name(dtype)}, and {inputs}",
            lambda: answers(casting, dtype),
            lambda: answers(PLAIN, torch.float32),
            frozenset() if narrow is None else frozenset({narrow}),
        )

    def really_differs(self, run: SystemRun) -> Exception | str | None:
        """Rounding may by chance tip a value over a kink. Then like values do not show it."""
        how = super().really_differs(run)
        if not isinstance(how, str) or not self._stays_finite(run):
            return how
        for change in (rows.flipped, rows.scaled):
            other = self._with(change)
            if self.record(other.expected).error or super().really_differs(other):
                return how
        self.tally.note(f"{how}, but on no like values, so that was taken for rounding at a kink")
        return None

    def _stays_finite(self, run: SystemRun) -> bool:
        actual, expected = (self.record(it).value or {} for it in (run.actual, run.expected))
        return rows.is_as_finite(actual, expected)

    def refusal(self, run: SystemRun, error: Exception) -> Cause:
        cause = super().refusal(run, error)
        if cause.rule == "system-error" and "float16" in str(error):  # the op's own validation
            return replace(cause, rule="mixed-dtypes")
        return cause

    def wrong_answer(self, run: SystemRun, how: str) -> Cause:
        cause = super().wrong_answer(run, how)
        if cause.rule == "precision-lost" and not self._stays_finite(run):
            return replace(cause, rule="overflow")
        return cause

    def cause_at(self, parting: Parting, under: Recording, how: str) -> Cause:
        if (moment := parting.shown_by) is None:
            return parting.cause("precision-lost", "autocast", how)
        # Only here: elsewhere an infinity may be meant, as in a mask for attention.
        is_finite = all(rows.is_finite(it.value) for it in moment.results)
        lowerings = (it for it in _lowerings(moment, under) if it.place != parting.place)
        notes = [note for it in lowerings for note in pointer_to(it, "`{}` made the values narrow")]
        rule = "precision-lost" if is_finite else "overflow"
        return parting.cause(rule, "autocast", how, *list(dict.fromkeys(notes))[:_LOWERINGS_SHOWN])


def _lowerings(last: Moment, under: Recording) -> Iterator[Moment]:
    """The steps on the way to it that gave a narrow result where they might not, latest first."""
    wanted = {id(it.tensor) for it in last.operands}
    for moment in reversed(under.moments):
        if any(id(it.tensor) in wanted for it in moment.results):
            wanted |= {id(it.tensor) for it in moment.operands}
            are_narrow = [it.value.dtype in _NARROW for it in moment.operands]
            if moment.results[0].value.dtype in _NARROW and not (are_narrow and all(are_narrow)):
                yield moment


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


CHECK = Autocast
