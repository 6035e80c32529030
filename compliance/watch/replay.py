"""Recorded calls as descriptors."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import torch

from compliance.calls.fatal import raise_if_fatal
from compliance.calls.layouts import is_inexact
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, those
from compliance.engine import plain
from compliance.engine.phases import random_cotangents
from compliance.engine.sample import Sample
from compliance.engine.subject import Subject
from compliance.engine.wording import first_line
from compliance.options import Options
from compliance.watch.packing import Call, Parcel
from opinfo import OpInfo, SampleInput
from opinfo.samples import Make

A = TypeVar("A")
B = TypeVar("B")
Op = Callable[..., object]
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
        self._rehearsed: dict[Setting, list[tuple[Call, TensorSet]]] = {}
        self._failures: dict[Setting, str] = {}

    @functools.cached_property
    def op(self) -> Op:  # type: ignore[override]
        return self._function or _caller_of(self._callees)

    def set_up(self, make: Make) -> None:
        for call in self._calls[_setting(make)][:1]:
            torch.set_default_dtype(call.default_dtype)

    def mutates_in(self, sample: SampleInput) -> tuple[str | int, ...]:
        """One call may be in place and the next not."""
        return sample.written if isinstance(sample, _Recorded) else ()

    def skip_reason(self, make: Make, derivative: str | None = None) -> str | None:
        setting = _setting(make)
        if self._repeatable(setting):
            return None
        return f"left out: calls {UNREPEATABLE} ({self._failures[setting]})"

    def _sample_inputs(self, make: Make) -> Iterator[SampleInput]:
        return (self._sample(*rehearsed) for rehearsed in self._repeatable(_setting(make)))

    @functools.cached_property
    def _calls(self) -> dict[Setting, list[Call]]:
        return {key: self._passing(key, Parcel.open, group) for key, group in self._parcels.items()}

    @functools.cached_property
    def _callees(self) -> list[Op]:
        return [call.snapshot.restore()[0] for calls in self._calls.values() for call in calls]

    @functools.cached_property
    def _function(self) -> Op | None:
        return _shared_function(self._callees)

    def _repeatable(self, setting: Setting) -> list[tuple[Call, TensorSet]]:
        if setting not in self._rehearsed:
            self._rehearsed[setting] = self._passing(setting, self._rehearse, self._calls[setting])
        return self._rehearsed[setting]

    def _passing(self, setting: Setting, attempt: Callable[[A], B], items: Sequence[A]) -> list[B]:
        calls = []
        for item in items:
            try:
                calls.append(attempt(item))
            except Exception as error:
                raise_if_fatal(error)
                self._failures.setdefault(setting, first_line(error))
        return calls

    def _sample(self, call: Call, requires_grad: TensorSet) -> SampleInput:
        snapshot = call.snapshot
        callee, args, kwargs = snapshot.bind(snapshot.as_leaves(snapshot.copies(), requires_grad))
        first = () if self._function else (callee,)
        sample = _Recorded(*first, *args, **kwargs)
        sample.written = tuple(w + len(first) if isinstance(w, int) else w for w in call.written)
        return sample

    def _rehearse(self, call: Call) -> tuple[Call, TensorSet]:
        """Raises if the call needs its test. Settles which of its tensors require grad.

        Many tests take no gradient, but their calls can still show a fault in backward.
        """
        if (given := call.snapshot.requires_grad) and call.grad_enabled:
            return self._run(call, given, backward=False)
        floats = sorted(those(call.snapshot.copies(), is_inexact) - call.snapshot.followers)
        for trial in filter(None, [given] if given else [floats, floats[:1]]):
            with contextlib.suppress(Exception):
                return self._run(call, frozenset(trial), backward=True)
        return self._run(call, NO_TENSORS, backward=False)

    def _run(self, call: Call, inputs: TensorSet, *, backward: bool) -> tuple[Call, TensorSet]:
        sample = Sample(Subject(self, Options()), self._sample(call, inputs))
        made = plain.finished_pass(sample, sample.requires_grad)
        if backward:
            plain.pull_back(made, sample.requires_grad, random_cotangents(sample, made.log.value))
        return call, inputs


def _setting(make: Make) -> Setting:
    return str(make.device), str(make.dtype).removeprefix("torch.")


def _shared_function(callees: Sequence[Op]) -> Op | None:
    """The one function that all the calls go to. A module differs from call to call."""
    if not callees or any(callee is not callees[0] for callee in callees):
        return None
    if isinstance(callees[0], torch.nn.Module):
        return None
    return callees[0].apply if isinstance(callees[0], type) else callees[0]  # type: ignore[attr-defined]


def _caller_of(callees: Sequence[Op]) -> Op:
    """A function that takes the callee first, with the names and the place of its `forward`."""

    def call(self: Op, /, *args: object, **kwargs: object) -> object:
        return (self.apply if isinstance(self, type) else self)(*args, **kwargs)  # type: ignore[attr-defined]

    forward = inspect.getattr_static(type(callees[0]), "forward", None) if callees else None
    return functools.wraps(forward)(call) if inspect.isfunction(forward) else call
