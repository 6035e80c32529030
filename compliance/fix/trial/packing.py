"""Pickles many small tensors. torch's own way writes a whole archive for each."""

import io
import pickle
from typing import Any

import torch
from torch import Tensor

from compliance.calls import layouts


def packed(value: Any) -> bytes:
    """`pickle.loads` gives it back. Its tensors keep their values, and not their strides."""
    stream = io.BytesIO()
    _Pickler(stream).dump(value)
    return stream.getvalue()


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is Tensor and layouts.is_ordinary(value) and value.is_cpu and value.numel():
            flat = value.new_empty(value.numel()).copy_(value.reshape(-1))
            data = bytearray(flat.view(torch.uint8).numpy())
            return _unpacked, (data, value.dtype, tuple(value.shape))
        return NotImplemented


def _unpacked(data: bytearray, dtype: torch.dtype, shape: tuple[int, ...]) -> Tensor:
    return torch.frombuffer(data, dtype=dtype).view(shape)
