"""Every private torch API that watch mode uses."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from compliance.private import MODULE_INTERNALS, MODULE_REGISTRIES

_Returned = TypeVar("_Returned")
_torch: Any = torch
_C: Any = torch._C
_frames: Any = _C._dynamo.eval_frame

# What `Module.__call__` runs. torch.fx swaps `__call__` itself, and puts torch's own back.
MODULE_CALL = "_call_impl"
MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
OPERATOR_TYPES = (_torch._ops.OpOverload, _torch._ops.OpOverloadPacket)
_TORCHS_OWN = slice(1, len(MODULE_INTERNALS))  # `Module.__init__` sets `training` first

without_function_modes = _C.DisableTorchFunction
has_function_mode: Callable[[], bool] = _C._is_torch_function_mode_enabled
is_zero_without_memory: Callable[[torch.Tensor], bool] = _torch.Tensor._is_zerotensor
# A number that no other dict has, nor this one after a change.
dict_version: Callable[[dict[str, Any]], int] = _C._dynamo.guards.dict_version


def versions_follow_attributes() -> bool:
    """Python 3.13.0 does not report that an object's `__dict__` has changed."""
    module = torch.nn.Identity()
    before = dict_version(vars(module))
    module.training = False
    return dict_version(vars(module)) != before


def own_values(module: torch.nn.Module) -> list[Any]:
    """`training`, and the attributes that are neither torch's nor in one of its registries."""
    state = module.__dict__
    if next(iter(state)) != "training":  # something was set before `Module.__init__`
        return [
            v for name, v in state.items() if name == "training" or name not in MODULE_INTERNALS
        ]
    values = [*state.values()]
    del values[_TORCHS_OWN]
    return values


def members(module: torch.nn.Module) -> list[Any]:
    """Its parameters, buffers and children."""
    found: list[Any] = []
    for registry in MODULE_REGISTRIES:
        found += module.__dict__[registry].values()
    return found


def holds_more_tensors(module: torch.nn.Module, most: int) -> bool:
    """Counts parameters and buffers, several times as fast as torch's iterators over them."""
    count, found, seen = 0, [module], {id(module), id(None)}
    while found:  # depth first, as the tensors are in the leaves
        state = found.pop().__dict__
        for tensor in state["_parameters"].values():
            count += tensor is not None
        for tensor in state["_buffers"].values():
            count += tensor is not None
        if count > most:
            return True
        for child in state["_modules"].values():
            if id(child) not in seen:
                seen.add(id(child))
                found.append(child)
    return False


def what_is_tracing() -> str | None:
    """What would see our copies of a call's tensors being made, if anything."""
    if "torch._dynamo" in sys.modules and _frames.get_eval_frame_callback():
        return "torch.compile"
    if _C._are_functorch_transforms_active():
        return "a torch.func transform"
    if _C._len_torch_dispatch_stack():
        return "a dispatch mode"
    return "torch.jit.trace" if _C._is_tracing() else None


def never_compile(*functions: Callable[..., Any]) -> None:
    """Keeps torch.compile from starting at these frames, minus the import of the compiler.

    One code object serves every watched op, and would soon reach the limit on recompiles.
    """
    for code in (function.__code__ for function in functions):
        if hasattr(_frames, "skip_code"):
            _frames.skip_code(code)
        else:
            action = _frames._FrameAction
            strategy = _frames._FrameExecStrategy(action.SKIP, action.DEFAULT)
            _frames.set_code_exec_strategy(code, strategy)


def uncompiled(function: Callable[..., _Returned]) -> Callable[..., _Returned]:
    """`torch.compiler.disable`, minus the import of the compiler."""

    def call(*arguments: Any) -> _Returned:
        compiler = _frames.set_eval_frame(None)
        try:
            return function(*arguments)
        finally:
            _frames.set_eval_frame(compiler)

    never_compile(call)
    return call


def operator_name(value: Any) -> str | None:
    """Such as "mylib::add" or "mylib::add.out", for a `torch.ops` operator or a custom op."""
    if isinstance(value, _torch._library.custom_ops.CustomOpDef):
        value = value._opoverload
    if isinstance(value, _torch._ops.OpOverload):
        return str(value._name)
    return str(value._qualified_op_name) if isinstance(value, OPERATOR_TYPES) else None


def module_of_custom_op(name: str) -> str | None:
    definition = _torch._library.custom_ops.OPDEFS.get(name)
    return definition and definition._init_fn.__module__  # type: ignore[no-any-return]


def version(tensor: torch.Tensor) -> int | None:
    return None if tensor.is_inference() else tensor._version
