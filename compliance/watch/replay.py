"""Recorded calls as descriptors."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from compliance.calls.structure import Structure, leaves
from compliance.engine.sample import Sample
from compliance.engine.subject import Subject
from compliance.engine.wording import first_line
from compliance.options import Options
from compliance.watch.packing import Parcel
from compliance.watch.snapshot import Call
from opinfo import OpInfo, SampleInput
from opinfo.samples import Make

Setting = tuple[str, str]  # a device and a dtype
UNREPEATABLE = "that fail when repeated outside their test"


class _Recorded(SampleInput):
    written: tuple[int | str, ...]


class Replay(OpInfo):
    """The calls of one op, by device and dtype.

    They are unpacked on first use, which is in a worker process, as that runs the project's code.
    """

    def __init__(self, name: str, parcels: Mapping[Setting, Sequence[Parcel]]) -> None:
        super().__init__(name, _caller_of([]), self._sample_inputs)
        del self.op
        self._parcels = parcels
        self._rehearsed: dict[Setting, list[Call]] = {}
        self._failures: dict[Setting, str] = {}

    @functools.cached_property
    def op(self) -> Any:  # type: ignore[override]
        return self._function or _caller_of(self._callees)

    def set_up(self, make: Make) -> None:
        for call in self._calls[_setting(make)][:1]:
            torch.set_default_dtype(call.default_dtype)

    def mutates_in(self, sample: SampleInput) -> tuple[str | int, ...]:
        """One call may be in place and the next not."""
        return sample.written if isinstance(sample, _Recorded) else ()

    def skip_reason(self, check: str, make: Make) -> str | None:
        setting = _setting(make)
        if self._repeatable(setting):
            return None
        return f"left out: calls {UNREPEATABLE} ({self._failures[setting]})"

    def _sample_inputs(self, make: Make) -> Iterator[SampleInput]:
        return map(self._sample, self._repeatable(_setting(make)))

    @functools.cached_property
    def _calls(self) -> dict[Setting, list[Call]]:
        return {key: self._passing(key, Parcel.open, group) for key, group in self._parcels.items()}

    @property
    def _callees(self) -> list[Any]:
        return [call.callee for calls in self._calls.values() for call in calls]

    @functools.cached_property
    def _function(self) -> Any:
        return _shared_function(self._callees)

    def _repeatable(self, setting: Setting) -> list[Call]:
        if setting not in self._rehearsed:
            self._rehearsed[setting] = self._passing(setting, self._rehearse, self._calls[setting])
        return self._rehearsed[setting]

    def _passing(
        self, setting: Setting, attempt: Callable[[Any], Call], items: Sequence[Any]
    ) -> list[Call]:
        calls = []
        for item in items:
            try:
                calls.append(attempt(item))
            except Exception as error:
                self._failures.setdefault(setting, first_line(error))
        return calls

    def _sample(self, call: Call) -> SampleInput:
        callee = () if self._function else (call.callee,)
        sample = _Recorded(*callee, *call.args, **call.kwargs)
        sample.written = tuple(w + len(callee) if isinstance(w, int) else w for w in call.written)
        return sample

    def _rehearse(self, call: Call) -> Call:
        """Raises if the call needs its test. Settles which of its tensors require grad.

        Many tests take no gradient, but their calls can still show a fault in backward.
        """
        structure = Structure()
        structure.add((call.args, call.kwargs, call.callee), "call")
        tensors = structure.tensors
        given = [tensor for tensor in tensors if tensor.requires_grad]
        if given and call.grad_enabled:
            self._run(call, backward=False)
            return call
        floats = [tensor for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()]
        for trial in filter(None, [given] if given else [floats, floats[:1]]):
            for tensor in tensors:
                tensor.requires_grad = any(tensor is other for other in trial)
            with contextlib.suppress(Exception):
                self._run(call, backward=True)
                return call
        for tensor in tensors:
            tensor.requires_grad = False
        self._run(call, backward=False)
        return call

    def _run(self, call: Call, *, backward: bool) -> None:
        sample = Sample(Subject(self, Options()), self._sample(call))
        sample.not_leaves = sample.everything  # the test's tensors may not have been leaves
        outputs = leaves(sample.call(sample.writable(sample.fresh())))
        if backward:
            ends = [end for end in outputs if isinstance(end, torch.Tensor) and end.requires_grad]
            torch.autograd.backward(ends, [torch.ones_like(end) for end in ends])


def _setting(make: Make) -> Setting:
    return make.device.type, str(make.dtype).removeprefix("torch.")


def _shared_function(callees: Sequence[Any]) -> Any:
    """The one function that all the calls go to. A module differs from call to call."""
    if not callees or any(callee is not callees[0] for callee in callees):
        return None
    if isinstance(callees[0], torch.nn.Module):
        return None
    return callees[0].apply if isinstance(callees[0], type) else callees[0]  # type: ignore[attr-defined]


def _caller_of(callees: Sequence[Any]) -> Any:
    """A function that takes the callee first, with the names and the place of its `forward`."""

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return (self.apply if isinstance(self, type) else self)(*args, **kwargs)  # type: ignore[attr-defined]

    forward = inspect.getattr_static(type(callees[0]), "forward", None) if callees else None
    return functools.wraps(forward)(call) if inspect.isfunction(forward) else call
