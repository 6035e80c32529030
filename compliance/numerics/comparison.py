"""Takes results apart and says how two of them differ."""

from __future__ import annotations

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from compliance.calls import layouts
from compliance.calls.structure import ATOMS
from compliance.options import Tolerance
from subclasses.wrapper import Wrapper, unwrap

# Loose enough for a subclass branch that does the same sums in another order.
_TOLERANCES = {
    "float64": Tolerance(1e-7, 1e-8),
    "float32": Tolerance(1e-4, 1e-5),
    "float16": Tolerance(1e-2, 5e-3),
    "bfloat16": Tolerance(5e-2, 3e-2),
}
_REAL_PARTS = {"complex128": "float64", "complex64": "float32", "complex32": "float16"}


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
        if len(actual) != len(expected):
            return False
        return not any(map(self.difference, actual, expected))

    def difference(self, actual: Any, expected: Any, *, values: bool = True) -> str | None:
        """How a leaf differs, such as "is 2.0, not 3.0, at [1]". NaNs equal each other.

        With `values=False`, only its type, dtype and shape count.
        """
        actual, expected = unwrap(actual), unwrap(expected)
        if isinstance(actual, torch.Tensor) and isinstance(expected, torch.Tensor):
            return self._tensor_difference(actual, expected, values)
        if _kind(actual) != _kind(expected):
            return f"is {_kind(actual)}, not {_kind(expected)}"
        if not values:
            return None
        if isinstance(actual, float | complex | np.ndarray | np.generic):
            arrays = np.array(actual), np.array(expected)
            if arrays[0].dtype.kind in "biufc" and arrays[1].dtype.kind in "biufc":
                return self._tensor_difference(_as_computed(arrays[0]), _as_computed(arrays[1]))
        if type(actual) in ATOMS or isinstance(actual, numbers.Number):
            return None if actual == expected else f"is {actual!r}, not {expected!r}"
        return None

    def _tensor_difference(
        self, actual: torch.Tensor, expected: torch.Tensor, values: bool = True
    ) -> str | None:
        if actual.dtype is not expected.dtype:
            return f"has dtype {actual.dtype}, not {expected.dtype}"
        if actual.layout is not torch.strided or expected.layout is not torch.strided:
            if actual.layout is not expected.layout:
                return f"has layout {actual.layout}, not {expected.layout}"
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
        return _worst_element(actual.detach(), expected.detach(), tolerance)


def except_overflow(actual: Any, expected: Any) -> Any:
    """`actual`, made to agree where a float16 `expected` is not finite.

    The type ends at 65504, so that depends on the order of a formula's steps: prod's gradient is
    inf on plain tensors, where the formula for subclasses gives the right number.
    """
    actual, expected = unwrap(actual), unwrap(expected)
    are_halves = all(
        isinstance(t, torch.Tensor) and t.dtype is torch.float16 and layouts.is_ordinary(t)
        for t in (actual, expected)
    )
    if not are_halves or (actual.shape, actual.device) != (expected.shape, expected.device):
        return actual
    return torch.where(expected.isfinite(), actual, expected)


def _worst_element(actual: torch.Tensor, expected: torch.Tensor, limit: Tolerance) -> str | None:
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
    return f"{values}, at {list(index)}" if index else values


def _number(element: torch.Tensor) -> str:
    value = element.item()
    return f"{value:.7g}" if isinstance(value, float | complex) else str(value)


def _dense(tensor: torch.Tensor) -> torch.Tensor:
    tensor = tensor.detach()
    if tensor.is_nested:
        return torch.cat([part.flatten() for part in tensor.unbind()])
    return tensor.dequantize() if tensor.is_quantized else tensor.to_dense()


def _as_computed(array: np.ndarray[Any, Any]) -> torch.Tensor:
    """A Python float is a double, but most likely came out of a float32 tensor."""
    tensor = torch.from_numpy(array)
    return tensor.float() if tensor.dtype is torch.float64 else tensor


def _kind(value: Any) -> str:
    if isinstance(value, torch.Tensor | Wrapper):
        return "a tensor"
    return "None" if value is None else f"of type {type(value).__name__}"
