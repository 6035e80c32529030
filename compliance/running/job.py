"""The one kind of work that a worker process does: a check, a search or a question alike."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, Literal, TypeVar

from compliance.progress import Progress

T = TypeVar("T")


@dataclass(frozen=True)
class Failure:
    """Why a worker did not finish a step: it raised an error, or it crashed or hung."""

    status: Literal["error", "crashed"]
    cause: str
    stack: tuple[str, ...] = ()
    timed_out: bool = False

    @property
    def reason(self) -> str:
        return "\n".join([self.cause, *self.stack])


class Job(ABC, Generic[T]):
    """It is sent to a worker, which sends back a `T` for each step. Each step has the time limit.

    Where workers can fork, every job runs in a fresh fork.
    """

    own_process: ClassVar[bool] = False  # even where workers cannot fork, and so must start anew

    @property
    @abstractmethod
    def label(self) -> str:
        """What the progress bar shows."""

    @property
    def warms(self) -> tuple[str, ...]:
        """The checks whose imports it needs. Those are made before any fork, and are not timed."""
        return ()

    @property
    def steps(self) -> int:
        return 1

    @property
    def device(self) -> str:
        return "cpu"

    @abstractmethod
    def run(self, loaded: Any, progress: Progress | None = None) -> Iterator[T]:
        """`loaded` is what the worker's `load` returned."""

    @abstractmethod
    def lost(self, failure: Failure) -> T:
        """In place of the step that its worker did not get to send."""

    def after(self, step: T) -> Job[Any] | None:
        """What is left to do after its first step. After its last, that is a new job."""
        return None


@dataclass(frozen=True)
class Question(Job[T | Failure]):
    """A job of one step, which calls a function with what the worker has loaded."""

    about: str
    function: Callable[[Any], T]
    checks: tuple[str, ...] = ()  # to warm up

    @property
    def warms(self) -> tuple[str, ...]:
        return self.checks

    @property
    def label(self) -> str:
        return self.about

    def run(self, loaded: object, progress: Progress | None = None) -> Iterator[T]:
        yield self.function(loaded)

    def lost(self, failure: Failure) -> Failure:
        return failure
