"""Other batch sizes that an op accepts."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.failures import Skip
from compliance.numerics.agreement import Values
from compliance.systems import rows
from compliance.systems.converted import PLAIN, Converter
from compliance.systems.harness import Harness
from compliance.systems.series import Series, labelled

WANTED = 3  # sizes
_MOST_MIXES = 6


def batch_of(call: Call) -> tuple[TensorSet, int]:
    """The arguments that share the first one's first dimension, and its size."""
    tensors = call.sample.copies()
    shaped = [i for i in sorted(call.data) if layouts.is_ordinary(tensors[i]) and tensors[i].dim()]
    if not shaped:
        return NO_TENSORS, 0
    size = len(tensors[shaped[0]])
    return frozenset(index for index in shaped if len(tensors[index]) == size), size


@dataclass(frozen=True)
class Batches:
    """A series of calls, with the first dimension of the tensors in `mix` at each of the sizes."""

    call: Call
    mix: TensorSet
    sizes: tuple[int, ...]
    backward: bool
    state: Callable[[], Values]  # what else to compare after each call
    repeats_rows: bool = False  # for an op that refuses scaled ones, as they may be probabilities

    @property
    def names(self) -> str:
        return wording.listed(picked(self.call.sample.names, self.mix))

    def run(self, converter: Converter = PLAIN, stage: list[str] | None = None) -> Values:
        series, stage = Series(self.call), [] if stage is None else stage
        values: Values = {}
        for number, size in enumerate(self.sizes):
            after = f", after {self.sizes[0]}" if number else ""
            stage[:] = [f"the batch size is {size}{after}"]
            resized = functools.partial(self._resized, size)
            found = series.step(converter, resized, self.mix, backward=self.backward)
            values |= labelled(f"at batch size {size}", found | self.state())
        stage.clear()
        return values

    def _resized(self, size: int, tensor: Tensor) -> Tensor:
        """Its rows over and over, a little smaller each time. Every size gets one layout."""
        parts = [tensor]
        while len(parts) * len(tensor) < size:
            parts.append(parts[-1] if self.repeats_rows else rows.scaled(parts[-1]))
        values = torch.cat(parts)[:size]
        order = range(tensor.dim()) if tensor.is_contiguous() else tensor.dim_order()
        memory = torch.empty_permuted(
            values.shape, list(order), dtype=values.dtype, device=values.device
        )
        return memory.copy_(values)


def find_batches(
    harness: Harness, call: Call, state: Callable[[], Values], *, backward: bool
) -> tuple[Batches, Values]:
    """Three sizes above 1 if the op takes as many, and what it gives. It may raise `Skip`."""
    sharing, size = batch_of(call)
    if not size:
        raise Skip("no argument has a first dimension to vary")
    first_error = None
    for mix in _mixes(sharing):
        found = Batches(call, mix, (size,) if size > 1 else (), backward, state)
        values: Values = {}
        for other in _other_sizes(size):
            for repeats_rows in dict.fromkeys([found.repeats_rows, True]):
                longer = replace(found, sizes=(*found.sizes, other), repeats_rows=repeats_rows)
                log = harness.record(longer.run)
                first_error = first_error or log.error
                if log.error is None and (repeats_rows or _is_finite(log.value)):
                    found, values = longer, log.value
                    break
            if len(found.sizes) == WANTED:
                return found, values
        if len(found.sizes) > 1:
            harness.tally.note(f"the op took only {len(found.sizes)} of the batch sizes tried")
            return found, values
    why = f": {wording.first_line(first_error)}" if first_error else ""
    raise Skip(f"no other batch size runs{why}")


def _mixes(sharing: TensorSet) -> list[TensorSet]:
    """A weight may have the batch's size by chance, so it is left out next."""
    first, *others = sorted(sharing)
    without_one = [sharing - {index} for index in reversed(others)][:_MOST_MIXES]
    return list(dict.fromkeys([sharing, *without_one, frozenset({first})]))


def _other_sizes(size: int) -> Iterator[int]:
    """Small ones first: torch itself picks other kernels from 16 rows on."""
    tried = dict.fromkeys([size + 1, size + 3, size + 2, size * 2, size * 3, size * 4, size // 2])
    return (other for other in tried if other > 1 and other != size)


def _is_finite(values: Values) -> bool:
    return all(map(rows.is_finite, values.values()))
