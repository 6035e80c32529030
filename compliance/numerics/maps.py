"""A function of tensors, seen as a function from one real vector to another."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor
from torch.autograd import forward_ad

from compliance.numerics.gradients import pull_back

TensorFunction = Callable[[Sequence[Tensor]], Mapping[str, Tensor]]


class Space:
    """Named tensors laid end to end. A complex element is two coordinates."""

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self.names = list(tensors)
        self.tensors = [tensor.detach() for tensor in tensors.values()]
        self.ranges: list[range] = []
        self.size = 0
        for tensor in self.tensors:
            count = tensor.numel() * (2 if tensor.is_complex() else 1)
            self.ranges.append(range(self.size, self.size + count))
            self.size += count

    def flatten(self, tensors: Sequence[Tensor | None]) -> Tensor:
        """The coordinates, in double on the CPU. A missing tensor is zero."""
        vector = torch.zeros(self.size, dtype=torch.float64, device="cpu")
        for tensor, like, span in zip(tensors, self.tensors, self.ranges, strict=True):
            if tensor is not None:
                values = tensor.detach().to(like.dtype).resolve_conj()
                values = torch.view_as_real(values) if like.is_complex() else values
                vector[span.start : span.stop] = values.reshape(-1)
        return vector

    def unflatten(self, vector: Tensor) -> list[Tensor]:
        tensors = []
        for like, span in zip(self.tensors, self.ranges, strict=True):
            values = vector[span.start : span.stop]
            values = torch.complex(values[0::2], values[1::2]) if like.is_complex() else values
            tensors.append(values.reshape(like.shape).to(like.device, like.dtype, copy=True))
        return tensors

    def owner(self, coordinate: int) -> int:
        """The position of the tensor that holds a coordinate."""
        return next(index for index, span in enumerate(self.ranges) if coordinate in span)

    def label(self, coordinate: int) -> str:
        """A coordinate as one would index it: `weight[1, 2].imag`."""
        owner = self.owner(coordinate)
        tensor, offset, part = self.tensors[owner], coordinate - self.ranges[owner].start, ""
        if tensor.is_complex():
            offset, part = offset // 2, (".real", ".imag")[offset % 2]
        return self.names[owner] + subscript(offset, tensor.shape) + part


def axis(index: int, size: int) -> Tensor:
    """The unit vector along one coordinate."""
    vector = torch.zeros(size, dtype=torch.float64, device="cpu")
    vector[index] = 1
    return vector


def subscript(offset: int, shape: Sequence[int]) -> str:
    """The index of the element at a row-major offset, as text; nothing for a 0-dim tensor."""
    index = [offset // math.prod(shape[dim + 1 :]) % size for dim, size in enumerate(shape)]
    return str(index) if index else ""


class Map:
    """`function` around the point `inputs`. It must not change the tensors that it is given."""

    def __init__(self, function: TensorFunction, inputs: Mapping[str, Tensor]) -> None:
        self._function, self._inputs = function, inputs
        self.domain = Space(inputs)
        self.point = self.domain.flatten(self.domain.tensors)
        self.range = Space(function(self.arguments(self.point)))
        self.value = self.range.flatten(self.range.tensors)

    def __call__(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs = self._function(tensors)
        return tuple(outputs[name] for name in self.range.names)

    def times(self, factor: float) -> "Map":
        def scaled(tensors: Sequence[Tensor]) -> Mapping[str, Tensor]:
            return {name: output * factor for name, output in self._function(tensors).items()}

        return Map(scaled, self._inputs)

    def arguments(self, point: Tensor) -> list[Tensor]:
        return [tensor.requires_grad_() for tensor in self.domain.unflatten(point)]

    def is_repeatable(self) -> bool:
        again = self.moved(torch.zeros_like(self.point))
        return torch.allclose(again, self.value, rtol=1e-5, atol=1e-6, equal_nan=True)

    def moved(self, offset: Tensor) -> Tensor:
        """The value a little way from the point; NaN where that is outside the op's domain."""
        point = torch.where(offset == 0, self.point, self.point + offset)  # -0.0 + 0 is 0.0
        try:
            return self.range.flatten(self(*self.arguments(point)))
        except Exception:  # the op refuses the point, or its outputs change shape there
            return torch.full_like(self.value, math.nan)

    def pull(self, cotangent: Tensor, *, contiguous: bool = True) -> Tensor:
        """Reverse mode. Each call has its own graph, as a backward need not run twice."""
        inputs = self.arguments(self.point)
        seeds = self.range.unflatten(cotangent)
        pairs = [
            (output, seed if contiguous else scattered(seed))
            for output, seed in zip(self(*inputs), seeds, strict=True)
            if output.requires_grad
        ]
        if not pairs:
            return torch.zeros_like(self.point)
        outputs, cotangents = zip(*pairs, strict=True)
        gradients = pull_back(outputs, inputs, cotangents)
        return self.domain.flatten([g if g is None else g.to_dense() for g in gradients])

    def push(self, tangent: Tensor) -> Tensor:
        """Forward mode."""
        return self.range.flatten(self.tangents(tangent))

    def tangents(self, tangent: Tensor) -> list[Tensor | None]:
        with forward_ad.dual_level():
            parts = self.domain.unflatten(tangent)
            duals = map(forward_ad.make_dual, self.arguments(self.point), parts)
            return [forward_ad.unpack_dual(output).tangent for output in self(*duals)]


def scattered(tensor: Tensor) -> Tensor:
    """The same values, transposed in memory and with gaps."""
    memory = tensor.new_zeros((*tensor.shape[::-1], 2))[..., 0]
    return memory.permute(tuple(range(tensor.ndim))[::-1]).copy_(tensor)
