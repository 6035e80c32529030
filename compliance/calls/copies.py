"""Copies of tensors that keep their class, their layout and the memory that they share."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from compliance import private
from compliance.calls import layouts
from subclasses.private import make_sharing, storage_id

# Memory around the tensors is copied too, as `as_strided` can reach it, up to the larger of these.
MOST_SPARE_BYTES = 1 << 20
_MOST_SPARE_FACTOR = 4
_ALIGNMENT = 64


class Copier:
    """Calling it gives fresh copies of the tensors as they are now, without grad.

    With `on_host`, it keeps them in main memory meanwhile.
    """

    def __init__(self, tensors: Sequence[Tensor], *, on_host: bool = False) -> None:
        self._classes = {
            index: type(tensor)
            for index, tensor in enumerate(tensors)
            if type(tensor) not in (Tensor, torch.nn.Parameter)
            and not private.handles_dispatch(type(tensor))
        }
        with private.without_subclass_overrides():
            bare = [_with_attributes(tensor.detach(), tensor) for tensor in tensors]
        moves = on_host and not all(tensor.is_cpu or tensor.is_meta for tensor in bare)
        self._devices = [tensor.device for tensor in bare] if moves else None
        self._are_whole = not moves and _are_whole_and_apart(bare)
        self.kept = self._copy(bare, [torch.device("cpu")] * len(bare) if moves else None)
        self._are_whole = self._are_whole or (not moves and _are_whole_and_apart(self.kept))

    def __call__(self) -> list[Tensor]:
        return self.with_classes(self._copy(self.kept, self._devices))

    def with_classes(self, copies: list[Tensor]) -> list[Tensor]:
        for index, cls in self._classes.items():
            copies[index] = make_sharing(cls, copies[index])
        return copies

    def _copy(self, tensors: list[Tensor], devices: list[torch.device] | None) -> list[Tensor]:
        if self._are_whole:
            return [tensor.clone() for tensor in tensors]
        devices = devices or [tensor.device for tensor in tensors]
        copies: dict[int, Tensor] = {}
        by_storage: dict[object, dict[int, Tensor]] = collections.defaultdict(dict)
        for index, tensor in enumerate(tensors):
            if layouts.is_ordinary(tensor):
                by_storage[storage_id(tensor)][index] = tensor
            else:
                copies[index] = _with_attributes(tensor.clone(), tensor)
                if devices[index] != tensor.device:
                    copies[index] = copies[index].to(devices[index])
        for sharers in by_storage.values():
            copies.update(_copy_sharers(sharers, devices[next(iter(sharers))]))
        return [copies[index] for index in range(len(tensors))]


def _with_attributes(result: Tensor, original: Tensor) -> Tensor:
    """A dispatch subclass sets those that make up its memory. The rest are carried over."""
    if type(result) is not Tensor:
        vars(result).update({**vars(original), **vars(result)})
    return result


def _are_whole_and_apart(tensors: list[Tensor]) -> bool:
    """Whether `clone` is enough."""
    are_whole = all(layouts.is_ordinary(t) and layouts.fills_its_storage(t) for t in tensors)
    return are_whole and len(set(map(storage_id, tensors))) == len(tensors)


def _copy_sharers(tensors: dict[int, Tensor], device: torch.device) -> Iterator[tuple[int, Tensor]]:
    """Of tensors in one storage. A slice of a large one leaves the rest of it behind."""
    storage = next(iter(tensors.values())).untyped_storage()
    if _is_in_proportion(storage.nbytes(), tensors):
        memory = storage.clone() if device == storage.device else _part(storage, 0, None, device)
        yield from ((index, layouts.laid_over(memory, t)) for index, t in tensors.items())
        return
    for group in _overlapping_spans(tensors):
        if not _is_in_proportion(len(_span(*group.values())), group):
            pairs = itertools.combinations(group, 2)
            tied = {i for pair in pairs if _share_elements(*map(group.get, pair)) for i in pair}
            yield from ((i, _without_gaps(t, device)) for i, t in group.items() if i not in tied)
            group = {index: group[index] for index in tied}
        if group:
            span = _span(*group.values())
            start = span.start - span.start % _ALIGNMENT
            memory = _part(storage, start, span.stop, device)
            yield from ((index, layouts.laid_over(memory, t, start)) for index, t in group.items())


def _is_in_proportion(size: int, tensors: dict[int, Tensor]) -> bool:
    if size <= MOST_SPARE_BYTES:
        return True
    return size <= _MOST_SPARE_FACTOR * sum(_unexpanded(t).nbytes for t in tensors.values())


def _part(
    storage: torch.UntypedStorage, start: int, stop: int | None, device: torch.device
) -> torch.UntypedStorage:
    whole = torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)
    return whole[start:stop].to(device, copy=True).untyped_storage()


def _span(*tensors: Tensor) -> range:
    """From the first byte that they use to the last."""
    starts, stops = [], []
    for tensor in tensors:
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        starts.append(tensor.storage_offset() * tensor.itemsize)
        stops.append(starts[-1] + (last + 1) * tensor.itemsize * bool(tensor.numel()))
    return range(min(starts), max(stops))


def _overlapping_spans(tensors: dict[int, Tensor]) -> list[dict[int, Tensor]]:
    groups: list[dict[int, Tensor]] = []
    end = -1
    for index, tensor in sorted(tensors.items(), key=lambda item: _span(item[1]).start):
        if (span := _span(tensor)).start >= end:
            groups.append({})
        groups[-1][index], end = tensor, max(end, span.stop)
    return groups


def _share_elements(*pair: Tensor | None) -> bool:
    places = []
    for tensor in (_unexpanded(tensor) for tensor in pair if tensor is not None):
        offsets = torch.arange(tensor.itemsize, device="cpu") + _span(tensor).start
        for size, stride in zip(tensor.shape, tensor.stride(), strict=True):
            offsets = (
                offsets[..., None] + torch.arange(size, device="cpu") * stride * tensor.itemsize
            )
        places.append(offsets)
    return bool(torch.isin(*places).any())


def _unexpanded(tensor: Tensor) -> Tensor:
    return tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]


def _without_gaps(tensor: Tensor, device: torch.device) -> Tensor:
    """With its dimensions in the same order in memory, and every other element left out."""
    values = _unexpanded(tensor)
    strides, size = [0] * tensor.dim(), 2
    for dim in sorted(range(tensor.dim()), key=tensor.stride):
        if tensor.stride(dim):
            is_dense = tensor.stride(dim) == 1  # the gap then comes after this dimension
            strides[dim] = 1 if is_dense else size
            size *= values.size(dim)
    copy = torch.zeros(size, dtype=tensor.dtype, device=device).as_strided(tensor.shape, strides)
    private.set_math_bits(copy, tensor.is_conj(), tensor.is_neg())
    _unexpanded(copy).copy_(values)
    return copy
