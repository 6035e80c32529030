"""Tells whether a test has made a call like this one already. It runs on every call."""

from collections.abc import Callable, Hashable
from typing import Any
from weakref import ref

from torch import Tensor
from torch.nn import Module, Parameter

from compliance.calls.kinds import ATOMS
from compliance.calls.walk import Walk
from compliance.private import without_function_modes
from compliance.watch import private
from compliance.watch.private import has_function_mode, own_values
from compliance.watch.traits import traits_of

# A quick stand-in for a call's traits, good within one test. The callee comes first.
Fingerprint = tuple[object, ...]
IfNew = Callable[[Module | str, tuple[object, ...], dict[str, object]], Fingerprint | None]
_DEEPEST = 4


def fingerprint_of(module: Module) -> Fingerprint:
    """A new module may get the address of a dead one, but never its reference."""
    return ref(module), *map(id, own_values(module))


def fingerprinter(known: set[Fingerprint]) -> IfNew:
    def if_new(
        callee: Module | str, args: tuple[object, ...], kwargs: dict[str, object]
    ) -> Fingerprint | None:
        """The call's fingerprint, or None if it is known. `callee` is a module or an op's name."""
        if has_function_mode():
            with without_function_modes():
                return if_new(callee, args, kwargs)
        try:
            marks: Fingerprint = (callee,) if isinstance(callee, str) else fingerprint_of(callee)
            values: tuple[Any, ...] = (*args, *kwargs, *kwargs.values()) if kwargs else args
            for value in values:
                if (kind := type(value)) is Tensor or kind is Parameter:
                    marks += value.shape, value.dtype, value.requires_grad, value.is_cpu
                else:
                    marks += kind, value if kind in ATOMS else _mark(value)
            return None if marks in known else marks
        except Exception:  # an unhashable module, a tensor without a shape
            return (object(),)

    private.never_compile(if_new, fingerprint_of)
    return if_new


@private.uncompiled
def _mark(value: object) -> Hashable:
    if isinstance(value, Tensor):
        return type(value), value.shape, value.dtype, value.requires_grad
    if type(value) is list or type(value) is tuple:
        return tuple([v if type(v) in ATOMS else _mark(v) for v in value])
    return traits_of(Walk([value], deepest=_DEEPEST))
