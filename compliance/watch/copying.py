"""Copies what a call holds, while its test waits."""

from __future__ import annotations

from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter

from compliance.engine import layouts
from compliance.engine.builders import Builder
from compliance.engine.private import MODULE_COMPILED_CALL, MODULE_TABLES
from compliance.engine.structure import ATOMS, Structure, is_python_module


class Copier(Structure):
    """Copies tensors, modules and plain containers at once, and leaves the rest to builders.

    The modules lack their empty tables until they are unpacked.
    """

    def __init__(self, size_cap: float) -> None:
        super().__init__()
        self.copies: list[Tensor] = []  # of `tensors`
        self._size_cap = size_cap
        self._made: dict[int, Any] = {}
        self._memory: layouts.Memory = {}

    def close(self) -> None:
        """Ends the cycle that would keep the originals alive until the next garbage collection."""
        self._builders.clear()

    def copy(self, value: Any) -> Any:
        if id(value) in self._made:
            return self._made[id(value)]
        kind = type(value)
        if kind is dict or kind is list or (kind is OrderedDict and not vars(value)):
            built = self._made[id(value)] = value.copy()
            for key, item in enumerate(value) if kind is list else value.items():
                if type(item) not in ATOMS:
                    built[key] = self.copy(item)
            return built
        if isinstance(value, Tensor):
            return self._copy_tensor(value)
        if kind in ATOMS or (kind is tuple and ATOMS.issuperset(map(type, value))):
            return value
        if is_python_module(value):
            return self._copy_module(value)
        builder = self.add(value, None)
        return builder((), self._made) if builder else value

    def _builder_for(self, value: Any, root: Any, path: str) -> Builder | None:
        if isinstance(value, Tensor) or is_python_module(value):
            self._tensor_visits += 1
            return lambda tensors, made: self.copy(value)
        return super()._builder_for(value, root, path)

    def _is_taken_in(self, value: Any) -> bool:
        return id(value) in self._made or super()._is_taken_in(value)

    def _copy_tensor(self, original: Tensor) -> Tensor:
        tensor = original.detach()
        if tensor.layout is torch.strided and tensor.untyped_storage().nbytes() > self._size_cap:
            built = tensor.clone()  # a batch cut from a data set
        else:
            built = layouts.copy_into(self._memory, tensor)
        if isinstance(original, Parameter):
            built = Parameter(built, original.requires_grad)
        elif original.requires_grad:
            built.requires_grad = True
        if attributes := vars(original):
            vars(built).update(attributes)
        self.tensors.append(original)
        self.copies.append(built)
        self._made[id(original)] = built
        return built

    def _copy_module(self, module: torch.nn.Module) -> torch.nn.Module:
        built = self._made[id(module)] = object.__new__(type(module))
        state = vars(built)
        self._module_depth += 1
        for name, item in vars(module).items():
            if name in MODULE_TABLES and not item:
                continue
            if type(item) in ATOMS:
                state[name] = item
            elif name != MODULE_COMPILED_CALL:
                state[name] = self.copy(item)
        self._module_depth -= 1
        return built
