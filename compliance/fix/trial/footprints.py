"""What the calls touch in the project's code: its lines, its tensors and its `where`s."""

import contextlib
import functools
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from types import FrameType
from typing import Any
from unittest import mock

import torch

from compliance.engine.following import following
from subclasses.location import Owner, Site

Line = tuple[Path, int]


class Endless(BaseException):
    """A call ran more lines than it was allowed, as a loop may that waits for NaN to converge."""


@dataclass
class Footprints:
    lines: set[Line] = field(default_factory=set)
    # By file and function: the dtype of each variable that held a tensor, and of `ctx.mask`.
    tensors: dict[tuple[Path, str], dict[str, torch.dtype]] = field(
        default_factory=lambda: defaultdict(dict)
    )
    # What the condition of a `torch.where` has been.
    conditions: dict[Line, set[bool]] = field(default_factory=lambda: defaultdict(set))
    steps: int = 0  # of the latest call
    is_unknown: bool = False  # the op crashed or hung, and so may run any line

    def may_touch(self, lines: set[Line]) -> bool:
        return self.is_unknown or not lines.isdisjoint(self.lines)

    @contextlib.contextmanager
    def following(self, most_steps: int | None) -> Iterator[None]:
        """Only a call without a limit, which is a sample as given, has its tensors noted."""
        self.steps = 0
        lines: dict[Path, set[int]] = defaultdict(set)

        @functools.cache
        def tracer_for(name: str) -> object:
            """One for each file, as asking a frame for its file at each line is slow."""
            if (file := _users_file(name)) is None:
                return None
            ran = lines[file]

            def on_event(frame: FrameType, event: str, argument: object) -> object:
                if event == "line":
                    ran.add(frame.f_lineno)
                    self.steps += 1
                    if most_steps and self.steps > most_steps:
                        raise Endless
                elif not most_steps and event == "return":
                    self._note_tensors(frame)
                return on_event

            return on_event

        def on_call(frame: FrameType, event: str, argument: object) -> Any:
            return tracer_for(frame.f_code.co_filename)

        try:
            with following(on_call):
                yield
        finally:  # a call that is given up has still run its lines
            self.lines |= {(file, line) for file, ran in lines.items() for line in ran}

    def watching_conditions(self) -> contextlib.AbstractContextManager[object]:
        where = torch.where

        def watched_where(*args: Any, **kwargs: Any) -> Any:
            seen = self.conditions[_line_of(sys._getframe(1))]
            if len(seen) < 2 and args and type(args[0]) is torch.Tensor:
                with contextlib.suppress(Exception):  # it may have no values
                    seen.update(args[0].unique().tolist())
            return where(*args, **kwargs)

        return mock.patch.object(torch, "where", watched_where)

    def _note_tensors(self, frame: FrameType) -> None:
        values = dict(frame.f_locals)
        for name, value in [*values.items()]:
            if isinstance(value, torch.nn.Module):
                held = (*value.named_parameters("", False), *value.named_buffers("", False))
                values |= {f"{name}.{key}": it for key, it in held}
            if isinstance(value, torch.nn.Module | torch.autograd.function.FunctionCtx):
                values |= {f"{name}.{key}": it for key, it in vars(value).items()}
        found = {name: it.dtype for name, it in values.items() if isinstance(it, torch.Tensor)}
        self.tensors[_line_of(frame)[0], frame.f_code.co_name] |= found


def _line_of(frame: FrameType) -> Line:
    return _users_file(frame.f_code.co_filename) or Path(), frame.f_lineno


@functools.cache
def _users_file(name: str) -> Path | None:
    return Path(name).resolve() if Site(name, 0, "").owner is Owner.USER else None
