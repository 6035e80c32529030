"""Cotangents for a part of the outputs, whose gradient the rest would hide."""

import copy
from collections.abc import Iterator

from torch import Tensor

from compliance.calls import layouts
from compliance.engine.call import Call
from compliance.engine.conversions import Conversion
from compliance.engine.touched import Touched
from compliance.numerics.comparison import largest

_SMALL = 1e-3  # of the largest element. An error there is lost in the tolerance of a sum
_MOST_STEPS = 3


def focused(call: Call) -> Iterator[Call]:
    """The call again, for small elements beside large ones, and steady outputs beside random."""
    outputs = {index: call.outputs[index].detach() for index in sorted(call.differentiable)}
    sizes = {index: it.abs() for index, it in outputs.items() if layouts.is_ordinary(it)}
    for _ in range(_MOST_STEPS):
        limit = _SMALL * max(map(largest, sizes.values()), default=0)
        if not any(_has_small(size, limit) for size in sizes.values()):
            break
        masks = {index: (size < limit) & (size > 0) for index, size in sizes.items()}
        yield _only(call, masks, f"the elements under {limit:.2g}")
        sizes = {index: size.where(masks[index], 0) for index, size in sizes.items()}
    if len(outputs) > 1:
        with Touched() as mode:
            again = Conversion().record(lambda: call(call.leaves())).value or ()
        steady = {i: ~mode.mask(again[i]).any() for i in outputs if i < len(again)}
        if any(steady.values()) and not all(steady.values()):
            kept = {index: mask for index, mask in steady.items() if mask}
            yield _only(call, kept, "the outputs that are not random")


def _has_small(size: Tensor, limit: float) -> bool:
    """Smaller than chance would make one among that many."""
    return bool(((size > 0) & (size < limit / max(size.numel(), 1))).any())


def _only(call: Call, masks: dict[int, Tensor], which: str) -> Call:
    """A mask may be all false. Leaving that output out would test another backward."""
    other = copy.copy(call)
    first, second = (
        {index: seeds[index] * mask for index, mask in masks.items()} for seeds in call.seeds
    )
    other.seeds, other.focus = (first, second), f", and a gradient comes only from {which}"
    other.differentiable = frozenset(first)
    return other
