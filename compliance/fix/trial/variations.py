"""Fresh calls made from a sample: other values, dtypes, shapes and layouts."""

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.tensor_sets import TensorSet
from compliance.engine.sample import Sample

_MOST_ALONE = 6
Change = Callable[[Tensor], Any]


class Kind(enum.Enum):
    USUAL = enum.auto()  # values like the sample's
    EXTREME = enum.auto()
    OTHER_FORM = enum.auto()  # of every tensor
    UNLIKE = enum.auto()  # one tensor has another dtype or shape than the rest


@dataclass(frozen=True)
class Variation:
    label: str
    kind: Kind
    change: Change
    only: TensorSet | None = None

    def of(self, tensors: Sequence[Tensor], changeable: TensorSet) -> list[Any]:
        chosen = changeable if self.only is None else self.only
        return [self.change(it) if index in chosen else it for index, it in enumerate(tensors)]


def _floats(change: Change) -> Change:
    return lambda tensor: change(tensor) if tensor.is_floating_point() else tensor


def _in_place(change: Change) -> Change:
    """The tensor keeps its layout, and the memory that it shares."""

    def write(tensor: Tensor) -> Tensor:
        can = tensor.numel() and not layouts.overlaps_itself(tensor)
        return tensor.copy_(change(tensor)) if can else tensor

    return write


def _values(change: Change) -> Change:
    return _in_place(_floats(change))


def _shuffled(tensor: Tensor) -> Tensor:
    return tensor.flatten()[torch.randperm(tensor.numel())].view(tensor.shape)


def _in_range(tensor: Tensor) -> Tensor:
    return torch.lerp(tensor.min(), tensor.max(), torch.rand_like(tensor))


def _sprinkled(value: float) -> Change:
    return _values(lambda tensor: tensor.masked_fill(torch.rand_like(tensor) < 0.3, value))


def _first_row_zero(tensor: Tensor) -> Tensor:
    return torch.cat([torch.zeros_like(tensor[:1]), tensor[1:]]) if tensor.dim() else tensor


def _narrowed(tensor: Tensor) -> Tensor:
    return tensor.int() if tensor.dtype is torch.int64 else _floats(Tensor.bfloat16)(tensor)


def _reversed_layout(tensor: Tensor) -> Tensor:
    dims = tuple(reversed(range(tensor.dim())))
    return tensor.permute(dims).contiguous().permute(dims)


def _indexed(index: object) -> Change:
    return lambda it: it[index].clone() if it.dim() and it.numel() else it  # type: ignore[index]


_SIZES = {
    "zeros": _in_place(torch.zeros_like),
    "negated values": _values(torch.neg),
    "large values": _values(lambda tensor: tensor * 500),
    "small values": _values(lambda tensor: tensor * 1e-4),
}
_DTYPES = {"float64": _floats(Tensor.double), "a narrower dtype": _narrowed}
_FIRST_ONLY = {"a first dimension of 1": _indexed(slice(1))}
_OF_ALL: dict[Kind, dict[str, Change]] = {
    Kind.USUAL: {
        "shuffled values": _in_place(_shuffled),
        "fresh values": _values(_in_range),
        "normal values": _values(torch.randn_like),
    },
    Kind.EXTREME: {
        **_SIZES,
        "positive values": _values(torch.abs),
        "negative values": _values(lambda tensor: -tensor.abs()),
        "ones": _in_place(torch.ones_like),
        "whole numbers": _values(lambda tensor: (torch.randn_like(tensor) * 2).round()),
        "some zeros": _sprinkled(0.0),
        "a row of zeros": _values(_first_row_zero),
        "some NaNs": _sprinkled(torch.nan),
        "some infinities": _sprinkled(torch.inf),
    },
    Kind.OTHER_FORM: {
        **_DTYPES,
        **_FIRST_ONLY,
        "no rows": _indexed(slice(0)),
        "one more dimension": lambda it: torch.stack([it, _shuffled(it)]) if it.dim() else it,
        "a contiguous layout": Tensor.contiguous,
        "a transposed layout": _reversed_layout,
    },
}
_OF_ONE: dict[Kind, dict[str, Change]] = {
    Kind.EXTREME: _SIZES,
    Kind.UNLIKE: {
        **_DTYPES,
        **_FIRST_ONLY,
        "float64": lambda it: it if it.is_complex() else it.double(),  # a mask may be soft
        "a last dimension of 1": _indexed((..., slice(1))),
        "no first dimension": _indexed(0),
        "no last dimension": _indexed((..., 0)),
    },
}
AS_GIVEN = Variation("", Kind.USUAL, lambda tensor: tensor)
AUTOCAST = replace(AS_GIVEN, label="under autocast", kind=Kind.UNLIKE)


def variations(sample: Sample, changeable: TensorSet, *, few: bool) -> Iterator[Variation]:
    names, tensors = sample.names, sample.copies()
    # Where a sample gives a tensor of one element, other callers may give a number.
    passed = changeable & sample.select(sample.snapshot.places)
    scalars = frozenset(i for i in passed if names[i].isidentifier() and tensors[i].numel() == 1)
    if not few:
        yield AUTOCAST
    if scalars:
        yield Variation("with numbers for its scalars", Kind.OTHER_FORM, Tensor.item, scalars)
    for kind, changes in _OF_ALL.items():
        if changeable and (kind is Kind.USUAL or not few):
            yield from (Variation(f"with {it}", kind, change) for it, change in changes.items())
    for index in sorted(changeable)[:_MOST_ALONE] if len(changeable) > 1 and not few else ():
        for kind, changes in _OF_ONE.items():
            for label, change in changes.items():
                yield Variation(
                    f"with {label} for `{names[index]}`", kind, change, frozenset([index])
                )
