"""Pickles tensors as their bytes. torch's own way is slow, and parts those that share a storage."""

import io

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import torch

from compliance.calls import layouts
from subclasses.private import set_math_bits

Place = tuple[torch.UntypedStorage, int, tuple[int, ...], tuple[int, ...]]  # as `set_` takes it


class TensorPickler(cloudpickle.Pickler):  # type: ignore[misc]
    @classmethod
    def dumps(cls, value: object) -> bytes:
        cls(data := io.BytesIO()).dump(value)
        return data.getvalue()

    def reducer_override(self, value: object) -> object:
        if (
            type(value) is torch.Tensor
            and value.is_cpu
            and layouts.is_ordinary(value)
            and not vars(value)
        ):
            place = value.untyped_storage(), value.storage_offset(), (*value.shape,), value.stride()
            return _tensor, (place, value.dtype, value.is_conj(), value.is_neg())
        if type(value) is torch.UntypedStorage:
            flat = torch.empty(0, dtype=torch.uint8, device=value.device).set_(value)
            return _storage, (flat.numpy(force=True).tobytes(),)
        return super().reducer_override(value)


def _storage(data: bytes) -> torch.UntypedStorage:
    return torch.tensor(np.frombuffer(data, np.uint8), device="cpu").untyped_storage()


def _tensor(place: Place, dtype: torch.dtype, is_conj: bool, is_neg: bool) -> torch.Tensor:
    tensor = torch.empty(0, dtype=dtype, device="cpu").set_(*place)
    set_math_bits(tensor, is_conj, is_neg)
    return tensor
