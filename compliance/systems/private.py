"""Every private torch API that the systems use. Each is imported when its system first runs."""

import contextlib
import importlib
import itertools
import linecache
import logging
import os
import re
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar
from unittest import mock

import torch
import torch.distributed as dist
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.distributed.device_mesh import DeviceMesh
from torch.overrides import TorchFunctionMode

from compliance.engine import following
from compliance.engine.private import mode_suspended
from compliance.private import custom_op_name
from subclasses import location
from subclasses.location import Place

_torch: Any = torch
_numbers, _groups = itertools.count(), itertools.count()
T = TypeVar("T")
Backend = str | Callable[[torch.fx.GraphModule, Sequence[object]], Callable[..., object]]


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


def moves_more_than_usual(module: torch.nn.Module) -> bool:
    """Whether code outside torch has a say in what `module.to()` moves.

    Never if it holds a ScriptModule, which is the caller's own and no copy.
    """
    parts = list(module.modules())
    methods = (type(module).to, *(type(it)._apply for it in parts))
    is_overridden = any(not it.__module__.startswith("torch.") for it in methods)
    return is_overridden and not any(isinstance(it, torch.jit.ScriptModule) for it in parts)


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
def fake_mesh(device: torch.device, ranks: int) -> Iterator[DeviceMesh]:
    """On a default group of the `fake` backend, which opens no socket.

    A default group of the caller's is put aside meanwhile.
    """
    store = importlib.import_module("torch.testing._internal.distributed.fake_pg").FakeStore
    c10d, hook = _torch.distributed.distributed_c10d, sys.excepthook
    count, callers = c10d._world.group_count, c10d._world.default_pg
    # At DETAIL, torch wraps each group in one of Gloo's, which would open a socket.
    level = _torch.distributed.get_debug_level()
    _torch.distributed.set_debug_level(_torch.distributed.DebugLevel.OFF)
    c10d._update_default_pg(None)
    with _keeping_dynamos_rules():
        dist.init_process_group("fake", rank=0, world_size=ranks, store=store())
    group = c10d._world.default_pg
    try:
        # DTensor caches by mesh. The name keeps our entries from a mesh of the caller's.
        name = f"compliance_{group.group_name}"
        yield DeviceMesh.from_group(group, device.type, mesh_dim_names=(name,))
    finally:
        if callers is not None:  # so that ours is destroyed alone, as any other group would be
            c10d._update_default_pg(callers)
        dist.destroy_process_group(group)
        _torch.distributed.set_debug_level(level)
        c10d._world.group_count, sys.excepthook = count, hook


def _keeping_dynamos_rules() -> contextlib.AbstractContextManager[object]:
    """torch drops them for each new group, lest they were made before all was imported.

    Once is enough for that, and making them again takes as long as a small op's checks.
    """
    rules = sys.modules.get("torch._dynamo.trace_rules")
    if rules is None or next(_groups) == 0:
        return contextlib.nullcontext()
    return mock.patch.object(rules, "clear_lru_cache", lambda: None, create=True)


class Simulator:
    """torch's own ranks in one process. Making one raises ImportError where torch lacks it."""

    def __init__(self, ranks: int) -> None:
        self._api = importlib.import_module("torch.distributed._local_tensor")
        self._ranks = frozenset(range(ranks))

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with self._api.LocalTensorMode(self._ranks):
            yield

    @contextlib.contextmanager
    def reading_on(self, rank: int) -> Iterator[None]:
        """Python runs once for all ranks, so each read of a number then gives this rank's."""
        on_each = self._api._for_each_rank_run_func

        def run(func: Any, ranks: frozenset[int], *args: Any, **kwargs: Any) -> object:
            is_read = torch.Tag.data_dependent_output in getattr(func, "tags", ())
            return on_each(func, frozenset({rank}) if is_read else ranks, *args, **kwargs)

        with mock.patch.object(self._api, "_for_each_rank_run_func", run):
            yield

    def joined(self, parts: list[Tensor]) -> Tensor:
        """The tensor that is one of these on each rank."""
        tensor: Tensor = self._api.LocalTensor(dict(enumerate(parts)))
        return tensor

    def parts_of(self, tensor: Tensor) -> list[Tensor]:
        """What each rank has. Not while it is running."""
        tensor = tensor.wait() if hasattr(tensor, "wait") else tensor
        if not isinstance(tensor, self._api.LocalTensor):
            return [tensor.detach()] * len(self._ranks)
        return [tensor._local_tensors[rank] for rank in sorted(self._ranks)]

    def is_its_own(self, error: BaseException) -> bool:
        """Whether it says what cannot be simulated, where real ranks would have gone on."""
        *_, (frame, line) = traceback.walk_tb(error.__traceback__)
        is_inside = frame.f_code.co_filename.startswith(self._api.__path__[0])
        has_raised = "raise " in linecache.getline(frame.f_code.co_filename, line)
        return (is_inside and has_raised) or bool(re.search("LocalTensor|LocalIntNode", str(error)))


def is_from_dtensors_dispatch(error: BaseException) -> bool:
    """Whether it was raised below an operator, and not by Python of the user's."""
    modules = (it.f_globals.get("__name__") for it, _ in traceback.walk_tb(error.__traceback__))
    below = ("torch.distributed.tensor._", "torch.distributed._local_tensor")
    return any(str(name).startswith(below) for name in modules)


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
def compiled_afresh(
    function: Callable[..., T], backend: Backend = "aot_eager", dynamic: bool | None = None
) -> Iterator[Callable[..., T]]:
    """Dynamo caches by code object, and remembers by name what varied. So it gets its own."""
    code = function.__code__.replace(co_name=f"{function.__name__}_{next(_numbers)}")
    own = types.FunctionType(code, dict(function.__globals__), closure=function.__closure__)
    modes: list[contextlib.AbstractContextManager[object]] = []
    until_the_end = contextlib.ExitStack()  # backward is compiled when it first runs

    def compiler(graph: torch.fx.GraphModule, inputs: list[Tensor]) -> Callable[..., object]:
        if backend == "inductor" and _has_custom_op(graph):
            until_the_end.enter_context(_without_graph_caches())
        run = _torch._dynamo.lookup_backend(backend)(graph, inputs)

        def under_our_mode(*tensors: Tensor) -> object:
            with modes[-1]:
                return run(*tensors)

        return under_our_mode

    compiler.__name__ = getattr(backend, "__name__", str(backend))  # as errors show it
    compiled = torch.compile(own, fullgraph=True, backend=compiler, dynamic=dynamic)

    def call(*args: object) -> T:
        with (
            mode_suspended() as mode,
            _torch._dynamo.config.patch(suppress_errors=False),
            without_trace_log(),
            _without_timing_guards(),
            torch.compiler.set_stance("default"),
            _noting_what_is_traced(),
        ):
            modes.append(mode)
            result: T = compiled(*args)
            return result

    try:
        with until_the_end:
            yield call
    finally:
        _torch._C._dynamo.eval_frame.reset_code(code)


@contextlib.contextmanager
def _noting_what_is_traced() -> Iterator[None]:
    """Dynamo reads functions that never run, as under `if torch.compiler.is_compiling()`."""
    translator = _torch._dynamo.symbolic_convert.InstructionTranslatorBase
    traced, run = set[str](), translator.run

    def noting(self: Any) -> object:
        traced.add(self.f_code.co_filename)
        return run(self)

    with mock.patch.object(translator, "run", noting), following.compiling(traced):
        yield


def _without_timing_guards() -> contextlib.AbstractContextManager[object]:
    """For a log, Dynamo flushes the processor's caches after each compilation."""
    guards = _torch._dynamo.guards
    return mock.patch.object(guards, "profile_guard_manager", lambda *_: 0.0, create=True)


@contextlib.contextmanager
def without_trace_log() -> Iterator[None]:
    """pytest adds a handler there. torch then prints fake subclasses, which few allow."""
    with mock.patch.object(logging.getLogger("torch.__trace"), "handlers", []):
        yield


def _has_custom_op(graph: torch.fx.GraphModule) -> bool:
    graphs = (it.graph for it in graph.modules() if isinstance(it, torch.fx.GraphModule))
    return any(custom_op_name(node.target) for it in graphs for node in it.nodes)


@contextlib.contextmanager
def _without_graph_caches() -> Iterator[None]:
    """Their keys leave out a custom op's backward and fake kernel. Kernels are still cached."""
    with (
        importlib.import_module("torch._inductor.config").patch(fx_graph_cache=False),
        _torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield


def why_no_inductor(device: torch.device) -> str | None:
    if device.type != "cpu":
        has_triton = importlib.import_module("torch.utils._triton").has_triton()
        return None if has_triton or device.type == "mps" else "Inductor needs Triton on a GPU"
    try:
        importlib.import_module("torch._inductor.cpp_builder").get_cpp_compiler()
    except RuntimeError:
        return "Inductor finds no C++ compiler: install one, or name it in CXX"
    return None


@contextlib.contextmanager
def inductor_in_this_process() -> Iterator[None]:
    """With no pool of workers, which would stay, and with the random numbers of eager mode."""
    config = importlib.import_module("torch._inductor.config")
    with config.patch(compile_threads=1, fallback_random=True):
        yield


def without_duck_sizes() -> contextlib.AbstractContextManager[object]:
    """Or a batch that happens to equal another size would be tied to it."""
    config = importlib.import_module("torch.fx.experimental._config")
    patched: contextlib.AbstractContextManager[object] = config.patch(use_duck_shape=False)
    return patched


def broken_guard(
    trace: Callable[[], object], first: int, others: Sequence[int]
) -> tuple[str, Place] | None:
    """The first condition of a trace at one batch size that fails at another, and its place."""
    shapes = importlib.import_module("torch.fx.experimental.symbolic_shapes").ShapeEnv
    sympy, log_guard = importlib.import_module("sympy"), shapes._log_guard
    broken: list[tuple[str, Place]] = []

    def noting(env: Any, prefix: str, guard: Any, *args: Any, **kwargs: Any) -> None:
        hints = getattr(env, "backed_var_to_val", None) or env.var_to_val
        batch = [
            symbol
            for symbol in guard.free_symbols
            if hints.get(symbol) == first
            and any(getattr(it, "idx", None) == 0 for it in env.var_to_sources.get(symbol, ()))
        ]
        at = (guard.xreplace({**hints, **dict.fromkeys(batch, sympy.Integer(n))}) for n in others)
        if "suppressed" not in prefix and any(it is sympy.false for it in at):
            named = guard.xreplace({**hints, **dict.fromkeys(batch, sympy.Symbol("batch"))})
            is_relation = isinstance(named, sympy.core.relational.Relational)
            text = f"{named.lhs} {named.rel_op} {named.rhs}" if is_relation else str(named)
            broken.append((text, _place_being_traced()))
        log_guard(env, prefix, guard, *args, **kwargs)

    with mock.patch.object(shapes, "_log_guard", noting):
        trace()
    return broken[0] if broken else None


@contextlib.contextmanager
def placing_nodes() -> Iterator[None]:
    """Gives each new node the user's whole stack. Export keeps only functions named `forward`."""
    create_node = torch.fx.Graph.create_node

    def placed(*args: Any, **kwargs: Any) -> torch.fx.Node:
        node, place = create_node(*args, **kwargs), location.here()
        sites = filter(None, [*reversed(place.callers), place.site])
        node.stack_trace = "".join(
            f'  File "{it.file}", line {it.line}, in {it.name}\n    {it.source}\n' for it in sites
        )
        return node

    with mock.patch.object(torch.fx.Graph, "create_node", placed):
        yield


def _place_being_traced() -> Place:
    """By Dynamo, by a later pass over its graph, or by export, which runs the Python itself."""
    of_node = _torch.fx.traceback.get_current_meta().get("stack_trace") or ""
    places = (
        location.here(),
        location.in_summary(_torch._guards.TracingContext.extract_stack()),
        location.in_formatted_stack(of_node.splitlines()),
    )
    return next((it for it in places if it.user), next((it for it in places if it.site), Place()))
