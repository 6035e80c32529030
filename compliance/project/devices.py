"""Whether this torch, and a device, can run the checks."""

from __future__ import annotations

import importlib
import itertools
from collections.abc import Sequence

import torch

import subclasses
from compliance.errors import UsageError
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE, DTYPES


def require_supported_torch(*more: str) -> None:
    """Comes before any import of the engine. `more` names other modules of private names."""
    if problem := subclasses.unsupported_torch():
        raise UsageError(problem)
    try:
        for module in ("subclasses.private", "compliance.private", *more):
            importlib.import_module(module)
    except (AttributeError, ImportError) as error:
        raise UsageError(
            f"torch {torch.__version__} is not supported, as it lacks a private name ({error}): "
            "upgrade composite-compliance, or install an older torch"
        ) from None


def setting_of(tensors: Sequence[torch.Tensor]) -> tuple[str, str]:
    """A call's results go under its first accelerator, and the dtype of its first float."""
    device = next((tensor.device for tensor in tensors if not tensor.is_cpu), None)
    dtypes = [tensor.dtype for tensor in tensors]
    inexact = (dtype for dtype in dtypes if dtype.is_floating_point or dtype.is_complex)
    names = (str(dtype).removeprefix("torch.") for dtype in itertools.chain(inexact, dtypes))
    dtype = next((name for name in names if name in DTYPES), DEFAULT_DTYPE)
    return DEFAULT_DEVICE if device is None else str(device).removesuffix(":0"), dtype


def device_name(typed: object) -> str:
    """The canonical name of a `torch.device`, or of one as a person types it."""
    try:
        device = torch.device(str(typed).strip().lower())
    except RuntimeError:
        raise UsageError(f"unknown device {typed!r}; name one like cpu, cuda or cuda:1") from None
    return "cpu" if device.type == "cpu" else str(device)


def available_device(typed: object) -> str:
    """The same, for a device that this machine must have."""
    name = device_name(typed)
    device = torch.device(name)
    if device.type == "meta":
        raise UsageError("device 'meta' holds no values, and the checks compare values")
    backend = getattr(torch, device.type, None)
    count = backend.device_count() if hasattr(backend, "device_count") and backend else 0
    if (device.index or 0) >= count:
        seen = f"{count or 'no'} {device.type} device{'s' * (count > 1)}"
        raise UsageError(f"device {name!r} is not available: torch {torch.__version__} sees {seen}")
    return name
