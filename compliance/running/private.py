"""The private torch APIs that confinement uses."""

from collections.abc import Callable
from typing import Any

import torch

_C: Any = torch._C


def before_each_save(action: Callable[[str], None]) -> None:
    """`torch.save` and `torch.jit.save` open their files in C++, where no audit event is raised."""

    def announced(save: Callable[..., object], place: int) -> Callable[..., object]:
        def call(*args: object, **kwargs: object) -> object:
            if args[place:] and isinstance(file := args[place], str):
                action(file)
            return save(*args, **kwargs)

        return call

    _C.PyTorchFileWriter = announced(_C.PyTorchFileWriter, 0)
    for scripted in (_C.ScriptModule, _C.ScriptFunction):
        scripted.save = announced(scripted.save, 1)
