"""Every private torch API that this package uses: torch's op database, and what probes ask."""

from __future__ import annotations

import importlib
import sys
import types
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeGuard

import torch
from torch._subclasses import meta_utils

if TYPE_CHECKING:
    from torch.testing._internal.opinfo import core

    TorchsOpInfo = core.OpInfo
    TorchsSample = core.SampleInput

_CORE = "torch.testing._internal.opinfo.core"
_is_alias_of = vars(torch._C)["_is_alias_of"]
_OPAQUE = getattr(meta_utils, "CustomClassBase", getattr(meta_utils, "OpaqueBase", ()))

make_subclass = torch.Tensor._make_subclass
without_dispatch = torch._C._DisableTorchDispatch
without_subclass_functions = torch._C.DisableTorchFunctionSubclass


def is_torch_opinfo(value: object) -> TypeGuard[TorchsOpInfo]:
    # Nobody holds one before its module is imported, and importing it takes seconds.
    core = sys.modules.get(_CORE)
    return core is not None and isinstance(value, core.OpInfo)


def torch_database() -> list[TorchsOpInfo]:
    # The import freezes the flags of `torch.backends`, for torch's own test suite.
    switches = torch.backends.flags_frozen.__globals__
    switch = "__allow_nonbracketed_mutation_flag"
    before = switches.get(switch)
    module = importlib.import_module("torch.testing._internal.common_methods_invocations")
    switches[switch] = before
    return list(module.op_db)


def is_default(function: Callable[..., object] | None) -> bool:
    """Whether a gradcheck wrapper or an output processor is the do-nothing one of torch's class."""
    return function is None or (function.__module__, function.__name__) == (_CORE, "<lambda>")


def tolerance_overrides(decorator: Any) -> dict[torch.dtype, tuple[float, float]]:
    """The (rtol, atol) by dtype that a test decorator sets, if it sets any."""
    kind = type(decorator).__name__
    if kind == "toleranceOverride":
        return {dtype: (given.rtol, given.atol) for dtype, given in decorator.d.items()}
    if kind == "precisionOverride":
        return {dtype: (0.0, atol) for dtype, atol in decorator.d.items()}
    return {}


def only_device(decorator: object) -> str | None:
    """The one kind of device that a test decorator allows, if it is such a decorator."""
    return {"onlyCUDA": "cuda", "onlyCPU": "cpu"}.get(getattr(decorator, "__name__", ""))


def samples_of(
    theirs: TorchsOpInfo, device: str, dtype: torch.dtype, requires_grad: bool
) -> Iterator[TorchsSample]:
    if type(theirs).sample_inputs.__module__ != _CORE:
        yield from theirs.sample_inputs(device, dtype, requires_grad=requires_grad)
    else:  # torch's own method resets every seed to a constant, and walks the stack
        yield from theirs.sample_inputs_func(theirs, device, dtype, requires_grad)


def without_own_seeding(op: Callable[..., object]) -> Callable[..., object]:
    """torch's random ops call through `wrapper_set_seed`, which formats a stack trace each time.

    The checks reset the seed before every call anyway.
    """
    if not isinstance(op, types.FunctionType) or "wrapper_set_seed" not in op.__code__.co_names:
        return op
    names = {**op.__globals__, "wrapper_set_seed": _call}
    copy = types.FunctionType(op.__code__, names, op.__name__, op.__defaults__, op.__closure__)
    copy.__kwdefaults__ = op.__kwdefaults__
    return copy


def _call(function: Callable[..., object], /, *args: object, **kwargs: object) -> object:
    return function(*args, **kwargs)


def version(tensor: torch.Tensor) -> int:
    return tensor._version


def share_storage(first: torch.Tensor, second: torch.Tensor) -> bool:
    """That of the tensors themselves, and not of what they wrap."""
    with without_subclass_functions():
        return bool(_is_alias_of(first, second))


def has_dispatch(tensor: torch.Tensor) -> bool:
    return type(tensor).__torch_dispatch__ is not torch._C._disabled_torch_dispatch_impl


def is_opaque(value: object) -> bool:
    """Whether newer torch takes it beside a subclass's inner tensors, as it does a DeviceMesh."""
    return isinstance(value, _OPAQUE)
