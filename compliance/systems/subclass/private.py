"""Every private torch API that the runs with a user's subclass use."""

from typing import Any

import torch
import torch._decomp
from torch.utils._python_dispatch import TorchDispatchMode

from compliance.private import OPERATOR_TYPES, handles_dispatch
from subclasses.private import is_composite, no_torch_function

DISPATCH, FUNCTION = "__torch_dispatch__", "__torch_function__"


def handlers_of(tensor_class: Any) -> list[str]:
    """The names of those that are not turned off."""
    has_function = tensor_class.__torch_function__ is not no_torch_function
    return [DISPATCH] * handles_dispatch(tensor_class) + [FUNCTION] * has_function


def decomposition_of(function: Any, args: Any, kwargs: Any) -> str | None:
    """The code that makes this call, on plain tensors, out of other ATen operators."""
    if not isinstance(function, OPERATOR_TYPES[0]):
        return None
    if is_composite(function):
        return "func.decompose(*args, **kwargs)"
    if function not in torch._decomp.decomposition_table:
        return None
    used = set()

    class Mode(TorchDispatchMode):
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            used.add(func)
            return func(*args, **kwargs or {})

    with Mode():
        torch._decomp.decomposition_table[function](*args, **kwargs)
    # That of `mul` only calls its namesake in `prims`, which the subclass lacks too.
    if function in used or any(operator.namespace == "prims" for operator in used):
        return None
    return "torch._decomp.decomposition_table[func](*args, **kwargs)"
