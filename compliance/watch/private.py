"""Every private torch API that watch mode uses beyond the checks'. Each is looked up on import."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch._library import custom_ops

from compliance.private import MODULE_INTERNALS, OPERATOR_TYPES
from subclasses.private import is_transforming, mode_count

_Returned = TypeVar("_Returned")
_C: Any = torch._C
_frames: Any = _C._dynamo.eval_frame

# What `Module.__call__` runs. torch.fx swaps `__call__` itself, and puts torch's own back.
MODULE_CALL = "_call_impl"
MODULE_HOOKS = {"_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"}
_TORCHS_OWN = slice(1, len(MODULE_INTERNALS))  # `Module.__init__` sets `training` first

has_function_mode: Callable[[], bool] = _C._is_torch_function_mode_enabled
_is_tracing = _C._is_tracing
_compiler, _set_compiler = _frames.get_eval_frame_callback, _frames.set_eval_frame
_custom_ops = custom_ops.OPDEFS


def own_values(module: torch.nn.Module) -> list[object]:
    """`training`, and the attributes that are neither torch's nor in one of its registries."""
    state = module.__dict__
    if next(iter(state)) != "training":  # something was set before `Module.__init__`
        return [v for key, v in state.items() if key == "training" or key not in MODULE_INTERNALS]
    values = [*state.values()]
    del values[_TORCHS_OWN]
    return values


def what_is_tracing() -> str | None:
    """What would see our copies of a call's tensors being made, if anything."""
    if "torch._dynamo" in sys.modules and _compiler():
        return "torch.compile"
    if is_transforming():
        return "a torch.func transform"
    if mode_count():
        return "a dispatch mode"
    return "torch.jit.trace" if _is_tracing() else None


def never_compile(*functions: Callable[..., object]) -> None:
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

    def call(*arguments: object) -> _Returned:
        compiler = _set_compiler(None)
        try:
            return function(*arguments)
        finally:
            _set_compiler(compiler)

    never_compile(call)
    return call


def operator_name(value: object) -> str | None:
    """Such as "mylib::add" or "mylib::add.out", for a `torch.ops` operator or a custom op."""
    if isinstance(value, custom_ops.CustomOpDef):
        value = value._opoverload
    if isinstance(value, OPERATOR_TYPES[0]):
        return str(value._name)
    return str(value._qualified_op_name) if isinstance(value, OPERATOR_TYPES[1]) else None


def module_of_custom_op(name: str) -> str | None:
    definition = _custom_ops.get(name)
    return str(definition._init_fn.__module__) if definition else None


never_compile(own_values, what_is_tracing)
