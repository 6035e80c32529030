"""Copies of tensors that keep their class, their layout and the memory that they share."""

import collections
import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from compliance import private
from compliance.calls import layouts
from subclasses.private import make_sharing, set_math_bits, storage_id

# Memory around the tensors is copied too, as `as_strided` can reach it, up to the larger of these.
MOST_SPARE_BYTES = 1 << 20
_MOST_SPARE_FACTOR = 4
_ALIGNMENT = 64
_Group = dict[int, Tensor]  # tensors in one storage, by their index


class Copier:
    """Calling it gives fresh copies of the tensors as they are now, without grad.

    With `on_host`, it keeps them in main memory meanwhile.
    """

    def __init__(self, tensors: Sequence[Tensor], *, on_host: bool = False) -> None:
        kinds = enumerate(map(type, tensors))
        subclasses = [(i, cls) for i, cls in kinds if cls not in (Tensor, torch.nn.Parameter)]
        self._classes = {i: cls for i, cls in subclasses if not private.handles_dispatch(cls)}
        with private.without_subclass_overrides():
            bare = [_with_attributes(tensor.detach(), tensor) for tensor in tensors]
        moves = on_host and not all(tensor.is_cpu or tensor.is_meta for tensor in bare)
        self._devices = [tensor.device for tensor in bare] if moves else None
        self._odd = list(range(len(bare))) if moves else _more_than_a_clone(bare)
        self.kept = self._copy(bare, [torch.device("cpu")] * len(bare) if moves else None)

    def __call__(self) -> list[Tensor]:
        return self.with_classes(self._copy(self.kept, self._devices))

    def with_classes(self, copies: list[Tensor]) -> list[Tensor]:
        for index, cls in self._classes.items():
            copies[index] = make_sharing(cls, copies[index])
        return copies

    def _copy(self, tensors: list[Tensor], devices: list[torch.device] | None) -> list[Tensor]:
        if not self._odd:
            return [tensor.clone() for tensor in tensors]
        copies = {}
        by_storage: dict[object, _Group] = collections.defaultdict(dict)
        for index in self._odd:
            if layouts.is_ordinary(tensor := tensors[index]):
                by_storage[storage_id(tensor)][index] = tensor
            else:
                copy = tensor.to(devices[index], copy=True) if devices else tensor.clone()
                copies[index] = _with_attributes(copy, tensor)
        for sharers in by_storage.values():
            copies.update(_copy_sharers(sharers, devices[min(sharers)] if devices else None))
        return [copies[i] if i in copies else tensor.clone() for i, tensor in enumerate(tensors)]


def _with_attributes(result: Tensor, original: Tensor) -> Tensor:
    """A dispatch subclass sets those that make up its memory. The rest are carried over."""
    if type(result) is not Tensor:
        vars(result).update({**vars(original), **vars(result)})
    return result


def _more_than_a_clone(tensors: list[Tensor]) -> list[int]:
    """Those that share their storage, or that `clone` would lay out in another way."""
    storages = [storage_id(tensor) if layouts.is_ordinary(tensor) else None for tensor in tensors]
    users = collections.Counter(storages)
    is_alone = (storage is not None and users[storage] == 1 for storage in storages)
    return [i for i, alone in enumerate(is_alone) if not (alone and layouts.is_whole(tensors[i]))]


def _copy_sharers(tensors: _Group, device: torch.device | None) -> Iterator[tuple[int, Tensor]]:
    """Of tensors in one storage. A slice of a large one leaves the rest of it behind."""
    storage = next(iter(tensors.values())).untyped_storage()
    if _is_in_proportion(storage.nbytes(), tensors):
        memory = torch.UntypedStorage(storage.nbytes(), device=device or storage.device)
        memory.copy_(storage)
        yield from ((index, layouts.laid_over(memory, t)) for index, t in tensors.items())
        return
    for group in _overlapping_spans(tensors):
        if not _is_in_proportion(len(_span(*group.values())), group):
            pairs = itertools.combinations(group, 2)
            tied = {i for a, b in pairs if _share_bytes(group[a], group[b]) for i in (a, b)}
            yield from ((i, _without_gaps(t, device)) for i, t in group.items() if i not in tied)
            if not (group := {index: group[index] for index in tied}):
                continue
        span = _span(*group.values())
        start = span.start - span.start % _ALIGNMENT
        whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
        memory = whole[start : span.stop].to(device, copy=True).untyped_storage()
        yield from ((index, layouts.laid_over(memory, t, start)) for index, t in group.items())


def _is_in_proportion(size: int, tensors: _Group) -> bool:
    if size <= MOST_SPARE_BYTES:
        return True
    return size <= _MOST_SPARE_FACTOR * sum(_unexpanded(t).nbytes for t in tensors.values())


def _span(*tensors: Tensor) -> range:
    """From the first byte that they use to the last."""
    starts, stops = [], []
    for tensor in tensors:
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        starts.append(tensor.storage_offset() * tensor.itemsize)
        stops.append(starts[-1] + ((last + 1) * tensor.itemsize if tensor.numel() else 0))
    return range(min(starts), max(stops))


def _overlapping_spans(tensors: _Group) -> list[_Group]:
    groups: list[_Group] = []
    end = -1
    for index, tensor in sorted(tensors.items(), key=lambda item: _span(item[1]).start):
        if (span := _span(tensor)).start >= end:
            groups.append({})
        groups[-1][index], end = tensor, max(end, span.stop)
    return groups


def _share_bytes(first: Tensor, second: Tensor) -> bool:
    def used_by(tensor: Tensor) -> Tensor:
        offsets = torch.arange(tensor.itemsize, device="cpu") + _span(tensor).start
        for size, stride in zip(_unexpanded(tensor).shape, tensor.stride(), strict=True):
            steps = torch.arange(size, device="cpu") * stride * tensor.itemsize
            offsets = offsets[..., None] + steps
        return offsets

    return bool(torch.isin(used_by(first), used_by(second)).any())


def _unexpanded(tensor: Tensor) -> Tensor:
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _without_gaps(tensor: Tensor, device: torch.device | None) -> Tensor:
    """With its dimensions in the same order in memory, and every other element left out."""
    values = _unexpanded(tensor)
    strides, size = [0] * tensor.dim(), 2
    for dim in sorted(range(tensor.dim()), key=tensor.stride):
        if tensor.stride(dim):
            is_dense = tensor.stride(dim) == 1  # the gap then comes after this dimension
            strides[dim] = 1 if is_dense else size
            size *= values.size(dim)
    copy = tensor.new_zeros(size, device=device).as_strided(tensor.shape, strides)
    set_math_bits(copy, tensor.is_conj(), tensor.is_neg())
    _unexpanded(copy).copy_(values)
    return copy
