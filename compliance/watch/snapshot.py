"""A copy of one call, taken before it runs, that keeps none of the test's tensors alive."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import Parameter

from compliance.engine import layouts
from compliance.engine.comparison import leaves
from compliance.engine.structure import Structure
from compliance.watch import private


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
        structure = Structure(only_to_store=True)
        parts = [*enumerate(args), *kwargs.items(), (None, callee)]
        builders = [structure.add_whole(value, root) for root, value in parts]
        self._originals = structure.tensors
        self._roots = [root for root, _ in structure.paths]
        self._versions = list(map(private.version, self._originals))
        self._grad_enabled = torch.is_grad_enabled() or isinstance(callee, type)
        self._default_dtype = torch.get_default_dtype()
        self._copies = _copies(self._originals, size_cap)
        made: dict[int, Any] = {}
        *values, self._callee = (build(self._copies, made) for build in builders)
        self._args = tuple(values[: len(args)])
        self._kwargs = dict(zip(kwargs, values[len(args) :], strict=True))

    def finish(self, result: Any, *, named_in_place: bool) -> Call:
        """An op declares that it writes an argument by returning it, or by a name such as `add_`.

        That covers `mark_dirty`, as torch makes a Function return what it marks.
        """
        changed = [
            i for i, root in enumerate(self._roots) if root is not None and self._has_changed(i)
        ]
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


def _copies(tensors: list[torch.Tensor], size_cap: float) -> list[torch.Tensor]:
    if torch.is_inference_mode_enabled():
        with torch.inference_mode(False):
            return _copies(tensors, size_cap)
    strided = [tensor for tensor in tensors if tensor.layout is torch.strided]
    if any(tensor.untyped_storage().nbytes() > size_cap for tensor in strided):
        copies = [tensor.detach().clone() for tensor in tensors]  # a batch cut from a data set
    else:
        copies = layouts.copies_of(tensors)
    for index, original in enumerate(tensors):
        if isinstance(original, Parameter):
            copies[index] = Parameter(copies[index], original.requires_grad)
        elif original.requires_grad:
            copies[index].requires_grad = True
        if attributes := vars(original):
            vars(copies[index]).update(attributes)
    return copies
