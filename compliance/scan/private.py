"""The private torch APIs that a scan uses."""

from collections.abc import Callable
from typing import Any

import torch

_C: Any = torch._C


def operators_in(namespace: str) -> list[str]:
    """The dispatcher's, such as "vander" and "add.Tensor"."""
    split = (name.partition("::") for name in _C._dispatch_get_all_op_names())
    return sorted(name for space, _, name in split if space == namespace)


def before_each_save(action: Callable[[str], None]) -> None:
    """`torch.save` opens its file in C++, where no audit event is raised."""
    writer = _C.PyTorchFileWriter

    def announced(file: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(file, str):
            action(file)
        return writer(file, *args, **kwargs)

    _C.PyTorchFileWriter = announced


def has_forward(kind: Any) -> bool:
    return kind.forward is not torch.nn.Module.forward
