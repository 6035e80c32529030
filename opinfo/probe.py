"""A descriptor that tests a tensor subclass, and not an op. `opinfo.protocol` holds them."""

import abc
import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import torch
from torch import Tensor

from opinfo.descriptor import Function, OpInfo
from opinfo.samples import Make, SampleInput

SHAPE = (16, 128)  # quantizers want whole groups
_DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
_NAMES = {"torch": torch, "aten": torch.ops.aten, "F": torch.nn.functional, "copy": copy}


class Broken(Exception):
    """The subclass breaks the probe's rule. `at` names its method that is most likely at fault."""

    def __init__(self, message: str, at: str | None = None) -> None:
        super().__init__(message)
        self.at = at


class NotOffered(Broken):
    """It lacks a part that is optional."""


class Kit(abc.ABC):
    """What a probe knows of the subclass."""

    inference_only: bool

    @abc.abstractmethod
    def wrap(self, tensor: Tensor) -> Tensor:
        """It skips the sample if the subclass does not take the tensor."""

    @abc.abstractmethod
    def unwrap(self, value: Tensor) -> Tensor:
        """A value that is not the subclass stays as it is."""

    @abc.abstractmethod
    def same(self, what: str, actual: Tensor, expected: Tensor, at: str | None = None) -> None:
        """Raises `Broken` unless `actual`, unwrapped, is within the subclass's tolerance."""

    @abc.abstractmethod
    def compiled(self, function: Function) -> contextlib.AbstractContextManager[Function]: ...

    @abc.abstractmethod
    def skip(self, reason: str) -> NoReturn: ...

    def run(self, code: str, **names: object) -> Any:
        """A sample's case is an expression, so that a finding can quote it."""
        return eval(compile(code, __file__, "eval"), _NAMES | names)

    def write(self, target: Tensor, values: Tensor) -> None:
        """In whichever way works, as `copy_` has a probe of its own."""
        try:
            target.copy_(values)
        except Exception:
            target.copy_(self.wrap(values))

    def pair(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        """A wrapped copy, and a plain tensor with the values that it holds."""
        wrapped = self.wrap(tensor.clone())
        return wrapped, self.unwrap(wrapped).clone()


class Probe(OpInfo):
    """Its `op` takes a kit, a plain matrix and one of the `cases`."""

    def __init__(self, op: Callable[[Kit, Tensor, str], None], rule: str, *cases: str) -> None:
        def samples(make: Make) -> Iterator[SampleInput]:
            return (SampleInput(make(SHAPE, requires_grad=False), case) for case in cases)

        super().__init__(f"protocol.{op.__name__}", op, samples, dtypes=_DTYPES)
        self.rule = rule


def probe(rule: str, *cases: str) -> Callable[[Callable[[Kit, Tensor, str], None]], Probe]:
    return lambda op: Probe(op, rule, *cases)


def require(holds: object, otherwise: str, at: str | None = None) -> None:
    if not holds:
        raise Broken(otherwise, at)


@contextlib.contextmanager
def must_not_raise(what: str, at: str | None = None) -> Iterator[None]:
    """Here an error breaks the probe's own rule, even if it says that an operator is missing."""
    try:
        yield
    except Broken:
        raise
    except Exception as error:
        raise Broken(f"{what} raises", at) from error
