"""What tells one call from another: its options, its numbers and its shapes, but not its values."""

import enum
import functools
import types
import zlib
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch.fx import Proxy

from compliance.calls.kinds import ATOMS, FUNCTION, MODULE, TENSOR
from compliance.calls.walk import Walk
from compliance.watch.journal import Key

LAZY = "that initialise a lazy module"
_NUMBERS = frozenset({int, float, complex, torch.Size})
_CHOICES = ATOMS - _NUMBERS
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType, types.ModuleType)
_ITEMS_COMPARED = 8  # of a long list of numbers or names


class Traits(NamedTuple):
    """Of some arguments, or of a module. The digests are the same in every process."""

    options: int = 0  # flags, names, dtypes, and which tensors are there and require grad
    numbers: int = 0
    shapes: tuple[torch.Size, ...] = ()
    size: int = 0  # in bytes
    kinds: tuple[tuple[torch.device, torch.dtype], ...] = ()  # of its tensors, each once


def key_of(given: Traits, own: Traits) -> Key:
    counts = list(map(torch.Size.numel, shapes := given.shapes + own.shapes))
    digests = hash((given.options, own.options)), hash((given.numbers, own.numbers)), hash(shapes)
    return Key(max(counts) < 2 or not all(counts), given.size + own.size, *digests)


def traits_of(walk: Walk, keywords: Iterable[str] = ()) -> Traits | str:
    """Or else why the call cannot be checked, to follow the word "calls"."""
    options: list[object] = [*keywords]
    numbers: list[object] = []
    shapes, size, kinds = [], 0, dict[tuple[torch.device, torch.dtype], None]()
    for node in walk.nodes:
        value, parts = node.value, node.parts
        if node.kind is TENSOR:
            if type(value) not in (torch.Tensor, torch.nn.Parameter):
                is_lazy = torch.nn.parameter.is_lazy(value)
                return LAZY if is_lazy else f"on a tensor subclass ({type(value).__name__})"
            if node.owner is MODULE:  # a training loop's `.grad` makes no other call
                if walk.nodes[node.holders[0][0]].kind is TENSOR:
                    continue
                parts = ()
            if value.is_meta:
                return "on meta tensors"
            kinds[kind := (value.device, value.dtype)] = None
            options += kind, value.layout, value.requires_grad
            shapes.append(shape := value.shape)
            numbers.append(len(shape))
            size += shape.numel() * value.itemsize
        elif node.kind in (None, FUNCTION):
            if isinstance(value, Proxy):  # copying one would add to its graph
                return "under torch.fx"
            is_named = isinstance(value, _DEFINITIONS)
            name = value.name if isinstance(value, enum.Enum) else type(value).__qualname__
            options.append(value.__name__ if is_named else name)
        else:
            options.append(type(value).__qualname__)
            numbers.append(len(parts))
            parts = parts if node.links or node.names else parts[:_ITEMS_COMPARED]
        for part in parts:
            if type(part) in _NUMBERS:
                numbers.append(part)
            options.append(part if type(part) in _CHOICES else ...)
    return Traits(_digest(*options), _digest(*numbers), (*shapes,), size, (*kinds,))


@functools.lru_cache(maxsize=512, typed=True)  # tests build the same modules over and over
def _digest(*values: object) -> int:
    """`hash` differs between processes for strings, and is the same for -1 and -2."""
    return zlib.crc32(repr(values).encode(errors="replace"))
