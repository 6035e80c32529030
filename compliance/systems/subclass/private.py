"""Every private torch API that the runs with a user's subclass use."""

from typing import Any

import torch
import torch._decomp

from compliance.private import OPERATOR_TYPES, handles_dispatch
from subclasses.private import is_composite, no_torch_function

DISPATCH, FUNCTION = "__torch_dispatch__", "__torch_function__"


def handlers_of(tensor_class: Any) -> list[str]:
    """The names of those that are not turned off."""
    has_function = tensor_class.__torch_function__ is not no_torch_function
    return [DISPATCH] * handles_dispatch(tensor_class) + [FUNCTION] * has_function


def decomposition_of(function: Any) -> str | None:
    """The code that gives an operator in terms of others."""
    if not isinstance(function, OPERATOR_TYPES[0]):
        return None
    if is_composite(function):
        return "func.decompose(*args, **kwargs)"
    # That of a primitive such as `mul` only calls its namesake in `prims`.
    is_primitive = hasattr(torch.ops.prims, function.overloadpacket.__name__.rstrip("_"))
    if function in torch._decomp.decomposition_table and not is_primitive:
        return "torch._decomp.decomposition_table[func](*args, **kwargs)"
    return None
