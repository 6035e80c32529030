"""Every private torch API that this package uses."""

from __future__ import annotations

import contextlib
import importlib
import types
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import IO, Any

import torch
import torch.utils.deterministic

_C: Any = torch._C
_torch: Any = torch
_determinism: Any = torch.utils.deterministic

set_grad_enabled = _C._set_grad_enabled
# Where a module keeps what users know as its attributes.
MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")
MODULE_COMPILED_CALL = "_compiled_call_impl"  # what `Module.compile` sets
MODULE_INTERNALS = vars(torch.nn.Module())  # in the order that `__init__` sets them
# Every module has over a dozen, of hooks and members, and nearly all are empty.
MODULE_TABLES = {name: type(v) for name, v in MODULE_INTERNALS.items() if isinstance(v, dict | set)}


def gradients(
    outputs: Sequence[torch.Tensor],
    inputs: Sequence[torch.Tensor],
    cotangents: Sequence[torch.Tensor],
    *,
    retain_graph: bool = True,
    create_graph: bool = False,
) -> tuple[torch.Tensor | None, ...]:
    """`torch.autograd.grad` with `allow_unused`, minus its slow checks and its import of sympy."""
    result: tuple[torch.Tensor | None, ...] = _torch.autograd.graph._engine_run_backward(
        tuple(outputs),
        tuple(cotangents),
        retain_graph or create_graph,
        create_graph,
        tuple(inputs),
        allow_unreachable=True,
        accumulate_grad=False,
    )
    return result


def make_dual(primal: torch.Tensor, tangent: torch.Tensor) -> torch.Tensor:
    """`forward_ad.make_dual`, minus `load_jvp_decompositions`."""
    dual: torch.Tensor = _torch._make_dual(primal, tangent, level=0)
    return dual


def unpack_dual(dual: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
    primal, tangent = _torch._unpack_dual(dual, level=0)
    return primal, tangent


def lacks_jvp_decomposition(error: Exception | None) -> bool:
    """Whether `load_jvp_decompositions` might cure the error."""
    return isinstance(error, NotImplementedError) and "Trying to use forward AD" in str(error)


def load_jvp_decompositions() -> None:
    """A few operators have no jvp until these load, which takes about a second."""
    importlib.import_module("torch._decomp.decompositions_for_jvp")


def determinism() -> tuple[bool, bool, bool]:
    return (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
        _determinism.fill_uninitialized_memory,
    )


def set_determinism(enabled: bool, warn_only: bool, fill: bool) -> None:
    """`torch.use_deterministic_algorithms`, minus its import of the compiler."""
    _C._set_deterministic_algorithms(enabled, warn_only=warn_only)
    _determinism.fill_uninitialized_memory = fill


@contextlib.contextmanager
def deterministic() -> Iterator[None]:
    """Picks deterministic kernels, and fills what `empty` returns."""
    before = determinism()
    set_determinism(True, True, True)
    try:
        yield
    finally:
        set_determinism(*before)


def as_parameter(tensor: torch.Tensor) -> torch.Tensor:
    """Makes `isinstance(tensor, nn.Parameter)` true, leaving a subclass the type it has."""
    if type(tensor) is torch.Tensor:
        return torch.nn.Parameter(tensor, requires_grad=False)
    tensor._is_param = True
    return tensor


def set_math_bits(tensor: torch.Tensor, is_conj: bool, is_neg: bool) -> None:
    _C._set_conj(tensor, is_conj)
    _C._set_neg(tensor, is_neg)


def append_tensors(tensors: list[torch.Tensor], file: IO[bytes]) -> None:
    """`torch.save` in the format that loads from the middle of a file."""
    torch.save(tensors, file, _use_new_zipfile_serialization=False)


def schemas_of(function: Any) -> list[Any]:
    """The schemas of a `torch.ops` operator, a custom op, or a torch builtin named after one."""
    function = getattr(function, "_opoverload", function)
    if type(function).__name__ in ("builtin_function_or_method", "method_descriptor"):
        function = getattr(torch.ops.aten, function.__name__, None)
    if isinstance(function, _torch._ops.OpOverload):
        return [function._schema]
    if isinstance(function, _torch._ops.OpOverloadPacket):
        return list(function._schemas.values())
    return []


def before_compiling(value: Any) -> Any:
    """The module or function that `torch.compile` made this one from, or else the value."""
    if type(value).__name__ == "OptimizedModule":  # naming its class would import the compiler
        return value._orig_mod
    own = vars(value) if isinstance(value, types.FunctionType) else {}
    original = own.get("_torchdynamo_orig_callable")
    # `functools.wraps` copies that attribute to a decorator around the compiled function.
    return original if original is not None and original is own.get("__wrapped__") else value


def function_class_of(node: Any) -> Any:
    """The custom `autograd.Function` behind an autograd node, if it has one."""
    return getattr(node, "_forward_cls", None)


# The node that `once_differentiable` puts behind a gradient.
REFUSING_NODE = "torch::autograd::Error"


def recording_views() -> AbstractContextManager[Any]:
    """Makes each view remember the operators that made it, and not only its strides."""
    manager: AbstractContextManager[Any] = _torch.autograd._force_original_view_tracking(True)
    return manager


def without_subclass_overrides() -> AbstractContextManager[Any]:
    manager: AbstractContextManager[Any] = _torch._C.DisableTorchFunctionSubclass()
    return manager


def base_of(tensor: torch.Tensor) -> torch.Tensor | None:
    """The tensor that this one is a view of."""
    return tensor._base


def replay_view(view: Any, new_base: torch.Tensor) -> torch.Tensor:
    replayed: torch.Tensor = view._view_func_unsafe(new_base)
    return replayed
