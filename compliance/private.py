"""Every private torch API that the checks use.

Each is looked up on import, where `require_supported_torch` turns a missing one into one line.
"""

import contextlib
import functools
import gc
import importlib
import itertools
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO, Any

import torch
import torch.utils._device
import torch.utils.deterministic

_C: Any = torch._C
_torch: Any = torch
_Tensor: Any = torch.Tensor
_Distribution = torch.distributions.Distribution
_determinism: Any = torch.utils.deterministic

set_grad_enabled = _C._set_grad_enabled
without_function_modes = _C.DisableTorchFunction
without_subclass_overrides = _C.DisableTorchFunctionSubclass
# Makes each view remember the operators that made it, and not only its strides.
recording_views = functools.partial(_torch.autograd._force_original_view_tracking, True)
replay_view = _Tensor._view_func_unsafe
base_of: Callable[[torch.Tensor], torch.Tensor | None] = _Tensor._base.__get__
# `forward_ad.make_dual`, minus `load_jvp_decompositions`.
make_dual = functools.partial(_torch._make_dual, level=0)
unpack_dual = functools.partial(_torch._unpack_dual, level=0)
OPERATOR_TYPES = (torch._ops.OpOverload, torch._ops.OpOverloadPacket)
_run_backward = _torch.autograd.graph._engine_run_backward
_no_dispatch = _C._disabled_torch_dispatch_impl
_version = _Tensor._version.__get__
_set_deterministic = _C._set_deterministic_algorithms
_function_modes = _torch.overrides._get_current_function_mode_stack
_push_function_mode, _pop_function_mode = _torch.overrides._push_mode, _torch.overrides._pop_mode
_default_device = _torch._GLOBAL_DEVICE_CONTEXT

is_batched = _C._functorch.is_batchedtensor
FUNCTION_APPLY = getattr(_torch.autograd.Function.apply, "__code__", None)  # unless it is C++
# The node that `once_differentiable` puts behind a gradient.
REFUSING_NODE = "torch::autograd::Error"
# Where a module keeps what users know as its attributes.
MODULE_REGISTRIES = ("_parameters", "_buffers", "_modules")
MODULE_COMPILED_CALL = "_compiled_call_impl"  # what `Module.compile` sets
MODULE_INTERNALS = vars(torch.nn.Module())  # in the order that `__init__` sets them
# Every module has over a dozen, of hooks and members, and nearly all are empty.
MODULE_TABLES = {name: type(v) for name, v in MODULE_INTERNALS.items() if isinstance(v, dict | set)}

Setting = tuple[Callable[[], Any], Callable[[Any], object]]  # how to read it, and how to set it


def _flags(*names: str) -> list[Setting]:
    """Those that this torch has. `torch.backends` refuses to set them once they are frozen."""
    pairs = ((getattr(_C, f"_get_{n}", None), getattr(_C, f"_set_{n}", None)) for n in names)
    return [(read, write) for read, write in pairs if read and write]


# Setting an older switch also sets the newer ones, so the order matters.
MATMUL_PRECISION, CUDNN_TF32 = _flags("float32_matmul_precision", "cudnn_allow_tf32")
FLOAT32_PRECISIONS: list[Setting] = [
    (functools.partial(read, *where), functools.partial(write, *where))
    for read in filter(None, [getattr(_C, "_get_fp32_precision_getter", None)])
    for write in [_C._set_fp32_precision_setter]
    for where in [
        ("generic", "all"),
        *itertools.product(("cuda", "mkldnn"), ("all", "matmul", "conv", "rnn")),
    ]
]
(CUDNN_ENABLED,) = _flags("cudnn_enabled")
BACKEND_FLAGS = _flags(
    *("cudnn_benchmark", "cudnn_deterministic", "mkldnn_enabled", "mkldnn_deterministic"),
    *("nnpack_enabled", "qengine", "warnAlways", "cublas_allow_fp16_accumulation"),
)


def function_modes() -> tuple[object, ...]:
    """The default device, which is one of them, and then the modes that are on."""
    default = getattr(_default_device, "device_context", None)
    return default, torch.utils._device.CURRENT_DEVICE, *_function_modes()


def set_function_modes(state: tuple[Any, ...]) -> None:
    _default_device.device_context, torch.utils._device.CURRENT_DEVICE, *modes = state
    for _ in _function_modes():
        _pop_function_mode()
    for mode in modes:
        _push_function_mode(mode)


def run_backward(
    outputs: Iterable[torch.Tensor],
    inputs: Sequence[torch.Tensor],
    cotangents: Iterable[torch.Tensor],
    keeps: tuple[bool, bool],
) -> Any:
    """`torch.autograd.grad` with `allow_unused`, or `backward` if no input is given.

    It lacks their slow checks and their import of sympy. `keeps`: retain_graph, create_graph.
    """
    arguments = tuple(outputs), tuple(cotangents), *keeps, tuple(inputs)
    return _run_backward(*arguments, allow_unreachable=True, accumulate_grad=not inputs)


def refuses_grad(node: object) -> bool:
    """Whether it is a reentrant checkpoint's, torch's or another library's."""
    backward = getattr(function_class_of(node), "backward", None)
    return "_is_checkpoint_valid" in getattr(getattr(backward, "__code__", None), "co_names", ())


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


def set_determinism(state: tuple[bool, bool, bool]) -> None:
    """`torch.use_deterministic_algorithms`, minus its import of the compiler."""
    enabled, warn_only, _determinism.fill_uninitialized_memory = state
    _set_deterministic(enabled, warn_only=warn_only)


@contextlib.contextmanager
def changed(setting: Setting, value: object) -> Iterator[None]:
    before = setting[0]()
    setting[1](value)
    try:
        yield
    finally:
        setting[1](before)


COLLECTING: Setting = gc.isenabled, lambda on: gc.enable() if on else gc.disable()
# Picks deterministic kernels, and fills what `empty` returns.
deterministic = functools.partial(changed, (determinism, set_determinism), (True, True, True))


def handles_dispatch(tensor_class: type[torch.Tensor]) -> bool:
    return tensor_class.__torch_dispatch__ is not _no_dispatch


def version(tensor: torch.Tensor) -> int | None:
    """It rises with each write, except through `.data`."""
    return None if tensor.is_inference() else int(_version(tensor))


def as_parameter(tensor: torch.Tensor) -> torch.Tensor:
    """Makes `isinstance(tensor, nn.Parameter)` true, leaving a subclass the type it has."""
    if type(tensor) is torch.Tensor:
        return torch.nn.Parameter(tensor, requires_grad=False)
    tensor._is_param = True
    return tensor


def append_tensors(tensors: list[torch.Tensor], file: IO[bytes]) -> None:
    """`torch.save` in the format that loads from the middle of a file."""
    torch.save(tensors, file, _use_new_zipfile_serialization=False)


def schemas_of(function: object) -> list[torch.FunctionSchema]:
    """The schemas of a `torch.ops` operator, a custom op, or a torch builtin named after one."""
    function = getattr(function, "_opoverload", function)
    if isinstance(function, types.BuiltinFunctionType | types.MethodDescriptorType):
        function = getattr(torch.ops.aten, function.__name__, None)
    if isinstance(function, torch._ops.OpOverload):
        return [function._schema]
    return _overloads_of(function) if isinstance(function, OPERATOR_TYPES[1]) else []


@functools.cache
def _overloads_of(packet: torch._ops.OpOverloadPacket) -> list[torch.FunctionSchema]:
    return list(packet._schemas.values())


def custom_op_name(function: object) -> str | None:
    """Such as "mylib::add", for a `torch.ops` operator that is not torch's own."""
    if not isinstance(function, OPERATOR_TYPES):
        return None
    packet = function.overloadpacket if isinstance(function, torch._ops.OpOverload) else function
    name = packet._qualified_op_name
    return None if name.startswith(("aten::", "prim::", "prims::", "profiler::", "_c10d")) else name


def functions_behind(value: object) -> list[object]:
    """The Python body and formulas of a custom op."""
    if type(value).__name__ != "CustomOpDef":
        return []
    return [vars(value).get(name) for name in ("_init_fn", "_backward_fn", "_setup_context_fn")]


def has_compiled() -> bool:
    compiler = sys.modules.get("torch._dynamo.convert_frame")
    return compiler is not None and getattr(compiler, "FRAME_COUNTER", 1) > 0


@contextlib.contextmanager
def compiling_as_if_for_the_first_time() -> Iterator[None]:
    """The first `torch.compile` of a process turns off the validation in `torch.distributions`.

    Inside the block the next one does, whatever ran before. Afterwards the validation is as it was,
    and the caller's own first `torch.compile` still turns it off, as it could not trace it.
    """
    validates, patch = _Distribution._validate_args, _compilers_patch()
    was_patched = patch is not None and patch.cache_info().currsize > 0
    if was_patched and validates:
        patch.cache_clear()
    try:
        yield
    finally:
        if was_patched:
            patch()
        elif patch := _compilers_patch():
            patch.cache_clear()
        _Distribution._validate_args = validates


def _compilers_patch() -> Any:
    """None until the compiler is imported. It is cached, so that it runs once."""
    frames = sys.modules.get("torch._dynamo.eval_frame")
    return frames.TorchPatcher.patch if frames else None


def before_compiling(value: Any) -> Any:
    """The module or function that `torch.compile` made this one from, or else the value."""
    if type(value).__name__ == "OptimizedModule":  # naming its class would import the compiler
        return value._orig_mod
    own = vars(value) if type(value) is types.FunctionType else {}
    original = own.get("_torchdynamo_orig_callable")
    # `functools.wraps` copies that attribute to a decorator around the compiled function.
    return original if original is not None and original is own.get("__wrapped__") else value


def function_class_of(node: object) -> Any:
    """The custom `autograd.Function` behind an autograd node, if it has one."""
    return getattr(node, "_forward_cls", None)
