"""Every private torch API that this package uses. Each is looked up on import."""

import functools
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
import torch.utils._pytree

_C: Any = torch._C
_Key = _C.DispatchKey
_Tensor: Any = torch.Tensor

Operator = torch._ops.OpOverload
HigherOrderOperator = torch._ops.HigherOrderOperator

no_torch_function = _C._disabled_torch_function_impl
make_hollow = _Tensor._make_wrapper_subclass
make_sharing = _Tensor._make_subclass
forbid_data_ptr = _C._set_throw_on_mutable_data_ptr
is_zero_tensor = _Tensor._is_zerotensor
_set_conj, _set_neg = _C._set_conj, _C._set_neg
current_node = _C._current_autograd_node
push_mode = _C._push_on_torch_dispatch_stack
data_attribute = _C.TensorBase.data
higher_order_operators = torch._ops._higher_order_ops
is_transforming = _C._are_functorch_transforms_active
mode_count = _C._len_torch_dispatch_stack
mode_at = _C._get_dispatch_stack_at
pop_mode = functools.partial(_C._pop_torch_dispatch_stack, None)
capture_cpp_stack = functools.partial(
    _C._profiler.gather_traceback, python=False, script=False, cpp=True
)
_symbolize = _C._profiler.symbolize_tracebacks
_is_registered, _has_kernel = _C._dispatch_has_kernel, _C._dispatch_has_kernel_for_dispatch_key
_SchemaInfo, _without_dispatch = _C._SchemaInfo, _C._DisableTorchDispatch
_storage_id, _has_storage = _C._storage_id, _C._has_storage
OPERATOR_TYPES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
tree_flatten = torch.utils._pytree.tree_flatten
tree_unflatten = torch.utils._pytree.tree_unflatten
tree_leaves = torch.utils._pytree.tree_leaves
tree_map = torch.utils._pytree.tree_map
tree_map_only = torch.utils._pytree.tree_map_only

# Inside __torch_dispatch__ torch turns off every key above Python, so a kernel that makes a lazy
# conjugate or a zero tensor, or calls vmap, would go wrong. A plain call reaches its kernel with
# only autograd turned off, and autocast already applied.
_ON = _C.DispatchKeySet(_Key.BackendSelect)
_OFF = functools.reduce(
    _C.DispatchKeySet.add,
    [getattr(_Key, name) for name in dir(_Key) if name.startswith("Autocast")]
    + [_Key.AutogradFunctionality, _Key.AutogradOther, _Key.AutogradNestedTensor],
    _C.DispatchKeySet(_Key.ADInplaceOrView),
)
as_in_a_kernel = functools.partial(_C._ForceDispatchKeyGuard, _ON, _OFF)
_idle_guards: list[AbstractContextManager[None]] = []


def call_kernel(
    kernel: Callable[..., object], args: Sequence[object], kwargs: Mapping[str, object]
) -> object:
    """The call under `as_in_a_kernel`. Making a guard costs more than entering it."""
    try:
        guard = _idle_guards.pop()
    except IndexError:
        guard = as_in_a_kernel()
    with guard:
        result = kernel(*args, **kwargs)
    _idle_guards.append(guard)
    return result


def schema(operator: Operator) -> torch.FunctionSchema:
    return operator._schema


def kernel_of(operator: Operator) -> Callable[..., Any]:
    """The operator without its Python shell."""
    return operator._op


def operator_that_raised(error: Exception) -> str | None:
    """The `torch.ops` operator whose call the error came out of, if it was called that way."""
    *_, (frame, _line) = traceback.walk_tb(error.__traceback__)
    called = frame.f_locals.get("self")
    is_operator = isinstance(called, OPERATOR_TYPES)
    return str(called) if is_operator else None


def subclass_rules(operator: HigherOrderOperator) -> dict[type, Callable[..., object]]:
    return operator.python_key_table


def python_kernel(operator: HigherOrderOperator) -> Callable[..., object]:
    return operator.py_kernels[_Key.CompositeExplicitAutograd]


def is_composite(operator: Operator) -> bool:
    """Whether the operator is only ever run as the operators it is made of."""
    has_kernel = functools.partial(_has_kernel, operator.name())
    own_kernels = ("CPU", "CUDA", "CompositeExplicitAutograd")
    if not _is_registered(operator.name()):  # prim::layout and its like
        return False
    return has_kernel("CompositeImplicitAutograd") and not any(map(has_kernel, own_kernels))


def has_device_kernel(operator: Operator) -> bool:
    return bool(_has_kernel(operator.name(), "CPU"))


def decompose(operator: Operator, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    with as_in_a_kernel():
        return operator._op_dk(_Key.CompositeImplicitAutograd, *args, **kwargs)


def may_write(operator: Operator, argument: str, **values: bool) -> bool:
    """Whether the operator can write this argument. It knows of writes that a schema omits."""
    info = _SchemaInfo(operator._schema)
    info.add_argument_values(values)
    return bool(info.is_mutable(argument))


def replace_contents(tensor: torch.Tensor, other: torch.Tensor) -> None:
    """`tensor.data = other`, unobserved."""
    with _without_dispatch():
        data_attribute.__set__(tensor, other)


def set_math_bits(tensor: torch.Tensor, is_conj: bool, is_neg: bool) -> None:
    _set_conj(tensor, is_conj)
    _set_neg(tensor, is_neg)


def may_have_been_written(tensor: torch.Tensor) -> bool:
    return tensor.is_inference() or tensor._version > 0


def storage_id(tensor: torch.Tensor) -> int | None:
    return int(_storage_id(tensor)) if _has_storage(tensor) else None


def node_creation_stack(node: Any) -> list[str]:
    """The formatted stack that made an autograd node. Only anomaly mode records it."""
    return list(node.metadata.get("traceback_", ()))


def cpp_function_names(stack: object) -> list[str]:
    """The functions of a captured stack, innermost first."""
    # torch reads this once. Its default mode needs addr2line and takes far longer.
    variable = "TORCH_SYMBOLIZE_MODE"
    preset = variable in os.environ
    os.environ.setdefault(variable, "fast")
    try:
        return [frame["name"] for frame in _symbolize([stack])[0]]
    finally:
        if not preset:
            del os.environ[variable]
