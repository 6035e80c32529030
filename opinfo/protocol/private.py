"""Every private torch API that the probes use."""

from typing import Any

import torch
from torch._subclasses import meta_utils

_C: Any = torch._C
_Tensor: Any = torch.Tensor
_OPAQUE = getattr(meta_utils, "CustomClassBase", getattr(meta_utils, "OpaqueBase", ()))

make_subclass = _Tensor._make_subclass
without_dispatch = _C._DisableTorchDispatch
without_subclass_functions = _C.DisableTorchFunctionSubclass


def version(tensor: Any) -> int:
    return int(tensor._version)


def share_storage(first: Any, second: Any) -> bool:
    """That of the tensors themselves, and not of what they wrap."""
    with without_subclass_functions():
        return bool(_C._is_alias_of(first, second))


def has_dispatch(tensor: Any) -> bool:
    return type(tensor).__torch_dispatch__ is not _C._disabled_torch_dispatch_impl


def is_opaque(value: object) -> bool:
    """Whether newer torch takes it beside a subclass's inner tensors, as it does a DeviceMesh."""
    return isinstance(value, _OPAQUE)
