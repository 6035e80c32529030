"""Listens to a subclass's handlers during one run. It is slow, and only explains a failure."""

import contextlib
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch

from compliance import private
from compliance.engine.following import following
from compliance.systems.subclass.plain_calls import PlainCall, stand_in
from compliance.systems.subclass.private import DISPATCH, decomposition_of, handlers_of
from compliance.systems.subclass.tested import Tested
from subclasses import location
from subclasses.location import Owner, Place, Site
from subclasses.private import as_in_a_kernel

_SAYS_MISSING = re.compile(
    r"(not|n't) (yet )?(implement|support|handle)|un(implemented|supported|handled)"
    r"|no (handler|implementation|rule)",
    re.IGNORECASE,
)


@dataclass
class Handled:
    """One call of `__torch_dispatch__` or `__torch_function__`."""

    function: Any
    is_dispatched: bool
    caller: Place
    lines: list[Site] = field(default_factory=list)  # of the subclass, in the order they ran
    is_missing: bool = False
    decomposition: str | None = None  # of one that is missing, as code
    error: Exception | None = None
    wrong: str | None = None  # how its result differs from the plain operator's

    @property
    def operator(self) -> str:
        if self.is_dispatched:
            return str(self.function)
        name = torch.overrides.resolve_name(self.function)
        return name or str(getattr(self.function, "__qualname__", self.function))


class Listener:
    """It stands in for an operator that is missing, so that one run finds them all."""

    def __init__(self, tested: Tested) -> None:
        self.calls: list[Handled] = []  # in the order they ended, so the innermost first
        self._tested = tested
        self._open: list[Handled] = []
        self._is_paused = False
        self._folders: set[str] = set()

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for cls in self._tested.classes:
                for name in handlers_of(cls):
                    stack.enter_context(self._in_place_of(cls, name))
            stack.enter_context(private.deterministic())  # which fills what `empty` returns
            yield

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        before, self._is_paused = self._is_paused, True
        try:
            yield
        finally:
            self._is_paused = before

    def owns(self, file: str) -> bool:
        """A subclass may be torch's own, as MaskedTensor is."""
        is_users = Site(file, 0, "").owner is Owner.USER and file != "<string>"  # a namedtuple's
        return is_users or os.path.dirname(file) in self._folders

    @contextlib.contextmanager
    def _in_place_of(self, cls: type, name: str) -> Iterator[None]:
        original, is_inherited = inspect.getattr_static(cls, name), name not in vars(cls)
        handle = functools.partial(self._handle, name == DISPATCH)
        if file := getattr(sys.modules.get(cls.__module__), "__file__", None):
            self._folders.add(os.path.dirname(file))

        class Handler:
            def __get__(self, instance: Any, owner: Any) -> Any:
                return functools.partial(handle, original.__get__(instance, owner))

        setattr(cls, name, Handler())
        try:
            yield
        finally:
            delattr(cls, name) if is_inherited else setattr(cls, name, original)

    def _handle(self, is_dispatched: bool, handler: Callable[..., Any], *given: Any) -> Any:
        if self._is_paused:
            return handler(*given)
        function, types, args, kwargs = *given[:3], (given[3:] and given[3]) or {}
        caller = self._open[0].caller if self._open else location.here()
        call, copy, drawn = Handled(function, is_dispatched, caller), None, torch.get_rng_state()
        with self._aside():
            copy = PlainCall(self._tested, function, args, kwargs)
        self._open.append(call)
        try:
            # A collection would run other code's callbacks, whose lines are not the subclass's.
            with private.changed(private.COLLECTING, False), following(self._trace):
                result = handler(*given)
            call.is_missing = result is NotImplemented and len(types) == 1
        except Exception as error:
            call.error, call.is_missing = error, _says_missing(call, error)
            if not call.is_missing:
                raise
        finally:
            self.calls.append(self._open.pop())
        with self._aside():
            if copy and call.is_missing:
                call.decomposition = decomposition_of(function, copy.args, copy.kwargs)
            elif copy and torch.equal(drawn, torch.get_rng_state()):
                call.wrong = copy.difference(result)
        if not call.is_missing:
            return result
        with self.paused():
            return stand_in(self._tested, function, args, kwargs)

    @contextlib.contextmanager
    def _aside(self) -> Iterator[None]:
        """For our own use of the tensors. Not every call can be repeated on copies."""
        untraced = following(lambda frame, event, argument: None)
        with untraced, self.paused(), as_in_a_kernel(), contextlib.suppress(Exception):
            yield

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        code = frame.f_code
        if self._is_paused or not self.owns(code.co_filename):
            return None
        if event == "line" and self._open:
            self._open[-1].lines.append(Site(code.co_filename, frame.f_lineno, code.co_name, code))
        return self._trace


def _says_missing(call: Handled, error: Exception) -> bool:
    if isinstance(error, KeyError):
        keys = call.function, getattr(call.function, "overloadpacket", call.function)
        return any(error.args[0] is key or error.args[0] == str(key) for key in keys if error.args)
    if isinstance(error, NotImplementedError):
        return True
    # A kernel may say the same of its arguments, but not from a `raise` in Python.
    site = location.where_raised(error).site if _SAYS_MISSING.search(str(error)) else None
    return bool(site and re.search(r"\b(raise|assert)\b", site.source or ""))
