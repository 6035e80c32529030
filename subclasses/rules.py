"""The rules that one operator call can break."""

import contextlib
import functools
from collections.abc import Callable, Iterator

import torch

from subclasses.operators import Bound, OperatorInfo, tensors_in
from subclasses.private import as_in_a_kernel
from subclasses.recorder import Recorder

Origins = Callable[[torch.Tensor], int]
_MASK_DTYPES = (torch.bool, torch.uint8)


@contextlib.contextmanager
def inspect_call(
    info: OperatorInfo, bound: Bound, recorder: Recorder, origins_of: Origins
) -> Iterator[None]:
    """Records what the call inside the block does wrong. Some operand is a wrapper."""
    if info.reads_item:
        recorder.note("item", info.name)
    elif info.resizes:
        recorder.note("resize", info.name)
    elif info.depends_on_data and _reveals_a_wrapper(bound, origins_of):
        recorder.note("data-dependent", info.name)
    if not (info.resizes or info.reshapes_in_place):
        _inspect_writes(info, bound, recorder, origins_of)
    with watch_out_sizes(info, bound, recorder):
        yield


@contextlib.contextmanager
def watch_out_sizes(info: OperatorInfo, bound: Bound, recorder: Recorder) -> Iterator[None]:
    """Records an out= tensor that the call inside the block resizes."""
    outs = [t for out in info.written if out.is_out for t in tensors_in(bound.get(out.name))]
    shapes = [out.shape for out in outs]
    yield
    if shapes != [out.shape for out in outs]:
        recorder.note("resize", info.name)


def _inspect_writes(info: OperatorInfo, bound: Bound, recorder: Recorder, of: Origins) -> None:
    for written in info.writes(bound):
        for position, target in enumerate(tensors_in(bound[written.name])):
            origins, operands = of(target), 0
            for source in info.sources(bound, written, position):
                operands |= of(source)
            if operands and not origins:
                recorder.note("mixed-out" if written.is_out else "mixed-inplace", info.name, target)
            if origins and written.is_out:
                recorder.note("out-call", info.name)
            if origins and operands & ~origins:
                recorder.suspect(info.name, origins)


def _reveals_a_wrapper(bound: Bound, origins_of: Origins) -> bool:
    """Whether a wrapper's values, rather than a plain mask's, decide the result or its shape."""
    if bound.get("output_size") is not None:
        return False
    selectors = bound.get("indices", bound.get("mask"))
    if selectors is None:
        return True
    if "values" in bound and bound["values"].numel() == 1 and _vmap_fills_through_masks():
        return False
    return any(t.dtype in _MASK_DTYPES and origins_of(t) for t in tensors_in(selectors))


@functools.cache
def _vmap_fills_through_masks() -> bool:
    """Whether `y[mask] = 0` works under vmap, as it does in newer releases."""
    with as_in_a_kernel(), contextlib.suppress(RuntimeError):
        zero, rows = torch.zeros((), device="cpu"), torch.ones(2, 2, device="cpu")
        torch.func.vmap(lambda row: row.index_put_((row > 0,), zero))(rows)
        return True
    return False
