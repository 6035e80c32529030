"""Tells whether a test has made a call like this one already. It runs on every call."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable
from typing import Any
from weakref import ref

from torch import Tensor

from compliance.calls.structure import ATOMS
from compliance.watch import private
from compliance.watch.private import has_function_mode, own_values
from compliance.watch.shortcuts import TENSOR_TYPES, Shortcut, no_shortcut, shortcut_to
from compliance.watch.traits import Walk

# Of the callee (a module's is its reference and the ids of its own values), and of its arguments.
Glance = tuple[Any, Hashable]
IfNew = Callable[[Any, tuple[Any, ...], dict[str, Any], int], Glance | None]
# By an op's name, by the version of a module's attributes, and by the arguments alone.
Shortcuts = dict[Hashable, Shortcut]

# A shortcut is made at the first repeat. Calls that take turns would replace it each time, and a
# module that keeps changing would pile them up, so for those it is made only now and then.
_REPEATS_PER_SHORTCUT = 16
_MANY_SHORTCUTS = 256


def glancer(known: set[Glance], shortcuts: Shortcuts) -> IfNew:
    """A glance is a quick stand-in for a call's traits. Both tables are good within one test."""
    repeats = itertools.count()
    can_follow_modules = private.versions_follow_attributes()

    def if_new(callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], skipped: int) -> Any:
        """The call's glance, or None if it is known. `callee` is a module, or else an op's name.

        The first `skipped` arguments, such as `ctx`, are not the caller's.
        """
        if has_function_mode():
            with private.without_function_modes():
                return if_new(callee, args, kwargs, skipped)
        try:
            # A new module may get the address of a dead one, but never its reference.
            own = callee if type(callee) is str else (ref(callee), *map(id, own_values(callee)))
            marks: tuple[Any, ...] = ()
            given: Any = args[skipped:]
            if kwargs:
                given += *kwargs, *kwargs.values()
            for value in given:
                if type(value) in TENSOR_TYPES:
                    marks += value.shape, value.dtype, value.requires_grad, value.is_cpu
                elif type(value) in ATOMS:
                    marks += type(value), value
                else:
                    marks += type(value), _glance_at(value)
            if (glance := (own, marks)) not in known:
                return glance
            if type(callee) is str or can_follow_modules:
                owner = callee if type(callee) is str else private.dict_version(vars(callee))
                is_first = owner not in shortcuts and len(shortcuts) < _MANY_SHORTCUTS
                if is_first or next(repeats) % _REPEATS_PER_SHORTCUT == 0:
                    # Layers with like arguments share one, which then stays in the CPU's cache.
                    if not shortcuts.get(like := (skipped, marks), no_shortcut)(args, kwargs):
                        shortcuts[like] = shortcut_to(args, kwargs, skipped)
                    shortcuts[owner] = shortcuts[like]
            return None
        except Exception:  # an unhashable module, a tensor without a shape
            return (object(),), object()

    private.never_compile(if_new)
    return if_new


@private.uncompiled
def _glance_at(value: Any) -> Hashable:
    if isinstance(value, Tensor):
        return type(value), value.shape, value.dtype, value.requires_grad
    if type(value) in (list, tuple):
        return tuple([v if type(v) in ATOMS else _glance_at(v) for v in value])
    return Walk({}).marks_of([value])
