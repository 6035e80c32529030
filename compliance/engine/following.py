"""Python's one trace slot, shared by all that follow a run's calls and lines. No torch here."""

import collections
import contextlib
import inspect
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import TraceFunction

OnCall = Callable[[FrameType, str, object], "TraceFunction | None"]
Arc = tuple[int, int]  # from one line to the next that ran
OUTSIDE = 0  # in an arc: before the function's first line, or after its last
_DYNAMOS_INTERPRETER = os.path.join("torch", "_dynamo", "symbolic_convert.py")


@dataclass
class Sight:
    """What `noting_files` is at."""

    files: set[str]
    on_call: OnCall
    was_lost: bool = False  # some code has run unseen


_sights: list[Sight] = []
_may_rest_in_dynamo = [True]


@contextlib.contextmanager
def following(on_call: OnCall) -> Iterator[None]:
    """As `sys.settrace`, but `noting_files` goes on meanwhile. A debugger's tracer is put aside."""

    def on_call_too(frame: FrameType, event: str, argument: object) -> "TraceFunction | None":
        _sights[-1].on_call(frame, event, argument)
        return on_call(frame, event, argument)

    with _in_the_slot(on_call_too if _sights else on_call):
        yield


@contextlib.contextmanager
def noting_files(
    files: set[str], ignored: set[str], *, only_functions: bool = False
) -> Iterator[Sight]:
    """Adds each file whose code runs, in any thread that Python starts.

    The modules named in `ignored` need not be: asking for a frame's code runs every audit hook.
    """
    ignored = ignored - {"torch._dynamo.symbolic_convert"}

    def on_any_call(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_globals.get("__name__") not in ignored:
            files.add(frame.f_code.co_filename)

    def on_function_call(frame: FrameType, event: str, argument: object) -> None:
        if frame.f_globals.get("__name__") in ignored:
            return
        code = frame.f_code  # a lambda or a comprehension is a part of what holds it
        if code.co_flags & inspect.CO_OPTIMIZED and code.co_name[0] != "<":
            files.add(code.co_filename)

    on_call = on_function_call if only_functions else on_any_call
    _sights.append(sight := Sight(files, on_call))
    for_threads = threading.gettrace()
    threading.settrace(on_call)
    try:
        with _in_the_slot(on_call):
            yield sight
    finally:
        threading.settrace(for_threads)
        _sights.pop()
    sight.was_lost |= bool(_interpreters_among(files))  # Dynamo has read code without `compiling`


def keep_noting_in_dynamo() -> None:
    """For a project that has code which only runs while Dynamo compiles, such as a fake kernel."""
    _may_rest_in_dynamo[:] = [False]


@contextlib.contextmanager
def compiling(traced: set[str]) -> Iterator[None]:
    """Around a compilation, which a tracer makes twice as slow. `traced` gets what Dynamo reads."""
    if not _sights:
        yield
        return
    files = _sights[-1].files
    before = _interpreters_among(files)
    try:
        with _in_the_slot(None) if _may_rest_in_dynamo[0] else contextlib.nullcontext():
            yield
    finally:
        files |= traced
        files -= _interpreters_among(files) - before


def _interpreters_among(files: set[str]) -> set[str]:
    return {it for it in files if it.endswith(_DYNAMOS_INTERPRETER)}


@contextlib.contextmanager
def _in_the_slot(tracer: OnCall | None) -> Iterator[None]:
    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        yield
    finally:
        if _sights and sys.gettrace() is not tracer:  # the op took the slot, or the tracer raised
            _sights[-1].was_lost = True
        sys.settrace(before)


class Arcs:
    """The arcs that have run, in each function whose frame `is_wanted`."""

    def __init__(self, is_wanted: Callable[[FrameType], bool]) -> None:
        self.by_code: dict[CodeType, set[Arc]] = collections.defaultdict(set)
        self._is_wanted = is_wanted

    def following(self) -> contextlib.AbstractContextManager[None]:
        return following(self._on_call)

    def _on_call(self, frame: FrameType, event: str, argument: object) -> "TraceFunction | None":
        if not self._is_wanted(frame):
            return None
        arcs, previous = self.by_code[frame.f_code], OUTSIDE

        def on_event(frame: FrameType, event: str, argument: object) -> "TraceFunction":
            nonlocal previous
            if event == "line":
                arcs.add((previous, previous := frame.f_lineno))
            elif event == "return":
                arcs.add((previous, OUTSIDE))
            return on_event

        return on_event
