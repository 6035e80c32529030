"""What tells one call from another: its options, its numbers and its shapes, but not its values."""

import enum
import types
import zlib
from collections.abc import Iterable
from typing import Any

import torch
from torch.fx import Proxy

from compliance.calls.kinds import ATOMS, FUNCTION, MODULE, TENSOR
from compliance.calls.walk import Walk
from compliance.watch.journal import Key

LAZY = "that initialise a lazy module"
_NUMBERS = frozenset({int, float, complex, torch.Size})
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_ITEMS_COMPARED = 8  # of a long list of numbers or names


def traits_of(walk: Walk, keywords: Iterable[str] = ()) -> Key | str:
    """Or else why the call cannot be checked, to follow the word "calls"."""
    options: list[Any] = [*keywords]
    numbers: list[Any] = []
    shapes, size = [], 0
    for node in walk.nodes:
        value, parts = node.value, node.parts
        if node.kind is TENSOR:
            if type(value) not in (torch.Tensor, torch.nn.Parameter):
                is_lazy = torch.nn.parameter.is_lazy(value)
                return LAZY if is_lazy else f"on a tensor subclass ({type(value).__name__})"
            if value.is_meta:
                return "on meta tensors"
            if node.owner is MODULE and walk.nodes[node.holders[0][0]].kind is TENSOR:
                continue  # a training loop's `.grad` makes no other call
            options += value.device, value.dtype, value.layout, value.requires_grad
            shapes.append(shape := value.shape)
            numbers.append(len(shape))
            size += shape.numel() * value.itemsize
            parts = () if node.owner is MODULE else parts
        elif isinstance(value, Proxy):  # copying one would add to its graph
            return "under torch.fx"
        elif isinstance(value, enum.Enum):
            options.append(value.name)
        elif node.kind is FUNCTION or isinstance(value, _DEFINITIONS):
            options.append(getattr(value, "__qualname__", value.__name__))
        else:
            options.append(type(value).__qualname__)
            numbers.append(len(parts))
            if len(parts) > _ITEMS_COMPARED and not (node.links or node.names):
                parts = parts[:_ITEMS_COMPARED]
        for part in parts:
            if (kind := type(part)) in _NUMBERS:
                numbers.append(part)
            options.append(part if kind in ATOMS and kind not in _NUMBERS else 0)
    counts = [shape.numel() for shape in shapes]
    is_trivial = max(counts, default=0) < 2 or not all(counts)
    return Key(is_trivial, size, _digest(options), _digest(numbers), hash(tuple(shapes)))


def _digest(values: list[Any]) -> int:
    """`hash` differs between processes for strings, and is the same for -1 and -2."""
    return zlib.crc32(repr(values).encode(errors="replace"))
