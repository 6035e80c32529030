"""Every private torch API that the systems use. Each is imported when its system first runs."""

import contextlib
import importlib
import itertools
import logging
import os
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any, TypeVar
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import DeviceMesh
from torch.overrides import TorchFunctionMode

from compliance.engine.private import mode_suspended
from compliance.private import custom_op_name

_torch: Any = torch
_numbers = itertools.count()
T = TypeVar("T")


def fake_mode(custom_ops: set[str] | None = None) -> FakeTensorMode:
    """It adds the custom ops that it meets to the set."""
    met = set() if custom_ops is None else custom_ops

    mode = FakeTensorMode(allow_non_fake_inputs=True)
    dispatch = mode.dispatch

    def noting(func: Any, *args: Any, **kwargs: Any) -> Any:
        if func.namespace != "aten" and (name := custom_op_name(func)):
            met.add(name)
        return dispatch(func, *args, **kwargs)

    vars(mode)["dispatch"] = noting  # no subclass, as control flow knows the mode by its exact type
    return mode


def uses_control_flow(action: Callable[[], object]) -> bool:
    """Whether it calls `torch.cond` or its like."""
    met = []

    class Mode(TorchFunctionMode):
        def __torch_function__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            met.append(isinstance(func, _torch._ops.HigherOrderOperator))
            return func(*args, **kwargs or {})

    with contextlib.suppress(Exception), Mode():
        action()
    return any(met)


@contextlib.contextmanager
def one_rank_mesh(device: torch.device) -> Iterator[DeviceMesh]:
    """On a group of the `fake` backend, which opens no socket. A group of the caller's stays."""
    store = importlib.import_module("torch.testing._internal.distributed.fake_pg").FakeStore
    world, hook = _torch.distributed.distributed_c10d._world, sys.excepthook
    count, group = world.group_count, None
    # At DETAIL, torch wraps each group in one of Gloo's, which would open a socket.
    level = _torch.distributed.get_debug_level()
    _torch.distributed.set_debug_level(_torch.distributed.DebugLevel.OFF)
    if dist.is_initialized():
        group = dist.new_group([dist.get_rank()], backend="fake", use_local_synchronization=True)
    else:
        dist.init_process_group("fake", rank=0, world_size=1, store=store())
    try:
        # DTensor caches by mesh. The name keeps our entries from a mesh of the caller's.
        name = ("compliance" if group is None else f"compliance_{group.group_name}",)
        yield DeviceMesh.from_group(group or world.default_pg, device.type, mesh_dim_names=name)
    finally:
        dist.destroy_process_group(group)
        _torch.distributed.set_debug_level(level)
        world.group_count, sys.excepthook = count, hook


def why_no_compiler() -> str | None:
    dynamo = importlib.import_module("torch._dynamo")
    if dynamo.config.disable or os.environ.get("TORCHDYNAMO_DISABLE") == "1":
        return "torch.compile is turned off in this process"
    try:
        dynamo.eval_frame.check_if_dynamo_supported()
    except RuntimeError as error:
        return f"this torch cannot compile: {error}"
    return None


def recompile_limit() -> int:
    config = _torch._dynamo.config
    return int(getattr(config, "recompile_limit", None) or config.cache_size_limit)


@contextlib.contextmanager
def refusing_to_recompile() -> Iterator[None]:
    """A call that needs another compilation raises an error that `is_recompile` knows."""
    with _torch._dynamo.config.patch(error_on_recompile=True):
        yield


def is_recompile(error: Exception) -> bool:
    return isinstance(error, _torch._dynamo.exc.RecompileError)


@contextlib.contextmanager
def compiled_afresh(function: Callable[..., T]) -> Iterator[Callable[..., T]]:
    """Dynamo caches by code object, and remembers by name what varied. So it gets its own."""
    code = function.__code__.replace(co_name=f"{function.__name__}_{next(_numbers)}")
    own = types.FunctionType(code, dict(function.__globals__), closure=function.__closure__)
    modes: list[contextlib.AbstractContextManager[object]] = []

    def aot_eager(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Callable[..., object]:
        run = _torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

        def under_our_mode(*tensors: Tensor) -> object:
            with modes[-1]:
                return run(*tensors)

        return under_our_mode

    compiled: Callable[..., T] = torch.compile(own, fullgraph=True, backend=aot_eager)

    def call(*args: object) -> T:
        with (
            mode_suspended() as mode,
            _torch._dynamo.config.patch(suppress_errors=False),
            # pytest adds a handler there. torch then prints fake subclasses, which few allow.
            mock.patch.object(logging.getLogger("torch.__trace"), "handlers", []),
            torch.compiler.set_stance("default"),
        ):
            modes.append(mode)
            return compiled(*args)

    try:
        yield call
    finally:
        _torch._C._dynamo.eval_frame.reset_code(code)
