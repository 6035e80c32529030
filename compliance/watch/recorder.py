"""Reads each new call of a watched op, and copies those that the journal wants."""

import os
import pickle
import shutil
import tempfile
import uuid
from collections import OrderedDict
from collections.abc import Callable, Collection, Container
from pathlib import Path
from typing import NamedTuple, TypeVar

import torch
from torch.nn import Module

from compliance.calls.kinds import MODULE
from compliance.calls.snapshot import Before
from compliance.calls.walk import Walk
from compliance.engine.wording import first_line
from compliance.private import without_function_modes
from compliance.project.devices import setting_of
from compliance.project.files import write_atomically
from compliance.watch import private
from compliance.watch.fingerprints import Fingerprint, fingerprint_of, fingerprinter
from compliance.watch.journal import Heading, Journal, Key, Page, Test
from compliance.watch.packing import Call, Parcel, pack
from compliance.watch.scope import Scope
from compliance.watch.traits import LAZY, Traits, key_of, traits_of

MIB = 2**20
_MOST_READ_IN_A_TEST = 100  # distinct calls of one op; past that a test is a loop over sizes
_TOO_MANY = f"after the first {_MOST_READ_IN_A_TEST} different ones in a test"


class Limits(NamedTuple):
    calls: int  # kept of each op
    size: float  # of a call, in bytes
    tensors: int  # of a module whose parts are watched too


_Done = TypeVar("_Done")
_Reading = tuple[Heading, Key, Before | None]


class _WalkWithoutProbes(Walk):
    """It leaves out the hooks that `test_modules` define, as a test's probes are not the op's."""

    def __init__(self, values: list[object], test_modules: Container[str | None]) -> None:
        self._test_modules = test_modules
        super().__init__(values)

    def _module_attributes(self, module: Module) -> dict[str, object]:
        found = super()._module_attributes(module)
        for name in private.MODULE_HOOKS & found.keys():
            found[name] = OrderedDict(
                (key, hook)
                for key, hook in vars(module)[name].items()
                if getattr(hook, "__module__", None) not in self._test_modules
            )
        return found


class Recorder:
    def __init__(self, limits: Limits, scope: Scope) -> None:
        self.journal: Journal[Call] = Journal()
        self._known: set[Fingerprint] = set()
        self.if_new = fingerprinter(self._known)
        self._limits, self._scope = limits, scope
        self._test: Test | None = None
        self._reads: dict[str, set[object]] = {}  # the different calls of each op in this test
        # Where each part of the running module is: that module's traits, and a place in its walk.
        self._places: dict[Fingerprint, tuple[Traits, int]] = {}
        self._traits_at: dict[object, Traits | str] = {}
        self._process = self._writer = os.getpid()
        self._from_forks = Path(tempfile.mkdtemp(prefix="compliance-"))

    def attend(self, test: Test | None) -> None:
        """Calls are recorded only during a test."""
        self._test = test
        self._known.clear()
        self._reads.clear()

    def close(self) -> Journal[Parcel]:
        journal, self.journal = pack(self.journal, self._scope), Journal()
        for file in sorted(self._from_forks.glob("*.calls")):
            journal.merge(pickle.loads(file.read_bytes()))
        shutil.rmtree(self._from_forks, ignore_errors=True)
        return journal

    def call(
        self,
        op: str,
        call: list[object],
        keywords: Collection[str],
        run: Callable[[], object],
        new: Fingerprint,
    ) -> object:
        """Returns `run()`. `call` holds the arguments, the keywords' values, and the callee."""
        __tracebackhide__ = True
        if self._test is None:
            return run()
        if self._writer != os.getpid():  # the calls so far are the parent's
            self._writer, self.journal = os.getpid(), Journal()
        is_outermost, tracer = not self._places, private.what_is_tracing()
        try:
            reading = f"under {tracer}" if tracer else _unnoticed(self._read, op, call, keywords)
            result = run()  # a call that raises goes no further
        finally:
            if is_outermost:
                self._places.clear()
        why_not = (
            reading
            if isinstance(reading, str)
            else _unnoticed(self._keep, *reading, call[-1], result)
        )
        if why_not:
            self.journal.unread.setdefault(op, set()).add(why_not)
        if self._writer != self._process:  # a fork may end at any moment, and without a word
            _unnoticed(self._hand_to_parent)
        if not tracer and reading is not LAZY:  # after that, it looks the same but has parameters
            self._known.add(new)
        return result

    def _read(self, op: str, call: list[object], keywords: Collection[str]) -> _Reading | str:
        """What there is to keep of a call that is about to run, or else why there is nothing."""
        *values, callee = call
        if len(reads := self._reads.setdefault(op, set())) >= _MOST_READ_IN_A_TEST:
            return _TOO_MANY
        is_part = bool(self._places)
        own = self._traits_of_module(callee) if isinstance(callee, Module) else Traits()
        given = traits_of(Walk(values), keywords)
        reads.add((given, own) if is_part else object())  # a model's layers are often alike
        if isinstance(given, str) or isinstance(own, str):
            return given if isinstance(given, str) else str(own)
        if not given.shapes + own.shapes:
            return "without a tensor"
        if len(own.shapes) > self._limits.tensors and self._scope.may_leave_to_parts(callee):
            return (
                f"of a module with over {self._limits.tensors} parameters and buffers, "
                "whose parts are watched (--compliance-watch-tensors)"
            )
        heading, key = Heading(op, *setting_of(*given.kinds, *own.kinds)), key_of(given, own)
        if heading.device.startswith("cuda") and torch.cuda.is_current_stream_capturing():
            return "under CUDA graph capture"
        page, test = self.journal.pages.get(heading), self._test
        if key.size > self._limits.size or (page and test and not page.wants(key, test)):
            return heading, key, None
        return heading, key, Before(_WalkWithoutProbes(call, self._scope.test_modules), [*keywords])

    def _traits_of_module(self, module: Module) -> Traits | str:
        """Tests build the same models over and over, so a model's parts are read only once."""
        if (place := self._places.get(fingerprint_of(module))) in self._traits_at:
            return self._traits_at[place]
        traits = traits_of(walk := _WalkWithoutProbes([module], self._scope.test_modules))
        if place:
            self._traits_at[place] = traits
        elif not isinstance(traits, str):
            parts = ((i, node.value) for i, node in enumerate(walk.nodes) if node.kind is MODULE)
            self._places.update({fingerprint_of(part): (traits, index) for index, part in parts})
        return traits

    def _keep(
        self, heading: Heading, key: Key, before: Before | None, callee: object, result: object
    ) -> None:
        page = self.journal.pages.setdefault(heading, Page(self._limits.calls))
        page.seen.add(key)
        if key.size > self._limits.size:
            cap = f"{self._limits.size / MIB:g} MiB"
            page.left_out.add(f"over the size cap of {cap} (--compliance-watch-size)")
        if before is not None and self._test is not None:
            # torch makes a Function return what it marks as dirty.
            written = before.written(result, in_place=heading.op.endswith("_"))
            state = torch.is_grad_enabled() or isinstance(callee, type), torch.get_default_dtype()
            page.keep(key, self._test, Call(before.snapshot, written, *state))
            self.journal.answered |= self._scope.specs_of(callee)

    def _hand_to_parent(self) -> None:
        journal, self.journal = pack(self.journal, self._scope), Journal()
        write_atomically(self._from_forks / f"{uuid.uuid4()}.calls", pickle.dumps(journal))


def _unnoticed(work: Callable[..., _Done], *arguments: object) -> _Done | str:
    """Whatever a call holds, reading it must not change the test."""
    try:
        with without_function_modes():
            return work(*arguments)
    except Exception as error:
        return f"that cannot be copied ({first_line(error)})"


private.never_compile(Recorder.call, _unnoticed)
