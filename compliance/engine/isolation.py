"""Gives each check the same conditions, and the caller its own back afterwards."""

import contextlib
import os
import random
import sys
import warnings
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from compliance import private
from compliance.private import Setting
from subclasses.assignment import watching_data_assignment
from subclasses.higher_order import passing_higher_order_operators

_CPU = torch.device("cpu")
_cuda = torch.backends.cuda


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables:
        del os.environ[name]
    os.environ.update(variables)


# What an op may change for the whole process.
_SETTINGS: list[Setting] = [
    (lambda: os.environ.copy(), _set_environment),
    (os.getcwd, os.chdir),
    (sys.getrecursionlimit, sys.setrecursionlimit),
    (private.function_modes, private.set_function_modes),
    (torch.get_default_dtype, torch.set_default_dtype),
    (torch.get_num_threads, torch.set_num_threads),
    (private.determinism, private.set_determinism),
    (lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal),
    (torch.backends.mha.get_fastpath_enabled, torch.backends.mha.set_fastpath_enabled),
    (np.geterr, lambda actions: np.seterr(**actions)),
    private.MATMUL_PRECISION,
    private.CUDNN_TF32,
    *private.FLOAT32_PRECISIONS,
    private.CUDNN_ENABLED,
    *private.BACKEND_FLAGS,
    *(
        (getattr(_cuda, f"{kernel}_sdp_enabled"), getattr(_cuda, f"enable_{kernel}_sdp"))
        for kernel in ("flash", "mem_efficient", "math", "cudnn")
    ),
    *(
        (partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device))
        for device in ("cpu", "cuda")
    ),
    *(
        (partial(torch.get_autocast_dtype, device), partial(torch.set_autocast_dtype, device))
        for device in ("cpu", "cuda")
    ),
]


def reseed(seed: int, device: torch.device = _CPU, *, only_torch: bool = False) -> None:
    """Resets every global generator that an op may draw from."""
    torch.default_generator.manual_seed(seed)
    if not only_torch:
        random.seed(seed)
        np.random.seed(seed)
    for generator in torch.cuda.default_generators:  # empty until CUDA starts
        generator.manual_seed(seed)
    if device is not _CPU and device.type not in ("cpu", "meta"):
        getattr(torch, device.type).manual_seed(seed)


@contextlib.contextmanager
def isolated(device: torch.device) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.callback(_put_back, [_read(setting) for setting in _SETTINGS])
        stack.enter_context(private.compiling_as_if_for_the_first_time())
        if is_accelerator := device.type not in ("cpu", "meta"):
            backend = getattr(torch, device.type)
            if hasattr(backend, "device"):  # where `device="cuda"` puts a tensor
                stack.enter_context(backend.device(device))
            stack.callback(backend.set_rng_state, backend.get_rng_state(device), device)
        if is_accelerator or _read(private.MATMUL_PRECISION) != "highest":
            _use_full_precision()
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        for generator in (torch.default_generator, *torch.cuda.default_generators):
            stack.callback(generator.set_state, generator.get_state())
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        # Anomaly mode reads every gradient with .item(), which is not the op's fault.
        stack.enter_context(torch.autograd.set_detect_anomaly(False))
        # A verdict must not depend on the caller's warning filters.
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        if has_compiler():  # a compiled op is checked as it was written
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextlib.contextmanager
def ready_for_wrappers() -> Iterator[None]:
    """It patches torch, so no real system runs inside it."""
    with watching_data_assignment(), passing_higher_order_operators():
        yield


def has_compiler() -> bool:
    """Importing it takes seconds, so that is left to the ops that need it."""
    return "torch._dynamo" in sys.modules


def _use_full_precision() -> None:
    """TF32 keeps 10 bits of a float32, far below the tolerance for one."""
    private.MATMUL_PRECISION[1]("highest")
    private.CUDNN_TF32[1](False)
    for read, write in private.FLOAT32_PRECISIONS:
        if read() in ("tf32", "bf16"):
            write("ieee")


def _read(setting: Setting) -> object:
    try:
        return setting[0]()
    except (RuntimeError, FileNotFoundError):  # TF32 switches that disagree; a removed folder
        return None


def _put_back(values: list[object]) -> None:
    for setting, value in zip(_SETTINGS, values, strict=True):
        if value is not None and _read(setting) != value:
            with contextlib.suppress(FileNotFoundError):
                setting[1](value)
