"""Reads each new call of a watched op, and copies those that the journal wants."""

import os
import pickle
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.nn import Module

from compliance.calls.kinds import MODULE
from compliance.calls.snapshot import Before
from compliance.calls.walk import Node, Walk
from compliance.engine.wording import first_line
from compliance.private import without_function_modes
from compliance.project.devices import setting_of
from compliance.project.files import write_atomically
from compliance.watch import private
from compliance.watch.fingerprints import Fingerprint, fingerprinter
from compliance.watch.journal import Heading, Journal, Key, Page, Test
from compliance.watch.packing import Call, Parcel, pack
from compliance.watch.scope import Scope
from compliance.watch.traits import LAZY, traits_of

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
    before: Before | None


class _WalkWithoutProbes(Walk):
    """It leaves out the hooks that `test_modules` define, as a test's probes are not the op's."""

    def __init__(self, values: list[Any], test_modules: Container[str | None]) -> None:
        self._test_modules = test_modules
        super().__init__(values)

    def _attributes(self, node: Node) -> dict[str, Any]:
        found = super()._attributes(node)
        for name in private.MODULE_HOOKS.intersection(found) if node.kind is MODULE else ():
            hooks = found[name] = found[name].copy()
            for key, hook in list(hooks.items()):
                if getattr(hook, "__module__", None) in self._test_modules:
                    del hooks[key]
        return found


class Recorder:
    def __init__(self, limits: Limits, scope: Scope) -> None:
        self.journal: Journal[Call] = Journal()
        self._known: set[Fingerprint] = set()
        self.if_new = fingerprinter(self._known)
        self._limits, self._scope = limits, scope
        self._test: Test | None = None
        self._reads: Counter[str] = Counter()
        self._read_in_test: set[object] = set()  # keys, and callees as in a fingerprint
        self._process = self._writer = os.getpid()
        self._from_forks = Path(tempfile.mkdtemp(prefix="compliance-"))

    def attend(self, test: Test | None) -> None:
        """Calls are recorded only during a test."""
        self._test = test
        self._known.clear()
        self._reads.clear()
        self._read_in_test.clear()

    def close(self) -> Journal[Parcel]:
        journal = pack(self.journal, self._scope)
        for file in sorted(self._from_forks.glob("*.calls")):
            journal.merge(pickle.loads(file.read_bytes()))
        shutil.rmtree(self._from_forks, ignore_errors=True)
        self.journal = Journal()
        return journal

    def call(
        self,
        op: str,
        callee: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        run: Callable[[], Any],
        fingerprint: Fingerprint,
    ) -> Any:
        """Returns `run()`, which does the work of calling `callee`."""
        __tracebackhide__ = True
        if (test := self._test) is None:
            return run()
        if self._writer != os.getpid():  # the calls so far are the parent's
            self._writer, self.journal = os.getpid(), Journal()
        if tracer := private.what_is_tracing():
            self._unnoticed(op, self._note, op, f"under {tracer}", test, callee, None)
            return run()
        reading = self._unnoticed(op, self._read, op, test, callee, args, kwargs, fingerprint[0])
        result = run()  # a call that raises goes no further
        self._unnoticed(op, self._note, op, reading, test, callee, result)
        if reading is not LAZY:  # the next call looks the same, but has its parameters
            self._known.add(fingerprint)
        return result

    def _unnoticed(self, op: str, work: Callable[..., Any], *arguments: Any) -> Any:
        """Whatever a call holds, reading it must not change the test."""
        try:
            with without_function_modes():
                return work(*arguments)
        except Exception as error:
            reason = f"that cannot be copied ({first_line(error)})"
            self.journal.unread.setdefault(op, set()).add(reason)

    def _read(
        self, op: str, test: Test, callee: Any, args: Any, kwargs: dict[str, Any], identity: object
    ) -> _Reading | str:
        """What there is to keep of a call that is about to run, or else why there is nothing."""
        if self._reads[op] >= _MOST_READ_IN_A_TEST:
            return _TOO_MANY
        walk = _WalkWithoutProbes([*args, *kwargs.values(), callee], self._scope.test_modules)
        key, most = traits_of(walk, kwargs), self._limits.tensors
        # The layers of a model are often alike, and count once.
        self._reads[op] += identity in self._read_in_test or key not in self._read_in_test
        self._read_in_test.update((identity, key))
        if isinstance(key, str) or not walk.tensors:
            return key if isinstance(key, str) else "without a tensor"
        if len(walk.tensors) > most and self._is_whole_model(callee):
            return (
                f"of a module with over {most} parameters and buffers, "
                "whose parts are watched (--compliance-watch-tensors)"
            )
        heading = Heading(op, *setting_of(walk.tensors))
        if heading.device.startswith("cuda") and torch.cuda.is_current_stream_capturing():
            return "under CUDA graph capture"
        page = self.journal.pages.get(heading)
        is_wanted = key.size <= self._limits.size and (page is None or page.wants(key, test))
        return _Reading(heading, key, Before(walk, [*kwargs]) if is_wanted else None)

    def _is_whole_model(self, callee: Any) -> bool:
        """One takes milliseconds to copy, and many minutes to check."""
        if not isinstance(callee, Module):
            return False
        is_large = len([*callee.parameters(), *callee.buffers()]) > self._limits.tensors
        return is_large and self._scope.may_leave_to_parts(callee)

    def _note(
        self, op: str, reading: _Reading | str | None, test: Test, callee: Any, result: Any
    ) -> None:
        journal = self.journal
        if isinstance(reading, str):
            journal.unread.setdefault(op, set()).add(reading)
        elif reading is not None:
            heading, key, before = reading
            page = journal.pages.setdefault(heading, Page(self._limits.calls))
            page.seen.add(key)
            if key.size > self._limits.size:
                cap = f"{self._limits.size / MIB:g} MiB"
                page.left_out.add(f"over the size cap of {cap} (--compliance-watch-size)")
            if before is not None:
                # torch makes a Function return what it marks as dirty.
                written = before.written(result, in_place=op.endswith("_"))
                with_grad = torch.is_grad_enabled() or isinstance(callee, type)
                page.keep(
                    key, test, Call(before.snapshot, written, with_grad, torch.get_default_dtype())
                )
                journal.answered |= self._scope.specs_of(callee)
        if self._writer != self._process:  # a fork may end at any moment, and without a word
            self.journal = Journal()
            write_atomically(
                self._from_forks / f"{uuid.uuid4()}.calls", pickle.dumps(pack(journal, self._scope))
            )


private.never_compile(Recorder.call, Recorder._unnoticed)
