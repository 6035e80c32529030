"""Whether this torch, and a device, can run the checks. Asking about the CPU imports no torch."""

from __future__ import annotations

import functools
import importlib
from typing import TYPE_CHECKING

from compliance.errors import UsageError
from compliance.options import DEFAULT_DEVICE, DEFAULT_DTYPE, DTYPES
from compliance.project.importing import refuse_shadowing

if TYPE_CHECKING:
    import torch


def start_torch() -> None:
    """Imports torch and our other packages, unless that would end in a traceback."""
    refuse_shadowing()
    require_supported_torch()


def require_supported_torch(*more: str) -> None:
    """Comes before any import of the engine. `more` names other modules of private names."""
    import torch

    import subclasses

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


@functools.lru_cache(maxsize=256)
def setting_of(*kinds: tuple[torch.device, torch.dtype]) -> tuple[str, str]:
    """A call's results go under its first accelerator, and the dtype of its first float."""
    devices = (str(device) for device, _ in kinds if device.type not in ("cpu", "meta"))
    dtypes = sorted((t for _, t in kinds), key=lambda t: not (t.is_floating_point or t.is_complex))
    names = filter(DTYPES.__contains__, (str(dtype).removeprefix("torch.") for dtype in dtypes))
    return next(devices, DEFAULT_DEVICE).removesuffix(":0"), next(names, DEFAULT_DTYPE)


def device_name(typed: object) -> str:
    """The canonical name of a `torch.device`, or of one as a person types it."""
    if str(typed).strip().lower() == DEFAULT_DEVICE:
        return DEFAULT_DEVICE
    import torch

    try:
        device = torch.device(str(typed).strip().lower())
    except RuntimeError:
        raise UsageError(f"unknown device {typed!r}; name one like cpu, cuda or cuda:1") from None
    return "cpu" if device.type == "cpu" else str(device)


def available_device(typed: object) -> str:
    """The same, for a device that this machine must have."""
    if (name := device_name(typed)) == DEFAULT_DEVICE:
        return name
    import torch

    device = torch.device(name)
    if device.type == "meta":
        raise UsageError("device 'meta' holds no values, and the checks compare values")
    backend = getattr(torch, device.type, None)
    count = backend.device_count() if hasattr(backend, "device_count") and backend else 0
    if (device.index or 0) >= count:
        seen = f"{count or 'no'} {device.type} device{'s' if count > 1 else ''}"
        raise UsageError(f"device {name!r} is not available: torch {torch.__version__} sees {seen}")
    return name
