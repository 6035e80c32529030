"""Whether this torch, and a device, can run the checks."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch

import subclasses
from compliance.errors import UsageError
from compliance.options import Options


def require_supported_torch() -> None:
    if problem := subclasses.unsupported_torch():
        raise UsageError(problem)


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


def on_each(options: Options, devices: Iterable[str], dtypes: Sequence[str]) -> list[Options]:
    """The options for each device and dtype."""
    return [
        replace(options, device=device, dtype=dtype)
        for device in dict.fromkeys(map(available_device, devices))
        for dtype in dict.fromkeys(dtypes)
    ]
