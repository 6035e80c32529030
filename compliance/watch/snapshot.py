"""A copy of one call, taken before it runs, that keeps none of the test's tensors alive."""

from __future__ import annotations

from collections.abc import Container
from typing import Any, NamedTuple

import torch

from compliance.calls.structure import leaves
from compliance.watch import private
from compliance.watch.freezing import Freezer, Frozen, current_bytes

Place = int | str  # of an argument


class Call(NamedTuple):
    callee: Any  # a module, a Function class, an operator or a function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    written: tuple[Place, ...]  # the arguments that it is meant to write
    grad_enabled: bool
    default_dtype: torch.dtype


class FrozenCall(NamedTuple):
    definition: Any  # the callee, or else its class if it is a module
    values: Frozen  # the arguments, then the callee
    keywords: tuple[str, ...]
    written: tuple[Place, ...]
    grad_enabled: bool
    default_dtype: torch.dtype

    def thaw(self) -> Call:
        *values, callee = self.values.thaw()
        count = len(values) - len(self.keywords)
        args, kwargs = tuple(values[:count]), dict(zip(self.keywords, values[count:], strict=True))
        return Call(callee, args, kwargs, self.written, self.grad_enabled, self.default_dtype)


class Snapshot:
    def __init__(
        self,
        callee: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        size_cap: float,
        test_modules: Container[str | None] = (),
    ) -> None:
        self._size_cap = size_cap
        self._given: list[tuple[Place, torch.Tensor, int | None, bytes | None]] = []
        freezer = Freezer(size_cap, test_modules)
        arguments: list[tuple[Place, Any]] = [*enumerate(args), *kwargs.items()]
        for place, value in arguments:
            freezer.dump(value)
            for tensor, data in freezer.tensors[len(self._given) :]:
                self._given.append((place, tensor, private.version(tensor), data))
        freezer.dump(callee)
        self._call = FrozenCall(
            type(callee) if isinstance(callee, torch.nn.Module) else callee,
            freezer.frozen,
            (*kwargs,),
            (),
            torch.is_grad_enabled() or isinstance(callee, type),
            torch.get_default_dtype(),
        )

    def finish(self, result: Any, *, named_in_place: bool) -> FrozenCall:
        """An op declares that it writes an argument by returning it, or by a name such as `add_`.

        That covers `mark_dirty`, as torch makes a Function return what it marks.
        """
        changed = [
            (place, tensor)
            for place, tensor, version, data in self._given
            if private.version(tensor) != version
            # Writes through `.data`, and those to inference tensors, leave the version alone.
            or (data is not None and data != current_bytes(tensor, self._size_cap))
        ]
        if not changed:
            return self._call
        returned = set(map(id, leaves(result)))
        written = (place for place, tensor in changed if named_in_place or id(tensor) in returned)
        return self._call._replace(written=tuple(dict.fromkeys(written)))
