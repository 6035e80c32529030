"""Sees resizes of plain scratch tensors, which never meet a wrapper."""

from collections.abc import Sequence

import torch

from subclasses import location, private
from subclasses.operators import info_of, known_operators
from subclasses.private import Operator, as_in_a_kernel
from subclasses.recorder import Recorder
from subclasses.rules import watch_out_sizes
from subclasses.wrapper import Wrapper

# For `detach`, torch lists plain types too.
_KNOWN_TYPES = frozenset({Wrapper, torch.Tensor, torch.nn.Parameter})


class ScratchMode:
    """A dispatch mode. Under any mode ATen takes every tensor for a subclass and so avoids its
    mixed writes, which is why this needs a run of its own.

    It is not a `TorchDispatchMode`, whose first use imports the compiler.
    """

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def __enter__(self) -> None:
        private.push_mode(self)

    def __exit__(self, *exception: object) -> None:
        private.pop_mode()

    def __torch_dispatch__(
        self,
        operator: Operator,
        types: Sequence[type],
        args: Sequence[object] = (),
        kwargs: dict[str, object] | None = None,
    ) -> object:
        if not _KNOWN_TYPES.issuperset(types):
            return NotImplemented
        if Wrapper in types:
            return Wrapper.__torch_dispatch__(operator, types, args, kwargs)
        info = known_operators.get(id(operator)) or info_of(operator)
        kwargs = kwargs or {}
        if not info.needs_a_look:
            return private.call_kernel(info.kernel, args, kwargs)
        if info.is_composite_for(args):
            private.push_mode(self)
            try:
                return private.decompose(operator, args, kwargs)
            finally:
                private.pop_mode()
        if info.resizes and not _rebuilds_a_constant(args):
            self.recorder.note("resize", info.name)
        with watch_out_sizes(info, info.bind(args, kwargs), self.recorder), as_in_a_kernel():
            return info.kernel(*args, **kwargs)


def _rebuilds_a_constant(args: Sequence[object]) -> bool:
    """torch itself copies and unpickles a plain tensor by calling `set_` with a storage."""
    has_storage = any(isinstance(arg, torch.UntypedStorage | torch.TypedStorage) for arg in args)
    return has_storage and location.here().in_torch is not None
