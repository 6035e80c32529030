"""Every private torch API that the systems use. Each is imported when its system first runs."""

import contextlib
import importlib
import logging
import sys
import types
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
import torch.distributed as dist
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from compliance.private import custom_op_name

_torch: Any = torch


def fake_mode(custom_ops: set[str] | None = None) -> Any:
    """It adds the custom ops that it meets to the set."""
    met = set() if custom_ops is None else custom_ops

    fake = importlib.import_module("torch._subclasses.fake_tensor")
    mode = fake.FakeTensorMode(allow_non_fake_inputs=True)
    dispatch = mode.dispatch

    def noting(func: Any, *args: Any, **kwargs: Any) -> Any:
        if func.namespace != "aten" and (name := custom_op_name(func)):
            met.add(name)
        return dispatch(func, *args, **kwargs)

    mode.dispatch = noting  # no subclass, as control flow knows the mode by its exact type
    return mode


def uses_control_flow(action: Callable[[], Any]) -> bool:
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


def draws_random_numbers(action: Callable[[], Any]) -> bool:
    """Through an operator of torch's, from any generator."""
    drawn = []

    class Mode(TorchDispatchMode):
        supports_higher_order_operators = True

        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if torch.Tag.nondeterministic_seeded in getattr(func, "tags", ()):
                listed = func._schema.arguments
                given = {a.name: a.default_value for a in listed}
                given |= dict(zip(given, args, strict=False), **kwargs or {})
                drawn.append(all(given.get(it, 1) for it in ("dropout_p", "training", "train")))
            return func(*args, **kwargs or {})

    with Mode():
        action()
    return any(drawn)


@contextlib.contextmanager
def one_rank_mesh(device: torch.device) -> Iterator[Any]:
    """On a group of the `fake` backend, which opens no socket. A group of the caller's stays."""
    store = importlib.import_module("torch.testing._internal.distributed.fake_pg").FakeStore
    mesh = importlib.import_module("torch.distributed.device_mesh").DeviceMesh
    world, hook = _torch.distributed.distributed_c10d._world, sys.excepthook
    count, group = world.group_count, None
    if dist.is_initialized():
        group = dist.new_group([dist.get_rank()], backend="fake", use_local_synchronization=True)
    else:
        dist.init_process_group("fake", rank=0, world_size=1, store=store())
    try:
        # DTensor caches by mesh. The name keeps our entries from a mesh of the caller's.
        name = ("compliance" if group is None else f"compliance_{group.group_name}",)
        yield mesh.from_group(group or dist.group.WORLD, device.type, mesh_dim_names=name)
    finally:
        dist.destroy_process_group(group)
        world.group_count, sys.excepthook = count, hook


def why_no_compiler() -> str | None:
    try:
        importlib.import_module("torch._dynamo").eval_frame.check_if_dynamo_supported()
    except RuntimeError as error:
        return str(error)
    return None


@contextlib.contextmanager
def compiled_once(function: Callable[..., Any]) -> Iterator[Callable[..., Any]]:
    """Dynamo caches and counts by code object, so this one gets its own, and its own globals."""
    code, names = function.__code__.replace(), dict(function.__globals__)
    own = types.FunctionType(code, names, closure=function.__closure__)
    try:
        with (
            _torch._dynamo.config.patch(suppress_errors=False),
            # pytest adds a handler there. torch then prints fake subclasses, which few allow.
            mock.patch.object(logging.getLogger("torch.__trace"), "handlers", []),
            torch.compiler.set_stance("default"),
        ):
            yield torch.compile(own, fullgraph=True, backend="aot_eager", dynamic=False)
    finally:
        _torch._C._dynamo.eval_frame.reset_code(code)
