"""Fresh calls made from a sample: other values, dtypes, shapes, layouts and options."""

import enum
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, those
from compliance.engine.sample import Sample
from compliance.fix.assumptions import Waiver
from compliance.fix.trial.options import Option, options_of

_MOST_ALONE = 6
Change = Callable[[Tensor], Tensor]


class Topic(enum.Enum):
    """What a call varies. The values are shown to users."""

    VALUES = "values"
    EXTREMES = "extreme values"
    NON_FINITE = "NaN and infinity"
    FLOAT64 = "float64"
    FLOAT16 = "float16"
    BFLOAT16 = "bfloat16"
    INT32 = "int32"
    UINT8 = "uint8"
    AUTOCAST = "autocast"
    SIZES = "sizes"
    RANKS = "ranks"
    LAYOUTS = "layouts"
    CHANNELS_LAST = "channels_last"
    NUMBERS = "numbers for tensors"
    OPTIONS = "options"
    INPLACE = "inplace"
    TRAINING = "training"
    TWICE = "two calls before one backward"


USUAL = (None, Topic.VALUES)  # as the sample, or with values like its own
OF_VALUES = (*USUAL, Topic.EXTREMES, Topic.NON_FINITE)
OF_SHAPES = (Topic.SIZES, Topic.RANKS)
_NARROW = (Topic.FLOAT16, Topic.BFLOAT16, Topic.INT32, Topic.UINT8)
_WAIVED_BY = {
    **dict.fromkeys(_NARROW, Waiver.NARROW_DTYPES),
    Topic.NON_FINITE: Waiver.NON_FINITE,
    Topic.AUTOCAST: Waiver.AUTOCAST,
    Topic.RANKS: Waiver.OTHER_RANKS,
    Topic.NUMBERS: Waiver.NUMBERS,
}


@dataclass(frozen=True)
class Variation:
    label: str
    topic: Topic | None = None
    change: Callable[[Tensor], object] = lambda tensor: tensor
    changed: TensorSet = frozenset()
    is_unlike: bool = False  # one tensor gets another dtype or shape than the rest
    option: Option | None = None

    def of(self, tensors: Sequence[Tensor]) -> list[object]:
        return [self.change(it) if i in self.changed else it for i, it in enumerate(tensors)]

    @property
    def waivers(self) -> set[Waiver]:
        """Each of these rules it out."""
        found = {_WAIVED_BY[self.topic]} if self.topic in _WAIVED_BY else set()
        return found | {Waiver.UNLIKE_TENSORS} if self.is_unlike else found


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


def _as_int32(tensor: Tensor) -> Tensor:
    return tensor.int() if tensor.dtype is torch.int64 else tensor


def _as_uint8(tensor: Tensor) -> Tensor:
    """Floats fill its range, so that sums wrap."""
    if tensor.is_floating_point():
        return (tensor.abs() * 100).nan_to_num().clamp(max=255).byte()
    return tensor if tensor.is_complex() else tensor.byte()


def _reversed_layout(tensor: Tensor) -> Tensor:
    dims = tuple(reversed(range(tensor.dim())))
    return tensor.permute(dims).contiguous().permute(dims) if dims[1:] else tensor


def _channels_last(tensor: Tensor) -> Tensor:
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    if tensor.dim() not in formats:
        return tensor
    return tensor.contiguous(memory_format=formats[tensor.dim()])


def _with_one_more_dimension(tensor: Tensor) -> Tensor:
    return torch.stack([tensor, _shuffled(tensor)]) if tensor.dim() else tensor


def _shrunk(change: Change) -> Change:
    return lambda tensor: change(tensor).clone() if tensor.dim() and tensor.numel() else tensor


_Table = dict[str, tuple[Topic, Change]]  # by what the call is made "with"
_FRESH: _Table = {
    "shuffled values": (Topic.VALUES, _in_place(_shuffled)),
    "fresh values": (Topic.VALUES, _values(_in_range)),
    "normal values": (Topic.VALUES, _values(torch.randn_like)),
}
_OF_ALL_OR_ONE: _Table = {
    "zeros": (Topic.EXTREMES, _in_place(torch.zeros_like)),
    "negated values": (Topic.EXTREMES, _values(torch.neg)),
    "large values": (Topic.EXTREMES, _values(lambda it: it * 500)),
    "small values": (Topic.EXTREMES, _values(lambda it: it * 1e-4)),
    "float64": (Topic.FLOAT64, _floats(Tensor.double)),
    "float16": (Topic.FLOAT16, _floats(Tensor.half)),
    "bfloat16": (Topic.BFLOAT16, _floats(Tensor.bfloat16)),
    "int32": (Topic.INT32, _as_int32),
    "uint8": (Topic.UINT8, _as_uint8),
    "a first dimension of 1": (Topic.SIZES, _shrunk(lambda it: it[:1])),
}
_OF_ALL: _Table = {
    **_OF_ALL_OR_ONE,
    "positive values": (Topic.EXTREMES, _values(torch.abs)),
    "negative values": (Topic.EXTREMES, _values(lambda it: -it.abs())),
    "ones": (Topic.EXTREMES, _in_place(torch.ones_like)),
    "whole numbers": (Topic.EXTREMES, _values(lambda it: (torch.randn_like(it) * 2).round())),
    "some zeros": (Topic.EXTREMES, _sprinkled(0.0)),
    "a row of zeros": (Topic.EXTREMES, _values(_first_row_zero)),
    "some NaNs": (Topic.NON_FINITE, _sprinkled(torch.nan)),
    "some infinities": (Topic.NON_FINITE, _sprinkled(torch.inf)),
    "large float16 values": (Topic.FLOAT16, _floats(lambda it: (it * 500).half())),
    "no rows": (Topic.SIZES, _shrunk(lambda it: it[:0])),
    "one more dimension": (Topic.RANKS, _with_one_more_dimension),
    "a contiguous layout": (Topic.LAYOUTS, Tensor.contiguous),
    "a transposed layout": (Topic.LAYOUTS, _reversed_layout),
    "channels_last": (Topic.CHANNELS_LAST, _channels_last),
}
_OF_ONE: _Table = {
    **_OF_ALL_OR_ONE,
    # A mask may be soft.
    "float64": (Topic.FLOAT64, lambda it: it if it.is_complex() else it.double()),
    "a last dimension of 1": (Topic.SIZES, _shrunk(lambda it: it[..., :1])),
    "no first dimension": (Topic.RANKS, _shrunk(lambda it: it[0])),
    "no last dimension": (Topic.RANKS, _shrunk(lambda it: it[..., 0])),
}
AS_GIVEN = Variation("")


def variations(sample: Sample, *, few: bool) -> Iterator[Variation]:
    names, tensors = sample.names, sample.copies()
    changeable = those(sample.fresh(NO_TENSORS), is_plain) & sample.independent

    def from_table(table: _Table, chosen: TensorSet) -> Iterator[Variation]:
        """Without those that would change nothing."""
        for label, (topic, change) in table.items():
            if topic in OF_VALUES:
                is_new = bool(chosen)
            else:
                is_new = any(_form(change(tensors[i])) != _form(tensors[i]) for i in chosen)
            if is_new:
                yield Variation(f"with {label}", topic, change, chosen)

    yield from from_table(_FRESH, changeable)
    # Where a sample gives a tensor of one element, other callers may give a number.
    passed = changeable & sample.select(sample.snapshot.places)
    scalars = frozenset(i for i in passed if names[i].isidentifier() and tensors[i].numel() == 1)
    if scalars:
        yield Variation("with numbers for its scalars", Topic.NUMBERS, Tensor.item, scalars)
    if few:
        return
    yield Variation("under autocast", Topic.AUTOCAST)
    yield Variation("called twice", Topic.TWICE)
    for option in options_of(sample):
        topics = {"inplace": Topic.INPLACE, "training": Topic.TRAINING}
        yield Variation(f"with {option}", topics.get(option.name, Topic.OPTIONS), option=option)
    yield from from_table(_OF_ALL, changeable)
    for index in sorted(changeable)[:_MOST_ALONE] if len(changeable) > 1 else ():
        for it in from_table(_OF_ONE, frozenset([index])):
            label = f"{it.label} for `{names[index]}`"
            yield replace(it, label=label, is_unlike=it.topic not in OF_VALUES)


def is_plain(tensor: Tensor) -> bool:
    return layouts.is_ordinary(tensor.detach())


def _form(tensor: Tensor) -> object:
    return tensor.dtype, tensor.shape, tensor.stride()
