"""Says how two results differ."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.calls.kinds import ATOMS
from compliance.errors import UsageError
from compliance.options import Tolerance
from subclasses.wrapper import unwrap

# Loose enough for a subclass branch that does the same sums in another order.
_TOLERANCES = {
    "float64": Tolerance(1e-7, 1e-8),
    "float32": Tolerance(1e-4, 1e-5),
    "float16": Tolerance(1e-2, 5e-3),
    "bfloat16": Tolerance(5e-2, 3e-2),
}
_REAL_PARTS = {"complex128": "float64", "complex64": "float32", "complex32": "float16"}
MOST_DENSE_ELEMENTS = 10**8
_Place = Callable[[tuple[int, ...]], list[int]]  # an element's index as the user knows it


class Comparer:
    def __init__(
        self, configured: Mapping[str, Tolerance], least: tuple[float, float] | None = None
    ) -> None:
        self._configured = configured
        self._least = least or (0.0, 0.0)

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        name = str(dtype).removeprefix("torch.")
        if name in self._configured:
            return self._configured[name]
        default = _TOLERANCES.get(_REAL_PARTS.get(name, name))
        if default is None:
            return Tolerance(0.0, 0.0)
        return Tolerance(max(default.rtol, self._least[0]), max(default.atol, self._least[1]))

    def agree(self, actual: Sequence[Any], expected: Sequence[Any]) -> bool:
        """Whether two lists of leaves are the same."""
        if len(actual) != len(expected) or other_keys(actual, expected):
            return False
        return not any(map(self.difference, actual, expected))

    def difference(self, actual: Any, expected: Any, *, values: bool = True) -> str | None:
        """How a leaf differs, such as "is 2.0, not 3.0, at [1]". NaNs equal each other.

        With `values=False`, only its type, dtype and shape count.
        """
        actual, expected = unwrap(actual), unwrap(expected)
        if isinstance(actual, Tensor) and isinstance(expected, Tensor):
            return self._tensor_difference(actual, expected, values=values)
        if _kind(actual) != _kind(expected):
            return f"is {_kind(actual)}, not {_kind(expected)}"
        if not values:
            return None
        if isinstance(actual, float | complex | np.ndarray | np.generic):
            arrays = np.array(actual), np.array(expected)
            if arrays[0].dtype.kind in "biufc" and arrays[1].dtype.kind in "biufc":
                return self.difference(*map(_as_computed, arrays))
        if type(actual) in ATOMS or isinstance(actual, numbers.Number):
            return None if actual == expected else f"is {actual!r}, not {expected!r}"
        return None

    def _tensor_difference(
        self, actual: Tensor, expected: Tensor, at: _Place = list, *, values: bool
    ) -> str | None:
        if actual.dtype is not expected.dtype:
            return f"has dtype {actual.dtype}, not {expected.dtype}"
        if actual.layout is not torch.strided or expected.layout is not torch.strided:
            if actual.layout is not expected.layout:
                return f"has layout {actual.layout}, not {expected.layout}"
            if actual.layout in layouts.SPARSE and actual.shape == expected.shape:
                return self._tensor_difference(*_stored_by_either(actual, expected), values=values)
            actual, expected = _dense(actual), _dense(expected)
        elif actual.is_nested or actual.is_quantized:
            actual, expected = _dense(actual), _dense(expected)
        if actual.shape != expected.shape:
            return f"has shape {list(actual.shape)}, not {list(expected.shape)}"
        if actual.device != expected.device:
            return f"is on {actual.device}, not {expected.device}"
        if not values or actual.is_meta:
            return None
        if actual.dtype is not torch.complex32 and torch.equal(actual, expected):
            return None
        tolerance = self.tolerance(expected.dtype)
        return _worst_element(actual.detach(), expected.detach(), tolerance, at)


def other_keys(actual: Sequence[Any], expected: Sequence[Any]) -> str | None:
    """How two lists of leaves differ in their keys, such as "gives ['a'], not ['b']"."""
    ours, theirs = getattr(actual, "paths", ()), getattr(expected, "paths", ())
    if ours == theirs:
        return None
    shown = [[path for path in a if path not in b][:3] for a, b in ((ours, theirs), (theirs, ours))]
    return "gives {}, not {}".format(*(", ".join(paths) or "no such key" for paths in shown))


def metadata_difference(actual: Any, expected: Any, *, strides: bool = False) -> str | None:
    if actual.dtype != expected.dtype:
        return f"has dtype {actual.dtype}, not {expected.dtype}"
    if actual.is_nested or expected.is_nested:
        return None
    if actual.shape != expected.shape:
        return f"has shape {list(actual.shape)}, not {list(expected.shape)}"
    if strides and layouts.is_dense(expected) and expected.numel():
        steps = zip(expected.shape, actual.stride(), expected.stride(), strict=True)
        if any(size > 1 and ours != theirs for size, ours, theirs in steps):
            return f"has strides {list(actual.stride())}, not {list(expected.stride())}"
    return None


def as_dense(tensor: Tensor) -> Tensor:
    """For the checks that need every element."""
    if tensor.layout in layouts.SPARSE and tensor.numel() > MOST_DENSE_ELEMENTS:
        limit = f"{MOST_DENSE_ELEMENTS:,} elements"
        raise UsageError(f"this check makes sparse tensors dense, and its limit is {limit}")
    return tensor.to_dense()


def except_overflow(actual: Any, expected: Any) -> Any:
    """`actual`, made to agree where a float16 `expected` is not finite.

    The type ends at 65504, so that depends on the order of a formula's steps: prod's gradient is
    inf on plain tensors, where the formula for subclasses gives the right number.
    """
    actual, expected = unwrap(actual), unwrap(expected)
    are_halves = all(
        isinstance(t, Tensor) and t.dtype is torch.float16 and layouts.is_ordinary(t)
        for t in (actual, expected)
    )
    if not are_halves or (actual.shape, actual.device) != (expected.shape, expected.device):
        return actual
    return torch.where(expected.isfinite(), actual, expected)


def _stored_by_either(actual: Tensor, expected: Tensor) -> tuple[Tensor, Tensor, _Place]:
    """Their values at each place where one of the two sparse tensors stores any."""
    pair = [layouts.stored_values(tensor) for tensor in (actual, expected)]
    if pair[0].sparse_dim() != pair[1].sparse_dim() or not pair[0].sparse_dim():
        return as_dense(actual), as_dense(expected), list
    stored = torch.cat([tensor.indices().cpu() for tensor in pair], 1)
    indices, places = stored.unique(dim=1, return_inverse=True)
    aligned = [t.values().new_zeros(indices.size(1), *t.values().shape[1:]) for t in pair]
    count = len(pair[0].values())
    aligned[0][places[:count]], aligned[1][places[count:]] = pair[0].values(), pair[1].values()
    return aligned[0], aligned[1], lambda at: [*indices[:, at[0]].tolist(), *at[1:]]


def _worst_element(actual: Tensor, expected: Tensor, limit: Tolerance, at: _Place) -> str | None:
    if actual.is_floating_point() or actual.is_complex():
        wide = torch.complex128 if actual.is_complex() else torch.float64
        actual, expected = actual.to("cpu", wide), expected.to("cpu", wide)
        if torch.allclose(actual, expected, limit.rtol, limit.atol, equal_nan=True):
            return None
        # Rounding error in a sum follows its largest terms, so `atol` grows with the tensor.
        scale = max(1.0, expected.abs().nan_to_num(0.0, 0.0, 0.0).max().item())
        wrong = ~torch.isclose(actual, expected, limit.rtol, limit.atol * scale, equal_nan=True)
        gap = (actual - expected).abs().nan_to_num(torch.inf, torch.inf).where(wrong, -1.0)
    else:
        wrong = gap = (actual != expected).int()
    if not wrong.any():
        return None
    index = tuple(int(i) for i in np.unravel_index(int(gap.argmax()), gap.shape))
    values = f"is {_number(actual[index])}, not {_number(expected[index])}"
    return f"{values}, at {at(index)}" if index else values


def _number(element: Tensor) -> str:
    value = element.item()
    return f"{value:.7g}" if isinstance(value, float | complex) else str(value)


def _dense(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    if tensor.layout in layouts.SPARSE:  # only its shape will be looked at
        return torch.empty(tensor.shape, device="meta")
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in tensor.unbind()])
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()


def _as_computed(array: np.ndarray[Any, Any]) -> Tensor:
    """A Python float is a double, but most likely came out of a float32 tensor."""
    tensor = torch.from_numpy(array)
    return tensor.float() if tensor.dtype is torch.float64 else tensor


def _kind(value: Any) -> str:
    if isinstance(value, Tensor):
        return "a tensor"
    return "None" if value is None else f"of type {type(value).__name__}"
