"""Says how two results differ."""

import math
import reprlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from compliance.calls import layouts
from compliance.errors import UsageError
from compliance.options import Tolerance
from subclasses.wrapper import unwrap

# `rtol` is loose enough for the same sums in another order. `atol` serves only where the rounding
# cannot be measured, or is not worth a note.
_TOLERANCES = {
    "float64": Tolerance(1e-7, 1e-8),
    "float32": Tolerance(1e-4, 1e-5),
    "float16": Tolerance(1e-2, 5e-3),
    "bfloat16": Tolerance(5e-2, 3e-2),
}
# What a kernel loses inside even in double, for results up to 1. No wider type can measure it.
_DOUBLE_ROUNDING = 1e-14
_REAL_PARTS = {"complex128": "float64", "complex64": "float32", "complex32": "float16"}
MOST_DENSE_ELEMENTS = 10**8
Slack = Tensor | float  # what each element may be off, beside the tolerance
_Place = Callable[[tuple[int, ...]], list[int]]  # an element's index as the user knows it


class Comparer:
    """It judges each element against its own size. `least` is a descriptor's rtol and atol."""

    def __init__(
        self, configured: Mapping[str, Tolerance], least: tuple[float, float] | None = None
    ) -> None:
        self._configured = configured
        self._least = Tolerance(*least or (0.0, 0.0))

    def tolerance(self, dtype: torch.dtype) -> Tolerance:
        """With an `atol` that suits values of about 1."""
        if _name(dtype) in self._configured:
            return self._configured[_name(dtype)]
        if (default := _default(dtype)) is None:
            return Tolerance(0.0, 0.0)
        return Tolerance(max(default.rtol, self._least.rtol), max(default.atol, self._least.atol))

    def rough_slack(self, expected: object) -> Tensor:
        """What rounding may come to, going by the largest element alone."""
        atol = self.tolerance(_dtype_of(expected)).atol
        return torch.tensor(atol * max(1.0, largest(expected)), device="cpu")

    def small_slack(self, expected: object) -> Tensor:
        """`atol`, or less where most elements are small. A few large ones do not raise it."""
        usual = min(1.0, usual_size(expected, 0.75) or 1.0)
        return torch.tensor(self.tolerance(_dtype_of(expected)).atol * usual, device="cpu")

    def strictness(self, expected: object) -> float:
        """The share of measured rounding to allow: less, where the user has tightened `rtol`."""
        default = _default(dtype := _dtype_of(expected))
        return min(1.0, self.tolerance(dtype).rtol / default.rtol) if default else 1.0

    def agree(self, actual: Sequence[object], expected: Sequence[object]) -> bool:
        """Whether two lists of leaves are the same."""
        if len(actual) != len(expected) or other_keys(actual, expected):
            return False
        return not any(map(self.difference, actual, expected))

    def overflow_hides(self, actual: object, expected: object) -> bool:
        """Whether `except_overflow` hides a difference."""
        excepted = except_overflow(actual, expected)
        return excepted is not unwrap(actual) and bool(self.difference(excepted, actual))

    def difference(
        self, actual: object, expected: object, *, values: bool = True, slack: Slack = 0.0
    ) -> str | None:
        """How a leaf differs, such as "is 2.0, not 3.0, at [1]". NaNs equal each other.

        With `values=False`, only its type, dtype and shape count.
        """
        actual, expected = unwrap(actual), unwrap(expected)
        if _kind(actual) != _kind(expected):
            return f"is {_kind(actual)}, not {_kind(expected)}"
        ours, theirs = _as_tensor(actual), _as_tensor(expected)
        if ours is not None and theirs is not None and (values or ours is actual):
            return self._tensor_difference(ours, theirs, list, values, slack)
        if not values or _is_equal(actual, expected):
            return None
        if isinstance(slack, Tensor) and slack.isinf().all():
            return None
        return f"is {reprlib.repr(actual)}, not {reprlib.repr(expected)}"

    def _tensor_difference(
        self, actual: Tensor, expected: Tensor, at: _Place, values: bool, slack: Slack
    ) -> str | None:
        if actual.dtype is not expected.dtype:
            return f"has dtype {actual.dtype}, not {expected.dtype}"
        if actual.layout is not torch.strided or expected.layout is not torch.strided:
            if actual.layout is not expected.layout:
                return f"has layout {actual.layout}, not {expected.layout}"
            if actual.layout in layouts.SPARSE and actual.shape == expected.shape:
                slack = slack.max() if isinstance(slack, Tensor) and slack.numel() else 0.0
                return self._tensor_difference(*_stored_by_either(actual, expected), values, slack)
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
        return _worst_element(actual, expected, self._limit(expected.dtype), slack, at)

    def _limit(self, dtype: torch.dtype) -> Tolerance:
        """The tolerance, with no `atol` but one that was asked for, or a few subnormal steps."""
        limit = self.tolerance(dtype)
        if _name(dtype) in self._configured or _default(dtype) is None:
            return limit
        info = torch.finfo(dtype)
        return Tolerance(limit.rtol, max(self._least.atol, 4 * info.smallest_normal * info.eps))


def elements_of(value: object) -> Tensor | None:
    """The numbers in a leaf, in double on the CPU. Of a sparse tensor, those that it stores."""
    if (tensor := _as_tensor(unwrap(value))) is None or tensor.is_meta:
        return None
    if tensor.layout in layouts.SPARSE:
        return _wide(layouts.stored_values(tensor).values())
    return _wide(_dense(tensor))


def largest(value: object) -> float:
    """The size of a leaf's largest finite element."""
    if (elements := elements_of(value)) is None or not elements.numel():
        return 0.0
    return float(elements.abs().nan_to_num(0.0, 0.0).max())


def usual_size(value: object, share: float) -> float:
    """The size that this share of a leaf's elements stay under, leaving out zeros."""
    if (elements := elements_of(value)) is None or not (sizes := elements[elements != 0]).numel():
        return 0.0
    return float(sizes.abs().kthvalue(math.ceil(share * len(sizes))).values)


def is_opaque(value: object) -> bool:
    """Whether it equals nothing but itself."""
    return type(value).__eq__ is object.__eq__


def other_keys(actual: Sequence[object], expected: Sequence[object]) -> str | None:
    """How two lists of leaves differ in their keys, such as "gives ['a'], not ['b']"."""
    ours, theirs = getattr(actual, "paths", ()), getattr(expected, "paths", ())
    if ours == theirs:
        return None
    shown = [[path for path in a if path not in b][:3] for a, b in ((ours, theirs), (theirs, ours))]
    return "gives {}, not {}".format(*(", ".join(paths) or "no such key" for paths in shown))


def metadata_difference(actual: Tensor, expected: Tensor, *, strides: bool = False) -> str | None:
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


def except_overflow(actual: object, expected: object) -> object:
    """`actual`, made to agree where a float16 `expected` is not finite.

    The type ends at 65504, so that depends on the order of a formula's steps: prod's gradient is
    inf on plain tensors, where the formula for subclasses gives the right number.
    """
    actual, expected = unwrap(actual), unwrap(expected)
    if not (isinstance(actual, Tensor) and isinstance(expected, Tensor)):
        return actual
    are_halves = all(
        t.dtype is torch.float16 and layouts.is_ordinary(t) for t in (actual, expected)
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


def _worst_element(
    actual: Tensor, expected: Tensor, limit: Tolerance, slack: Slack, at: _Place
) -> str | None:
    if layouts.is_inexact(actual):
        actual, expected = _wide(actual), _wide(expected)
        if torch.allclose(actual, expected, limit.rtol, limit.atol, equal_nan=True):
            return None
        slack = slack + _DOUBLE_ROUNDING * min(1.0, largest(expected))
    actual, expected = actual.cpu(), expected.cpu()
    gap = (_wide(actual) - _wide(expected)).abs().nan_to_num(torch.inf, torch.inf)
    allowed = limit.rtol * _wide(expected).abs().nan_to_num(0.0, 0.0) + limit.atol + slack
    is_same = (actual == expected) | (actual.isnan() & expected.isnan())
    wrong = ~is_same & ((gap > allowed) | (allowed == 0))  # a double cannot hold every int64
    if not wrong.any():
        return None
    index = tuple(int(i) for i in np.unravel_index(int(gap.where(wrong, -1).argmax()), gap.shape))
    values = f"is {_number(actual[index])}, not {_number(expected[index])}"
    return f"{values}, at {at(index)}" if index else values


def _wide(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", torch.complex128 if tensor.is_complex() else torch.float64)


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


def _as_tensor(value: object) -> Tensor | None:
    """A Python float is a double, but most likely came out of a float32 tensor."""
    if isinstance(value, Tensor):
        return value
    if not isinstance(value, float | complex | np.ndarray | np.generic):
        return None
    if (array := np.array(value)).dtype.kind not in "biufc":
        return None
    tensor = torch.from_numpy(array)
    return tensor.float() if tensor.dtype is torch.float64 else tensor


def _is_equal(first: object, second: object) -> bool:
    try:
        return first is second or bool(np.all(first == second))
    except Exception:  # any class may define `==`
        return False


def _name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


def _default(dtype: torch.dtype) -> Tolerance | None:
    return _TOLERANCES.get(_REAL_PARTS.get(_name(dtype), _name(dtype)))


def _dtype_of(value: object) -> torch.dtype:
    tensor = _as_tensor(value)
    return torch.bool if tensor is None else tensor.dtype


def _kind(value: object) -> str:
    if isinstance(value, Tensor):
        return "a tensor"
    return "None" if value is None else f"of type {type(value).__name__}"
