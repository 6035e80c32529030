"""Pickles what a call holds, while its test waits.

Classes, functions and objects without tensors are only set aside. They are slow to pickle, and
`packing` does that for the calls that are still kept at the end.
"""

from __future__ import annotations

import io
import pickle
from collections import OrderedDict
from collections.abc import Container, Iterator
from types import FunctionType, MethodType, SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, UntypedStorage
from torch.nn import Parameter

from compliance.calls import builders
from compliance.calls.structure import Structure, contents_of, is_python_module_class
from compliance.private import before_compiling
from compliance.watch.private import is_zero_without_memory
from compliance.watch.reducing import (
    Reduced,
    bytes_of,
    facts_of,
    fill,
    has_bytes,
    reduced_module,
    storage_from,
    tensor_from,
)


class Frozen(NamedTuple):
    pieces: list[bytes]  # of the pickles
    aside: list[Any]

    def thaw(self) -> Iterator[Any]:
        """The values that were dumped, in turn."""
        data, aside = b"".join(self.pieces), self.aside

        class Thawer(pickle.Unpickler):
            def find_class(self, module: str, name: str) -> Any:
                is_ours = (module, name) == (__name__, _take_from_aside.__name__)
                return aside.__getitem__ if is_ours else super().find_class(module, name)

        thawer = Thawer(file := io.BytesIO(data))
        while file.tell() < len(data):
            yield thawer.load()


class _Memory:
    """The bytes of a call's storages. Calling it makes a tensor that lies in one of them."""

    def __init__(self) -> None:
        self.blocks: list[bytes] = []
        self._storages: dict[int, UntypedStorage] = {}

    def __call__(self, block: int, device: torch.device | None, *facts: Any) -> Tensor:
        if block not in self._storages:
            self._storages[block] = storage_from(self.blocks[block], device)
        return tensor_from(self._storages[block], *facts)


_CONSTANTS = frozenset({type, torch.dtype, torch.device, complex, _Memory})


class Freezer(pickle.Pickler):
    """What the values that it dumps share, they share when thawed."""

    def __init__(self, size_cap: float, test_modules: Container[str | None]) -> None:
        self.frozen = Frozen([], [])
        super().__init__(SimpleNamespace(write=self.frozen.pieces.append))
        self.tensors: list[tuple[Tensor, bytes | None]] = []  # each with its `current_bytes`
        self._taken: set[int] = set()  # the ids of those tensors, and of the modules
        self._memory = _Memory()
        self._blocks: dict[UntypedStorage, int] = {}
        self._size_cap = size_cap
        self._test_modules = test_modules

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if (kind is Parameter or kind is Tensor) and has_bytes(value):
            return self._reduced_tensor(value)
        if kind in _CONSTANTS or (kind is FunctionType and not value.__closure__):
            return NotImplemented if value is _take_from_aside else self._set_aside(value)
        if is_python_module_class(kind):
            self._taken.add(id(value))
            return reduced_module(value, self._test_modules)
        if kind is OrderedDict or kind is torch.Size:
            return NotImplemented
        if isinstance(value, Tensor):
            self._taken.add(id(value))
            self.tensors.append((value, None))
            return self._set_aside(_clone(value))
        return self._reduced_object(value)

    def _set_aside(self, value: Any) -> Reduced:
        aside = self.frozen.aside
        aside.append(value)
        return _take_from_aside, (len(aside) - 1,)

    def _reduced_tensor(self, tensor: Tensor) -> Reduced:
        compact, storage = _within(self._size_cap, tensor)
        device, blocks = None if tensor.is_cpu else tensor.device, self._memory.blocks
        if (block := self._blocks.setdefault(storage, len(blocks))) == len(blocks):
            blocks.append(bytes_of(storage, device))
        self._taken.add(id(tensor))
        self.tensors.append((tensor, blocks[block]))
        facts = block, device, *facts_of(tensor, compact)
        return self._memory, facts, tensor.__dict__ or None, None, None, fill

    def _reduced_object(self, value: Any) -> Any:
        if type(value) is MethodType:  # pickle would look its function up by name
            return MethodType, (value.__func__, value.__self__)
        search = _Search(self._taken)
        try:
            builder = search.add(value, None)
        except _Found:
            pass
        else:
            return self._set_aside(builder((), {}) if builder else value)
        if (original := before_compiling(value)) is not value:
            return _same, (original,)
        if type(value) is not FunctionType:
            return NotImplemented
        held = search.held_by(value)
        blanks = [_blank if i in held else None for i in range(len(value.__closure__ or ()))]
        twin = builders.closure(value, blanks)((), {})
        return *self._set_aside(twin), held, None, None, _fill_cells


class _Found(Exception):
    pass


class _Search(Structure):
    """Raises `_Found` where the engine would find a tensor or a module."""

    def __init__(self, taken: set[int]) -> None:
        super().__init__()
        self._taken = taken
        self._module_depth = 1  # so that closures are looked into

    def held_by(self, function: FunctionType) -> dict[int, Any]:
        """The contents of those cells that may lead back to what has been taken."""
        contents = map(contents_of, function.__closure__ or ())
        return {index: held for index, held in enumerate(contents) if self._leads_back(held)}

    def _builder_for(self, value: Any, root: Any, path: str) -> builders.Builder | None:
        if isinstance(value, Tensor) or is_python_module_class(type(value)):
            raise _Found
        return super()._builder_for(value, root, path)

    def _is_taken_in(self, value: Any) -> bool:
        return id(value) in self._taken


def current_bytes(tensor: Tensor, size_cap: float) -> bytes:
    return bytes_of(_within(size_cap, tensor)[1], None if tensor.is_cpu else tensor.device)


def _within(size_cap: float, tensor: Tensor) -> tuple[Tensor, UntypedStorage]:
    """A batch that was cut from a data set leaves it behind, and a zero tensor gets memory."""
    storage = tensor.untyped_storage()
    if storage.nbytes() <= size_cap and not is_zero_without_memory(tensor):
        return tensor, storage
    compact = tensor.detach().clone()
    return compact, compact.untyped_storage()


def _clone(tensor: Tensor) -> Tensor:
    with torch.inference_mode(False):
        clone = tensor.detach().clone()
        if isinstance(tensor, Parameter):
            clone = Parameter(clone, False)
        vars(clone).update(vars(tensor))
        return clone.requires_grad_(tensor.requires_grad)


def _take_from_aside(index: int) -> None:
    """Only its name is pickled, for which `thaw` puts the real thing."""


def _same(value: Any) -> Any:
    return value


def _blank(*given: Any) -> None:
    return None


def _fill_cells(function: FunctionType, held: dict[int, Any]) -> None:
    for index, cell in enumerate(function.__closure__ or ()):
        if index in held:
            cell.cell_contents = held[index]
