"""Reads each new call of a watched op, and copies those that the journal wants."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from compliance.engine.wording import first_line
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE, DTYPES
from compliance.watch import private
from compliance.watch.fingerprints import Glance, Shortcuts, glancer
from compliance.watch.journal import Heading, Journal, Key, Page, Test
from compliance.watch.scope import Scope
from compliance.watch.shortcuts import any_call
from compliance.watch.snapshot import FrozenCall, Snapshot
from compliance.watch.traits import LAZY, Modules, Walk

MIB = 2**20
_MOST_READ_IN_A_TEST = 100  # distinct calls of one op; past that a test is a loop over sizes
_TOO_MANY = f"after the first {_MOST_READ_IN_A_TEST} different ones in a test"


class Limits(NamedTuple):
    calls: int  # kept of each op
    size: float  # of a call, in bytes
    tensors: int  # of a module whose parts are watched too


class _Reading(NamedTuple):
    heading: Heading
    key: Key
    snapshot: Snapshot | None


class Recorder:
    def __init__(self, limits: Limits, scope: Scope) -> None:
        self.journal: Journal[FrozenCall] = Journal()
        self._glances: set[Glance] = set()
        self.shortcuts: Shortcuts = {}
        self.if_new = glancer(self._glances, self.shortcuts)
        self._most_calls, self._size_cap, self._most_tensors = limits
        self._scope = scope
        self._test: Test | None = None
        self._reads: dict[str, int] = {}
        self._modules: Modules = {}  # those inside the call that is running

    def attend(self, test: Test | None) -> None:
        """Calls are recorded only during a test."""
        self._test = test
        self._glances.clear()
        self.shortcuts.clear()
        self._reads.clear()

    def call(
        self,
        op: str,
        callee: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        run: Callable[..., Any],
        leading: tuple[Any, ...],
        glance: Glance,
    ) -> Any:
        """Returns `run(*leading, *args, **kwargs)`, which does the work of calling `callee`."""
        __tracebackhide__ = True
        if (test := self._test) is None:
            return run(*leading, *args, **kwargs)
        # The layers of a model are often alike, and reading the model has given their traits.
        walked = self._modules.get(id(callee))
        if walked and walked[2] != glance[0][1:]:  # its attributes have been changed since
            walked = None
            self._modules.pop(id(callee), None)
        alike = ((op, walked[1]), glance[1]) if walked else glance
        if alike in self._glances:
            self._glances.add(glance)
            return run(*leading, *args, **kwargs)
        if tracer := private.what_is_tracing():
            self.journal.unread.setdefault(op, set()).add(f"under {tracer}")
            return run(*leading, *args, **kwargs)
        is_outermost = not self._modules
        try:
            reading = self._unnoticed(op, self._read, op, test, callee, args, kwargs)
            result = run(*leading, *args, **kwargs)  # a call that raises goes no further
        finally:
            if is_outermost:
                self._modules.clear()
        if isinstance(reading, _Reading):
            page = self._note(reading)
            if reading.snapshot is not None:
                self._unnoticed(op, self._keep, page, reading, test, result)
        elif reading is not None:
            self.journal.unread.setdefault(op, set()).add(reading)
        if reading is _TOO_MANY:
            self.shortcuts[op] = any_call
        elif reading is not LAZY:  # the next call looks the same, but has its parameters
            self._glances.update((glance, alike))
        return result

    def _unnoticed(self, op: str, work: Callable[..., Any], *arguments: Any) -> Any:
        """Whatever a call holds, reading it must not change the test."""
        try:
            with private.without_function_modes():
                return work(*arguments)
        except Exception as error:
            reason = f"that cannot be copied ({first_line(error)})"
            self.journal.unread.setdefault(op, set()).add(reason)

    def _read(
        self, op: str, test: Test, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> _Reading | str:
        """What there is to keep of a call that is about to run, or else why there is nothing."""
        reads = self._reads[op] = self._reads.get(op, 0) + 1
        if reads > _MOST_READ_IN_A_TEST:
            return _TOO_MANY
        own = (callee,) if isinstance(callee, Module) else ()
        if own and self._is_whole_model(callee):
            return (
                f"of a module with over {self._most_tensors} parameters and buffers, "
                "whose parts are watched (--compliance-watch-tensors)"
            )
        traits = Walk(self._modules).traits_of((*args, *kwargs, *kwargs.values(), *own))
        if traits.obstacle or not traits.kinds:
            return traits.obstacle or "without a tensor"
        is_trivial = traits.most_elements < 2 or traits.has_empty_tensor
        key = Key(is_trivial, traits.size, traits.options, traits.numbers, traits.shapes)
        heading = _heading(op, traits.kinds)
        if heading.device == "cuda" and torch.cuda.is_current_stream_capturing():
            return "under CUDA graph capture"
        page = self.journal.pages.get(heading)
        if key.size > self._size_cap or not (page is None or page.wants(key, test)):
            return _Reading(heading, key, None)
        snapshot = Snapshot(callee, args, kwargs, self._size_cap, self._scope.test_modules)
        return _Reading(heading, key, snapshot)

    def _is_whole_model(self, module: Module) -> bool:
        """One takes milliseconds to copy, and many minutes to check."""
        if id(module) in self._modules:  # it is part of a call that has been read
            return False
        is_large = private.holds_more_tensors(module, self._most_tensors)
        return is_large and self._scope.may_leave_to_parts(module)

    def _note(self, reading: _Reading) -> Page[FrozenCall]:
        if (page := self.journal.pages.get(reading.heading)) is None:
            page = self.journal.pages[reading.heading] = Page(self._most_calls)
        page.seen.add(reading.key)
        if reading.key.size > self._size_cap:
            cap = f"{self._size_cap / MIB:g} MiB"
            page.left_out.add(f"over the size cap of {cap} (--compliance-watch-size)")
        return page

    def _keep(self, page: Page[FrozenCall], reading: _Reading, test: Test, result: Any) -> None:
        heading, key, snapshot = reading
        assert snapshot is not None
        page.keep(key, test, snapshot.finish(result, named_in_place=heading.op.endswith("_")))


@functools.cache
def _heading(op: str, kinds: tuple[tuple[str, torch.dtype], ...]) -> Heading:
    """A call's results go under the dtype of its first float, and its first accelerator."""
    device = next((device for device, _ in kinds if device != "cpu"), DEFAULT_DEVICE)
    dtypes = [str(dtype).removeprefix("torch.") for _, dtype in kinds]
    known = [name for name in dtypes if name in DTYPES]
    inexact = [name for name in known if "float" in name or "complex" in name]
    return Heading(op, device, [*inexact, *known, DEFAULT_DTYPE][0])


private.never_compile(Recorder.call, Recorder._note, private.own_values, private.what_is_tracing)
