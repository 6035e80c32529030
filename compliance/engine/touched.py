"""Follows some numbers through a run, to know which elements of its results they touch."""

import functools
import weakref

import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.engine.private import OperatorCall, OperatorMode
from subclasses.operators import tensors_in


class Touched(OperatorMode):
    """It marks bytes of memory, so that views share their marks.

    Pointwise operators, copies, `cat` and `stack` keep elements apart. Any other operator spreads
    a mark over its whole result. By default, the numbers that it follows are the random ones.
    """

    def __init__(self, dtype: torch.dtype | None = None) -> None:
        """With a `dtype`, it follows every number that has been of that type."""
        super().__init__()
        self.dtypes: set[torch.dtype] = set()  # of all operands and results
        self._dtype = dtype
        self._marks = weakref.WeakKeyDictionary[torch.UntypedStorage, Tensor]()
        self._is_anywhere = False  # Python has read a marked number, or it is in a sparse tensor

    def mask(self, value: object) -> Tensor:
        """True for each element that is touched. It may have no dimensions."""
        marks = self._marks_of(value) if isinstance(value, Tensor) else None
        if self._is_anywhere or marks is None:
            return torch.tensor(self._is_anywhere, device="cpu")
        return marks.any(-1)

    def perform(self, call: OperatorCall) -> object:
        operands = call.operands
        masks = [self.mask(tensor) for tensor in operands] if self._marks else []
        result = call.run()
        dtypes = {it.dtype for it in (*operands, *tensors_in(result))}
        self.dtypes |= dtypes
        if self._is_anywhere or call.is_about_memory:
            return result
        is_source = call.draws if self._dtype is None else self._dtype in dtypes
        if not is_source and not any(mask.any() for mask in masks):
            return result
        if call.has(torch.Tag.data_dependent_output):
            self._is_anywhere = True
        touched = torch.tensor(True, device="cpu") if is_source else self._spread(call, masks)
        for tensor in (*tensors_in(result), *call.written):
            self._mark(tensor, touched)
        return result

    def _spread(self, call: OperatorCall, masks: list[Tensor]) -> Tensor:
        if call.has(torch.Tag.pointwise) or call.name in ("_to_copy", "copy_"):
            return functools.reduce(torch.logical_or, masks)
        if call.name in ("cat", "stack") and not call.written:
            return tensors_in(call.converted(lambda it: self.mask(it).expand(it.shape)).run())[0]
        return torch.tensor(True, device="cpu")

    def _mark(self, tensor: Tensor, touched: Tensor) -> None:
        if not layouts.is_ordinary(tensor) or layouts.overlaps_itself(tensor):
            self._is_anywhere = True
            return
        if (storage := tensor.untyped_storage()) not in self._marks:
            self._marks[storage] = torch.zeros(storage.nbytes(), dtype=torch.bool, device="cpu")
        if (marks := self._marks_of(tensor)) is not None:
            marks |= touched[..., None]

    def _marks_of(self, tensor: Tensor) -> Tensor | None:
        """With one more dimension, for each element's bytes."""
        if not layouts.is_dense(tensor) or tensor.untyped_storage() not in self._marks:
            return None
        size = tensor.itemsize
        strides = [stride * size for stride in tensor.stride()]
        marks = self._marks[tensor.untyped_storage()]
        return marks.as_strided(
            (*tensor.shape, size), (*strides, 1), tensor.storage_offset() * size
        )
