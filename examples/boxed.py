"""A short wrapper subclass that keeps the whole protocol.

compliance check opinfo.protocol --under examples/boxed.py:BOXED
"""

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.utils._python_dispatch import return_and_correct_aliasing
from torch.utils._pytree import tree_map_only

import compliance

TRACED = FakeTensor, FunctionalTensor  # what torch.compile passes for a plain tensor


def is_dense(value):
    return isinstance(value, torch.Tensor) and value.layout is torch.strided


class Boxed(torch.Tensor):
    @staticmethod
    def __new__(cls, inner):
        # A view of a normal tensor stays one, even under inference_mode.
        with torch.inference_mode(inner.is_inference()):
            self = torch.Tensor._make_wrapper_subclass(
                cls,
                inner.shape,
                strides=inner.stride(),
                storage_offset=inner.storage_offset(),
                dtype=inner.dtype,
                device=inner.device,
            )
        torch._C._set_conj(self, inner.is_conj())
        torch._C._set_neg(self, inner.is_neg())
        self.inner = inner
        return self

    @classmethod
    def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
        if not all(issubclass(cls, t) or t in TRACED for t in types):
            return NotImplemented
        kwargs = kwargs or {}
        plain_args, plain_kwargs = tree_map_only(cls, lambda t: t.inner, (args, kwargs))
        result = tree_map_only(is_dense, cls, func(*plain_args, **plain_kwargs))
        return return_and_correct_aliasing(func, args, kwargs, result)

    def __tensor_flatten__(self):
        return ["inner"], None

    @classmethod
    def __tensor_unflatten__(cls, inner, context, size, stride):
        return cls(inner["inner"])

    def __repr__(self):
        return f"Boxed({self.inner!r})"


BOXED = compliance.Subclass("boxed", wrap=Boxed, unwrap=lambda t: t.inner)
