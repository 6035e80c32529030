"""Turns the real arguments of a call that was seen into values that can be written as source."""

import inspect
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import torch

from compliance.calls import layouts
from compliance.scan.callee import Arguments, Signature
from compliance.scan.guesses import constant_of, ref_to
from compliance.scan.parameters import Parameter
from compliance.scan.values import Built, Items, Tensor, Text, Value

_MOST_CALLS = 4
_MOST_LISTED = 64  # values of a tensor that are written out
Given = tuple[tuple[object, ...], dict[str, object]]


class Recorder:
    def __init__(self, signature: Signature) -> None:
        self.calls: list[Arguments] = []  # each with random values, and then with its own
        self._signature = signature
        self._built: dict[int, tuple[object, Given]] = {}  # the instance is held, to keep its id

    @property
    def is_full(self) -> bool:
        return len(self.calls) >= 2 * _MOST_CALLS

    @property
    def instances(self) -> list[object]:
        """Those of the callee's class that were built."""
        return [it for it, _ in self._built.values() if type(it) is self._signature.value]

    def note_built(self, instance: object, given: Given) -> None:
        self._built[id(instance)] = instance, given

    def record(self, instance: object, passed: Given) -> None:
        """`instance` is None for a function. It raises KeyError for one not seen being built."""
        parameters = self._signature.parameters
        built: Given = ((), {}) if instance is None else self._built[id(instance)][1]
        given = [
            *_bound([it for it in parameters if it.builds], *built),
            *([] for it in parameters if it.role == "prepares"),
            *_bound([it for it in parameters if it.role == "calls"], *passed),
            *([] for it in parameters if it.role == "sets-mode"),
        ]
        for exact in () if self.is_full else (False, True):
            pairs = zip(parameters, given, strict=True)
            self.calls.append(tuple(self._argument(p, it, exact) for p, it in pairs))

    def _argument(self, parameter: Parameter, given: list[object], exact: bool) -> Value | None:
        """What cannot be written as source is left to the guesses."""
        try:
            return self._value(given[0], exact, not parameter.builds) if given else None
        except LookupError:
            return None

    def _value(self, value: object, exact: bool, grad: bool) -> Value:
        def each(items: Iterable[object], grad: bool = grad) -> tuple[Value, ...]:
            return tuple(self._value(item, exact, grad) for item in items)

        if isinstance(value, torch.Tensor) and layouts.is_ordinary(value):
            return replace(_like(value.detach(), exact), requires_grad=grad)
        if isinstance(value, list | tuple):
            return Items(each(value), isinstance(value, list))
        if isinstance(value, dict) and all(type(key) in (str, int) for key in value):
            return Items(each(value.values()), keys=tuple(value))
        if isinstance(value, torch.dtype | torch.device | torch.layout | torch.memory_format):
            own = "make.dtype" if value == torch.float32 else str(value)
            return Text("make.device" if isinstance(value, torch.device) else own)
        if simple := constant_of(value) or ref_to(value):
            return simple
        if not (kind := ref_to(type(value))):
            raise LookupError
        args, kwargs = self._built[id(value)][1]
        items = each([*args, *kwargs.values()], grad=False)
        return Built(kind, items, tuple(kwargs), isinstance(value, torch.nn.Module))


def _bound(
    parameters: list[Parameter], args: Sequence[object], kwargs: dict[str, object]
) -> Iterator[list[object]]:
    """For each parameter, a list of its one value or of none."""
    args, kwargs = list(args), dict(kwargs)
    for parameter in parameters:
        if parameter.kind is inspect.Parameter.VAR_POSITIONAL:
            yield [args] if args else []
            args = []
        elif parameter.kind is inspect.Parameter.VAR_KEYWORD:
            yield [kwargs] if kwargs else []
        elif args:
            yield [args.pop(0)]
        else:
            yield [kwargs.pop(parameter.name)] if parameter.name in kwargs else []


def _like(tensor: torch.Tensor, exact: bool) -> Tensor:
    dtype = str(tensor.dtype).removeprefix("torch.")
    like = Tensor(tuple(tensor.shape), None if dtype == "float32" else dtype)
    if dtype == "bool" or tensor.is_complex() or not tensor.numel():
        return like
    if exact and tensor.numel() <= _MOST_LISTED:
        listed = tensor.double().round(decimals=4) if like.is_inexact else tensor
        return replace(like, exactly=listed.tolist())
    low, high = (float(it) for it in tensor.nan_to_num().clamp(max=2**31).aminmax())
    if not like.is_inexact:
        return like.within(int(low), max(int(high) + 1, int(low) + 1 + (not exact)))
    if low < 0 and not exact:
        return like
    return (
        like.within(0.1, 0.9)
        if 0 <= low <= high <= 1
        else like.within(math.floor(low), math.floor(high) + 1)
    )
