"""Every private torch API that the checks use beyond the engine's."""

from __future__ import annotations

from contextlib import AbstractContextManager
from typing import Any

import torch

_torch: Any = torch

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
