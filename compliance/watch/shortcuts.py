"""Recognises a call that a loop keeps making, in less time than a glance takes.

torch's `TensorGuards` would be faster still, but aborts the process when it meets a nested tensor.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from compliance.calls.structure import ATOMS
from compliance.watch import private

# Whether a call needs no glance. It keeps no tensor alive.
Shortcut = Callable[[tuple[Any, ...], dict[str, Any]], bool]

TENSOR_TYPES = (Tensor, Parameter)

_SOURCE = """
def make({parameters}):
    def shortcut(args, kwargs):
        try:
            return {conditions}
        except Exception:  # a keyword is missing, or a tensor has no shape
            return False
    return shortcut
"""
# Under torch.jit.trace a shape holds tensors, which warn when compared but not when hashed.
_SAME_TENSOR = (
    "type(value := {place}) is kind{i} and value.shape in shape{i} and value.dtype is dtype{i} "
    "and value.requires_grad is grad{i} and value.is_cpu is cpu{i}"
)


def no_shortcut(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return False


def any_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    return True


@private.uncompiled
def shortcut_to(args: tuple[Any, ...], kwargs: dict[str, Any], skipped: int) -> Shortcut:
    """True of calls with this one's glance, if that holds only plain tensors and constants."""
    values = (*args[skipped:], *kwargs.values())
    expected: list[Any] = [*kwargs]
    for value in values:
        if type(value) in TENSOR_TYPES:
            expected += type(value), {value.shape}, value.dtype, value.requires_grad, value.is_cpu
        elif type(value) in ATOMS:
            expected.append(value)
        else:
            return no_shortcut
    are_tensors = tuple(type(value) in TENSOR_TYPES for value in values)
    return _maker(skipped, len(args), len(kwargs), are_tensors)(*expected)


@functools.lru_cache(maxsize=256)
def _maker(
    skipped: int, positions: int, keywords: int, are_tensors: tuple[bool, ...]
) -> Callable[..., Shortcut]:
    """Writes the comparison out, since most of a glance's time goes into its loop."""
    parameters = [f"name{i}" for i in range(keywords)]
    places = [f"args[{i}]" for i in range(skipped, positions)]
    places += (f"kwargs[{name}]" for name in parameters)
    conditions = [
        f"len(args) == {positions}",
        f"len(kwargs) == {keywords}" if keywords else "not kwargs",
        "not has_function_mode()",
    ]
    for i, (place, is_tensor) in enumerate(zip(places, are_tensors, strict=True)):
        if is_tensor:
            parameters += (f"{fact}{i}" for fact in ("kind", "shape", "dtype", "grad", "cpu"))
            conditions.append(_SAME_TENSOR.format(place=place, i=i))
        else:
            parameters.append(f"constant{i}")
            conditions.append(f"{place} is constant{i}")
    source = _SOURCE.format(parameters=", ".join(parameters), conditions=" and ".join(conditions))
    names: dict[str, Any] = {"has_function_mode": private.has_function_mode}
    exec(compile(source, "<compliance watch>", "exec"), names)
    make: Callable[..., Shortcut] = names["make"]
    private.never_compile(make(*parameters))
    return make


private.never_compile(no_shortcut, any_call)
