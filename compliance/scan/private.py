"""The private torch APIs that a scan uses."""

from typing import Any

import torch

_C: Any = torch._C


def operators_in(namespace: str) -> list[str]:
    """The dispatcher's, such as "vander" and "add.Tensor"."""
    split = (name.partition("::") for name in _C._dispatch_get_all_op_names())
    return sorted(name for space, _, name in split if space == namespace)


def has_forward(kind: type[torch.nn.Module]) -> bool:
    return callable(kind.forward) and kind.forward is not torch.nn.Module.forward
