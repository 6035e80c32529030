"""Copies and random twins of tensors that keep their strides, offsets and shared memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import torch

from compliance.engine import private
from subclasses.private import storage_id


def copies_of(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    """Copies without grad."""
    tensors = [tensor.detach() for tensor in tensors]
    return _copies(tensors, _storages_to_copy(tensors))


def copier(tensors: Sequence[torch.Tensor]) -> Callable[[], list[torch.Tensor]]:
    """A function that gives fresh copies of the tensors as they are now, without grad."""
    tensors = [tensor.detach() for tensor in tensors]
    storages = _storages_to_copy(tensors)
    return functools.partial(_copies, _copies(tensors, storages), storages)


def _storages_to_copy(tensors: Sequence[torch.Tensor]) -> list[int | None]:
    """For each tensor that `clone` would not reproduce, the storage that it lies in."""
    storages = [storage_id(t) if is_ordinary(t) else None for t in tensors]
    return [
        storage if storage and (storages.count(storage) > 1 or not _fills_its_storage(t)) else None
        for t, storage in zip(tensors, storages, strict=True)
    ]


def _copies(tensors: Sequence[torch.Tensor], storages: Sequence[int | None]) -> list[torch.Tensor]:
    if not any(storages):
        return [tensor.clone() for tensor in tensors]
    memory: dict[int, torch.UntypedStorage] = {}
    copies = []
    for tensor, storage in zip(tensors, storages, strict=True):
        if storage and storage not in memory:
            memory[storage] = tensor.untyped_storage().clone()
        copies.append(_laid_over(memory[storage], tensor) if storage else tensor.clone())
    return copies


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


def is_ordinary(tensor: torch.Tensor) -> bool:
    is_special = tensor.is_nested or tensor.is_quantized or type(tensor) is not torch.Tensor
    return tensor.layout is torch.strided and not is_special


def _fills_its_storage(tensor: torch.Tensor) -> bool:
    """Whether `clone` gives the same layout."""
    return (
        tensor.is_contiguous()
        and tensor.untyped_storage().nbytes() == tensor.nbytes
        and not (tensor.is_conj() or tensor.is_neg())
    )


def _laid_over(storage: torch.UntypedStorage, like: torch.Tensor) -> torch.Tensor:
    tensor = like.new_empty(0).set_(storage, like.storage_offset(), like.shape, like.stride())
    private.copy_math_bits(like, tensor)
    return tensor
