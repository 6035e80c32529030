"""Sees every call of a watched op, and copies those that the journal wants."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from typing import Any

import torch

from compliance.engine.wording import first_line
from compliance.watch import private
from compliance.watch.journal import Heading, Journal, Page, Test
from compliance.watch.snapshot import Call, Snapshot, obstacle, setting_of
from compliance.watch.traits import Traits, glance

MIB = 2**20
_MOST_READ_IN_A_TEST = 100  # distinct calls of one op; past that a test is a loop over sizes


class Recorder:
    def __init__(self, most_calls: int, size_cap: float) -> None:
        self.journal: Journal[Call] = Journal()
        self._most_calls = most_calls
        self._size_cap = size_cap
        self._test: Test | None = None
        self._glances: set[Hashable] = set()
        self._reads: Counter[str] = Counter()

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
        test, seen, finish = self._test, None, None
        if test is not None and (tracer := private.what_is_tracing()):
            self.journal.unread.setdefault(op, set()).add(f"under {tracer}")
        elif test is not None:
            try:
                if private.has_function_mode():
                    with private.without_function_modes():
                        seen = glance(callee, args, kwargs)
                else:
                    seen = glance(callee, args, kwargs)
                is_new = seen not in self._glances
            except Exception:  # an unhashable module, or a tensor without a shape
                seen, is_new = None, True
            if is_new:
                with self._unnoticed(op):
                    finish = self._read(op, test, callee, args, kwargs)
        result = run(*leading, *args, **kwargs)  # a call that raises goes no further
        if finish is not None:
            with self._unnoticed(op):
                if finish(result) and seen is not None:
                    self._glances.add(seen)
        return result

    @contextlib.contextmanager
    def _unnoticed(self, op: str) -> Iterator[None]:
        """Whatever a call holds, reading it must not change the test."""
        try:
            with private.without_function_modes():
                yield
        except Exception as error:
            reason = f"that cannot be copied ({first_line(error)})"
            self.journal.unread.setdefault(op, set()).add(reason)

    def _read(
        self, op: str, test: Test, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Callable[[Any], bool]:
        """Gives what to do with the result. That says whether like calls can be passed over."""
        self._reads[op] += 1
        traits = Traits((args, kwargs, callee) if self._reads[op] <= _MOST_READ_IN_A_TEST else ())
        if reason := self._reason_to_pass(op, traits.tensors):
            self.journal.unread.setdefault(op, set()).add(reason)
            return lambda result: not any(map(torch.nn.parameter.is_lazy, traits.tensors))
        key, heading = traits.key(), Heading(op, *setting_of(traits.tensors))
        page = self.journal.pages.get(heading) or Page(self._most_calls)
        is_wanted = key.size <= self._size_cap and page.wants(key, test)
        snapshot = Snapshot(callee, args, kwargs, self._size_cap) if is_wanted else None

        def finish(result: Any) -> bool:
            page = self.journal.pages.setdefault(heading, Page(self._most_calls))
            page.seen.add(key)
            if key.size > self._size_cap:
                cap = f"{self._size_cap / MIB:g} MiB"
                page.left_out.add(f"over the size cap of {cap} (--compliance-watch-size)")
            elif snapshot is not None:
                page.keep(key, test, snapshot.finish(result, named_in_place=op.endswith("_")))
            return True

        return finish

    def _reason_to_pass(self, op: str, tensors: list[torch.Tensor]) -> str | None:
        if self._reads[op] > _MOST_READ_IN_A_TEST:
            return f"after the first {_MOST_READ_IN_A_TEST} different ones in a test"
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return "under CUDA graph capture"
        return obstacle(tensors) if tensors else "without a tensor"


private.never_compile(Recorder.call, private.what_is_tracing)
