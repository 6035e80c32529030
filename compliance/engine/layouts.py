"""Copies and random twins of tensors that keep their strides, offsets and shared memory."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import torch

from compliance.engine import private
from subclasses.private import storage_id


def copier(tensors: Sequence[torch.Tensor]) -> Callable[[], list[torch.Tensor]]:
    """A function that gives fresh copies of the tensors as they are now, without grad."""
    tensors = [tensor.detach() for tensor in tensors]
    storages = [storage_id(t) if is_ordinary(t) else None for t in tensors]
    by_storage = [
        storage is not None and (storages.count(storage) > 1 or not _fills_its_storage(tensor))
        for tensor, storage in zip(tensors, storages, strict=True)
    ]
    if not any(by_storage):
        snapshots = [tensor.clone() for tensor in tensors]
        return lambda: [snapshot.clone() for snapshot in snapshots]

    def copies_of(originals: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        memory: dict[int | None, torch.UntypedStorage] = {}
        copies = []
        for original, storage, shares in zip(originals, storages, by_storage, strict=True):
            if shares and storage not in memory:
                memory[storage] = original.untyped_storage().clone()
            copies.append(_laid_over(memory[storage], original) if shares else original.clone())
        return copies

    snapshots = copies_of(tensors)
    return lambda: copies_of(snapshots)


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
