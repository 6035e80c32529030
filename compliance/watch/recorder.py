"""Sees every call of a watched op, and copies those that the journal wants."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch

from compliance.engine.wording import first_line
from compliance.watch import private
from compliance.watch.journal import Heading, Journal, Page, Test
from compliance.watch.snapshot import LAZY, Call, Snapshot, obstacle, setting_of
from compliance.watch.traits import Key, Traits, glance

MIB = 2**20
_MOST_READ_IN_A_TEST = 100  # distinct calls of one op; past that a test is a loop over sizes


class _Reading(NamedTuple):
    heading: Heading
    key: Key
    snapshot: Snapshot | None


class Recorder:
    def __init__(self, most_calls: int, size_cap: float) -> None:
        self.journal: Journal[Call] = Journal()
        self._most_calls = most_calls
        self._size_cap = size_cap
        self._test: Test | None = None
        self._glances: set[Hashable] = set()
        self._reads: dict[str, int] = {}
        self._modules: dict[int, Traits] = {}  # those inside the call that is running

    def attend(self, test: Test | None) -> None:
        """Calls are recorded only during a test."""
        self._test = test
        self._glances.clear()
        self._reads.clear()

    def call(
        self,
        op: str,
        callee: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        run: Callable[..., Any],
        leading: tuple[Any, ...],
    ) -> Any:
        """Returns `run(*leading, *args, **kwargs)`, which does the work of calling `callee`."""
        __tracebackhide__ = True
        if (test := self._test) is None:
            return run(*leading, *args, **kwargs)
        try:
            if private.has_function_mode():
                with private.without_function_modes():
                    seen = glance(callee, args, kwargs)
            else:
                seen = glance(callee, args, kwargs)
            is_new = seen not in self._glances
        except Exception:  # an unhashable module, or a tensor without a shape
            seen, is_new = object(), True
        if not is_new:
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
            self._unnoticed(op, self._note, reading, test, result)
        elif reading is not None:
            self.journal.unread.setdefault(op, set()).add(reading)
        if reading is not LAZY:  # the next call looks the same, but has its parameters
            self._glances.add(seen)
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
            return f"after the first {_MOST_READ_IN_A_TEST} different ones in a test"
        traits = Traits(self._modules).add((*args, *kwargs, *kwargs.values()))
        if isinstance(callee, torch.nn.Module):
            traits.add([callee])
        if reason := obstacle(traits.tensors) if traits.tensors else "without a tensor":
            return reason
        key, heading = traits.key(), Heading(op, *setting_of(traits.tensors))
        if heading.device == "cuda" and torch.cuda.is_current_stream_capturing():
            return "under CUDA graph capture"
        page = self.journal.pages.get(heading)
        is_wanted = key.size <= self._size_cap and (page is None or page.wants(key, test))
        snapshot = Snapshot(callee, args, kwargs, self._size_cap) if is_wanted else None
        return _Reading(heading, key, snapshot)

    def _note(self, reading: _Reading, test: Test, result: Any) -> None:
        heading, key, snapshot = reading
        if (page := self.journal.pages.get(heading)) is None:
            page = self.journal.pages[heading] = Page(self._most_calls)
        page.seen.add(key)
        if key.size > self._size_cap:
            cap = f"{self._size_cap / MIB:g} MiB"
            page.left_out.add(f"over the size cap of {cap} (--compliance-watch-size)")
        elif snapshot is not None:
            page.keep(key, test, snapshot.finish(result, named_in_place=heading.op.endswith("_")))


private.never_compile(Recorder.call, private.what_is_tracing)
