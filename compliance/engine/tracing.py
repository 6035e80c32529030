"""Follows a run call by call and line by line. It is slow, and serves only to explain a failure."""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any

import torch
from torch.overrides import TorchFunctionMode

from compliance import private
from compliance.engine.conversions import Conversion
from compliance.engine.following import following
from subclasses import location
from subclasses.location import Owner, Place, Site
from subclasses.private import tree_leaves
from subclasses.recorder import Log

if TYPE_CHECKING:
    from _typeshed import TraceFunction

FunctionClass = type[torch.autograd.Function]


@dataclass
class Step:
    """A call to torch, or the reading of a tensor's attribute."""

    function: Any
    place: Place
    operands: list[torch.Tensor]
    has_grad_mode: bool
    modules: list[torch.nn.Module]  # being called, the innermost first
    result: object = None

    @property
    def name(self) -> str:
        name = getattr(self.function, "__name__", "torch")
        return self.custom_op or (self.function.__self__.__name__ if name == "__get__" else name)

    @property
    def submodule(self) -> str | None:
        named = self.modules[-1].named_modules() if self.modules else ()
        return next((name for name, module in named if module is self.modules[0]), None)

    @property
    def custom_op(self) -> str | None:
        return private.custom_op_name(self.function)

    @property
    def results(self) -> list[torch.Tensor]:
        return tensors_among(self.result)


@dataclass
class Visit:
    """To a function of the user's."""

    caller: Site | None
    step: Step | None  # the call to torch that led there
    lines: list[int]


class Trace(TorchFunctionMode):
    follows_python = True  # without it, which is quicker, there are only `steps`

    def __init__(self, action: Callable[[], object], conversion: Conversion | None = None) -> None:
        self.steps: list[Step] = []
        self.visits: dict[CodeType, Visit] = {}
        self.applied: list[tuple[FunctionClass, Place]] = []
        self._running: Step | None = None
        self.log: Log = (conversion or Conversion()).record(lambda: self._follow(action))

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        operands, outer = tensors_among((args, kwargs)), self._running
        now = torch.is_grad_enabled(), location.running_modules()
        step = self._running = Step(func, location.here(), operands, *now)
        self.steps.append(step)
        try:
            step.result = self.perform(step, args, kwargs or {})
        finally:
            self._running = outer
        return step.result

    def perform(self, step: Step, args: Sequence[object], kwargs: dict[str, object]) -> object:
        return step.function(*args, **kwargs)

    def maker_of(self, tensor: torch.Tensor) -> Step | None:
        return next((s for s in self.steps if any(it is tensor for it in s.results)), None)

    def history_of(self, tensor: torch.Tensor) -> Iterator[Step]:
        """The step that made it, the one that made that one's first operand, and so on."""
        for step in reversed(self.steps):
            if any(it is tensor for it in step.results):
                yield step
                if not step.operands:
                    return
                tensor = step.operands[0]

    def _follow(self, action: Callable[[], object]) -> object:
        with contextlib.ExitStack() as stack:
            # A finalizer, or a callback of the collector's, would seem to be called by the op.
            stack.enter_context(private.changed(private.COLLECTING, False))
            if self.follows_python:
                stack.enter_context(following(self._on_call))
            if self.follows_python and sys.getprofile() is None:  # one in C could not be put back
                stack.enter_context(
                    private.changed((sys.getprofile, sys.setprofile), self._on_event)
                )
            with self:
                return action()

    def _on_event(self, frame: FrameType, event: str, called: Any) -> None:
        owner = getattr(called, "__self__", None) if event == "c_call" else None
        if isinstance(owner, type(torch.autograd.Function)) and called.__name__ == "apply":
            self.applied.append((owner, location.here()))

    def _on_call(self, frame: FrameType, event: str, argument: object) -> "TraceFunction | None":
        code = frame.f_code
        is_generated = code.co_filename == "<string>" and code.co_name.startswith(("__", "<"))
        if is_generated or location.owner_of(code.co_filename) is not Owner.USER:
            return None
        if code not in self.visits:
            callers = location.here().callers
            self.visits[code] = Visit(callers[0] if callers else None, self._running, [])
        return self.on_line

    def on_line(self, frame: FrameType, event: str, argument: object) -> "TraceFunction | None":
        if event == "line":
            self.visits[frame.f_code].lines.append(frame.f_lineno)
        return self.on_line


def tensors_among(value: object) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]
