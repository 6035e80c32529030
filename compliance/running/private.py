"""The private torch APIs that confinement uses."""

import contextlib
import importlib
import os
from collections.abc import Callable
from pathlib import Path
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


def inductor_folders() -> tuple[Path, ...]:
    """For a scan's kernels, and for the headers that Inductor keeps whatever the settings say.

    The first is a folder of our own, as the variable may name one that holds the user's files.
    """
    default = importlib.import_module("torch._inductor.runtime.cache_dir_utils").default_cache_dir()
    cache = os.environ.get("TORCHINDUCTOR_CACHE_DIR") or default
    folders = (
        Path(cache, "compliance-scan").resolve(),
        Path(default, "precompiled_headers").resolve(),
    )
    with contextlib.suppress(OSError):  # then the scratch folder serves
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
        return folders
    return ()
