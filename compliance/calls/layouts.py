"""How a tensor lies in memory, and random tensors that lie in the same way."""

from collections.abc import Sequence

import torch

from subclasses.private import is_zero_tensor, set_math_bits

SPARSE = (torch.sparse_coo, torch.sparse_csr, torch.sparse_csc, torch.sparse_bsr, torch.sparse_bsc)


def random_like(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Random contiguous values of the tensor's shape, the same on every device."""
    if not is_dense(tensor):
        return tensor.detach() * (0.5 + torch.rand((), generator=generator, device="cpu").item())
    return _random(tensor.shape, tensor, generator)


def random_twin(tensor: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    """Random values laid out exactly as the tensor is, which forward AD asks of a tangent."""
    if not is_ordinary(tensor) or is_whole(tensor):
        return random_like(tensor, generator)
    elements = tensor.untyped_storage().nbytes() // tensor.element_size()
    return laid_over(_random((elements,), tensor, generator).untyped_storage(), tensor)


def _random(shape: Sequence[int], like: torch.Tensor, generator: torch.Generator) -> torch.Tensor:
    drawn = torch.complex64 if like.is_complex() else torch.float32
    values = torch.randn(shape, generator=generator, dtype=drawn, device="cpu")
    return values if like.dtype is drawn and like.is_cpu else values.to(like.device, like.dtype)


def is_dense(tensor: torch.Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested


def is_inexact(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def is_ordinary(tensor: torch.Tensor) -> bool:
    """Whether a storage, sizes and strides make it up."""
    is_plain = type(tensor) is torch.Tensor and is_dense(tensor)
    return is_plain and not (tensor.is_quantized or is_zero_tensor(tensor))


def is_whole(tensor: torch.Tensor) -> bool:
    """Whether `clone` gives the same layout."""
    return (
        tensor.is_contiguous()
        and tensor.untyped_storage().nbytes() == tensor.nbytes
        and not (tensor.is_conj() or tensor.is_neg())
    )


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """Whether two elements may share memory, as after `expand`."""
    if not is_dense(tensor) or not tensor.numel():
        return False
    reach = 0
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride <= reach:
            return True
        reach += stride * (size - 1)
    return False


def laid_over(storage: torch.UntypedStorage, like: torch.Tensor, skipped: int = 0) -> torch.Tensor:
    """`storage` lacks the first `skipped` bytes of the one that `like` lies in."""
    offset = like.storage_offset() - skipped // like.itemsize
    tensor = like.new_empty(0, device=storage.device)
    tensor.set_(storage, offset, like.shape, like.stride())
    set_math_bits(tensor, like.is_conj(), like.is_neg())
    return tensor


def stored_values(sparse: torch.Tensor) -> torch.Tensor:
    """A sparse tensor of any layout as a coalesced COO tensor."""
    coo: torch.Tensor = sparse.detach().to_sparse_coo()
    return coo.coalesce()


def is_identical(first: torch.Tensor, second: torch.Tensor) -> bool:
    """Equality with no tolerance, in which NaN equals NaN and 0.0 differs from -0.0."""
    if first.is_nested or second.is_nested:
        parts = first.unbind(), second.unbind()
        return len(parts[0]) == len(parts[1]) and all(map(is_identical, *parts))
    if (first.dtype, first.shape, first.layout) != (second.dtype, second.shape, second.layout):
        return False
    if first.layout in SPARSE:
        a, b = stored_values(first), stored_values(second)
        return torch.equal(a.indices(), b.indices()) and is_identical(a.values(), b.values())
    return first.is_meta or torch.equal(_as_bytes(first), _as_bytes(second))


def _as_bytes(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    dense = tensor.int_repr() if tensor.is_quantized else tensor.to_dense()
    if dense.dim() and is_ordinary(dense) and is_whole(dense) and dense.stride(-1) == 1:
        return dense.view(torch.uint8).flatten()
    return dense.new_empty(dense.numel()).copy_(dense.reshape(-1)).view(torch.uint8)
