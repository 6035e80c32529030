"""Three subclasses that others wrote, for `--under benchmarks/real_subclasses.py:NAME`.

reports/subclasses.md has the findings. `subclass_findings.py` confirms each without the checker.
INT8 needs torchao.
"""

import importlib.util

import torch
from torch.masked import MaskedTensor
from torch.testing._internal.two_tensor import TwoTensor

import compliance

TWO = compliance.Subclass("two", wrap=lambda t: TwoTensor(t, copy_of(t)), unwrap=lambda t: t.a)

MASKED = compliance.Subclass(
    "masked",
    wrap=lambda t: MaskedTensor(t, torch.ones_like(t, dtype=torch.bool)),
    unwrap=lambda t: t._masked_data,
    takes=lambda t: not (t.is_complex() or t.is_meta),
)

if importlib.util.find_spec("torchao"):
    from torchao.quantization import Int8Tensor, PerRow

    INT8 = compliance.Subclass(
        "int8",
        wrap=lambda t: Int8Tensor.from_hp(t, PerRow()),
        unwrap=lambda t: t.dequantize(),
        takes=lambda t: t.dim() == 2 and t.is_floating_point() and t.numel() > 0 and not t.is_meta,
        inference_only=True,
    )


def copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """With the same strides and offset, as TwoTensor demands."""
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return tensor.new_empty(0).set_(tensor.untyped_storage().clone(), *layout)
