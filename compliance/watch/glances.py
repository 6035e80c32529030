"""Tells whether a test has made a call like this one already. It runs on every call."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any

from torch import Tensor

from compliance.engine.structure import ATOMS
from compliance.watch import private
from compliance.watch.private import has_function_mode, own_values
from compliance.watch.traits import Walk

IfNew = Callable[[Any, tuple[Any, ...], dict[str, Any]], Hashable]


def glancer(known: set[Hashable]) -> IfNew:
    """A glance is a quick stand-in for a call's traits, good within one test."""

    def if_new(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Hashable:
        """The call's glance, or None if it is known. `callee` is a module, or else an op's name."""
        if has_function_mode():
            with private.without_function_modes():
                return if_new(callee, args, kwargs)
        try:
            if type(callee) is str:
                glance: tuple[Any, ...] = (callee,)
            else:  # A new module may get the address of a dead one, but never its reference.
                glance = (weakref.ref(callee), *map(id, own_values(callee)))
            for value in (*args, *kwargs, *kwargs.values()) if kwargs else args:
                if type(value) is Tensor:
                    glance += value.shape, value.dtype, value.requires_grad, value.is_cpu
                else:
                    glance += type(value), value if type(value) in ATOMS else _glance_at(value)
            return None if glance in known else glance
        except Exception:  # an unhashable module, or a tensor without a shape
            return object()

    private.never_compile(if_new)
    return if_new


@private.uncompiled
def _glance_at(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return type(value), value.shape, value.dtype, value.requires_grad
    if type(value) in (list, tuple):
        return tuple([item if type(item) in ATOMS else _glance_at(item) for item in value])
    return Walk({}).marks_of([value])
