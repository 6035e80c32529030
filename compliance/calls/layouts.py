"""Copies and random twins of tensors that keep their strides, offsets and shared memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import torch

from compliance import private
from subclasses.private import storage_id

# By the id of a storage: a copy of a tensor that lies in it, made with the whole storage.
_Memory = dict[int, torch.Tensor]


def copies_of(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies without grad."""
    memory: _Memory = {}
    return [_copy_into(memory, tensor.detach()) for tensor in tensors]


def _copy_into(memory: _Memory, tensor: torch.Tensor) -> torch.Tensor:
    """A copy that shares memory with the earlier ones as the tensor does with their originals."""
    if not is_ordinary(tensor) or not (storage := storage_id(tensor)):
        return tensor.clone()
    if storage in memory:
        return _laid_over(memory[storage].untyped_storage(), tensor)
    is_whole = _fills_its_storage(tensor)
    memory[storage] = (
        tensor.clone() if is_whole else _laid_over(tensor.untyped_storage().clone(), tensor)
    )
    return memory[storage]


def copier(tensors: Sequence[torch.Tensor]) -> Callable[[], list[torch.Tensor]]:
    """A function that gives fresh copies of the tensors as they are now, without grad."""
    kept = copies_of(tensors)
    ordinary = list(filter(is_ordinary, kept))
    are_apart = len(set(map(storage_id, ordinary))) == len(ordinary)
    if are_apart and all(map(_fills_its_storage, ordinary)):
        return lambda: [tensor.clone() for tensor in kept]
    return functools.partial(copies_of, kept)


def random_like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Random contiguous values of the tensor's shape, the same on every device."""
    if tensor.layout is not torch.strided or tensor.is_nested:
        return tensor.detach() * (0.5 + torch.rand((), generator=generator).item())
    return _random(tensor.shape, tensor, generator)


def random_twin(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Random values laid out exactly as the tensor is, which forward AD asks of a tangent."""
    if not is_ordinary(tensor) or (tensor.is_contiguous() and _fills_its_storage(tensor)):
        return random_like(tensor, generator)
    elements = tensor.untyped_storage().nbytes() // tensor.element_size()
    return _laid_over(_random((elements,), tensor, generator).untyped_storage(), tensor)


def _random(shape: Sequence[int], like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    drawn = torch.complex64 if like.is_complex() else torch.float32
    values = torch.randn(shape, generator=generator, dtype=drawn, device="cpu")
    return values if like.dtype is drawn and like.is_cpu else values.to(like.device, like.dtype)


def is_strided(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not (tensor.is_nested or tensor.is_quantized)


def is_ordinary(tensor: torch.Tensor) -> bool:
    return type(tensor) is torch.Tensor and is_strided(tensor)


def _fills_its_storage(tensor: torch.Tensor) -> bool:
    """Whether `clone` gives the same layout."""
    return (
        tensor.is_contiguous()
        and tensor.untyped_storage().nbytes() == tensor.nbytes
        and not (tensor.is_conj() or tensor.is_neg())
    )


def _laid_over(storage: torch.UntypedStorage, like: torch.Tensor) -> torch.Tensor:
    tensor = like.new_empty(0).set_(storage, like.storage_offset(), like.shape, like.stride())
    private.set_math_bits(tensor, like.is_conj(), like.is_neg())
    return tensor
