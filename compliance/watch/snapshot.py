"""A copy of one call, taken before it runs, that keeps none of the test's tensors alive."""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from typing import Any

import torch

from compliance.engine.structure import leaves
from compliance.watch import private
from compliance.watch.copying import Copier


@dataclass(frozen=True)
class Call:
    callee: Any  # a module, a Function class, an operator or a function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    written: tuple[int | str, ...]  # the arguments that it is meant to write
    grad_enabled: bool
    default_dtype: torch.dtype


class Snapshot:
    def __init__(
        self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any], size_cap: float
    ) -> None:
        self._grad_enabled = torch.is_grad_enabled() or isinstance(callee, type)
        self._default_dtype = torch.get_default_dtype()
        self._roots: list[int | str] = []  # of the arguments' tensors, which come first
        given: list[tuple[int | str, Any]] = [*enumerate(args), *kwargs.items()]
        values = []
        with contextlib.closing(Copier(size_cap)) as copier, _outside_inference_mode():
            for root, value in given:
                values.append(copier.copy(value))
                self._roots += [root] * (len(copier.tensors) - len(self._roots))
            self._callee = copier.copy(callee)
        self._originals, self._copies = copier.tensors[: len(self._roots)], copier.copies
        self._versions = list(map(private.version, self._originals))
        self._args = tuple(values[: len(args)])
        self._kwargs = dict(zip(kwargs, values[len(args) :], strict=True))

    def finish(self, result: Any, *, named_in_place: bool) -> Call:
        """An op declares that it writes an argument by returning it, or by a name such as `add_`.

        That covers `mark_dirty`, as torch makes a Function return what it marks.
        """
        changed = list(filter(self._has_changed, range(len(self._roots))))
        returned = set(map(id, leaves(result))) if changed else set()
        written = [
            self._roots[i] for i in changed if named_in_place or id(self._originals[i]) in returned
        ]
        return Call(
            self._callee,
            self._args,
            self._kwargs,
            tuple(dict.fromkeys(written)),
            self._grad_enabled,
            self._default_dtype,
        )

    def _has_changed(self, index: int) -> bool:
        now, before = self._originals[index], self._copies[index]
        if private.version(now) != self._versions[index]:
            return True
        # Writes through `.data`, and those to inference tensors, leave the version alone.
        try:
            return not torch.equal(now, before)
        except RuntimeError:  # it has no kernel for this layout or dtype
            return False


def _outside_inference_mode() -> contextlib.AbstractContextManager[None]:
    is_inside = torch.is_inference_mode_enabled()
    return torch.inference_mode(False) if is_inside else contextlib.nullcontext()
