"""One call of an op, and the `make` function that sample generators build tensors with."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import torch

LAYOUTS = ("contiguous", "transposed", "strided")

_SHORT_DTYPES = {"bfloat": "bf", "float": "f", "complex": "c", "uint": "u", "int": "i"}
_LONGEST_SUMMARY = 40
_ITEMS_SHOWN = 4
_LEVELS_SHOWN = 6


class SampleInput:
    """The arguments of one call, written as the call would be."""

    def __init__(self, /, *args: object, **kwargs: object) -> None:
        self.args: tuple[Any, ...] = args
        self.kwargs: dict[str, Any] = kwargs

    def __repr__(self) -> str:
        keywords = [f"{name}={summarize(value)}" for name, value in self.kwargs.items()]
        return f"SampleInput({', '.join([*map(summarize, self.args), *keywords])})"


def summarize(value: object, depth: int = 0) -> str:
    """A value in a few characters, with tensors as dtype and shape: `f32[3, 4]`."""
    if isinstance(value, torch.Tensor):
        dtype = str(value.dtype).removeprefix("torch.")
        for long, short in _SHORT_DTYPES.items():
            dtype = dtype.replace(long, short)
        return f"{dtype}[nested]" if value.is_nested else f"{dtype}{list(value.shape)}"
    if isinstance(value, list | tuple | dict) and depth >= _LEVELS_SHOWN:
        return "..."
    if isinstance(value, list | tuple):
        items = _first_few((summarize(item, depth + 1) for item in value), len(value))
        return f"[{items}]" if isinstance(value, list) else f"({items}{',' * (len(value) == 1)})"
    if isinstance(value, dict):
        entries = (f"{key!r}: {summarize(item, depth + 1)}" for key, item in value.items())
        return "{" + _first_few(entries, len(value)) + "}"
    if value is None or isinstance(value, int | float | complex | str | slice | torch.dtype):
        text = repr(value)
        return text if len(text) <= _LONGEST_SUMMARY else f"{text[:_LONGEST_SUMMARY]}..."
    # Other reprs can be long, or hold an address that differs from run to run.
    return f"<{type(value).__name__}>"


def _first_few(items: Iterator[str], count: int) -> str:
    hidden = count - _ITEMS_SHOWN
    return ", ".join(items if hidden <= 1 else [*islice(items, _ITEMS_SHOWN), f"{hidden} more"])


@dataclass(frozen=True)
class Make:
    """`torch.testing.make_tensor`, bound to the device and dtype under test.

    It draws from torch's global generator, which is seeded before a sample generator starts, so
    that the generator's own calls to `torch.randn` are seeded too.
    """

    device: torch.device
    dtype: torch.dtype

    def __call__(self, *shape: int | Sequence[int], **options: Any) -> torch.Tensor:
        sizes: Any = shape[0] if len(shape) == 1 and not isinstance(shape[0], int) else shape
        return torch.testing.make_tensor(tuple(sizes), **self._with_defaults(options))

    def tensor(self, values: object, *, layout: str = "contiguous", **options: Any) -> torch.Tensor:
        """A tensor of exactly these values, laid out in memory in one of the `LAYOUTS`."""
        options = self._with_defaults(options)
        requires_grad = options.pop("requires_grad")
        tensor = torch.as_tensor(values, **options).detach()
        return _lay_out(tensor, layout).requires_grad_(requires_grad)

    def _with_defaults(self, options: dict[str, Any]) -> dict[str, Any]:
        dtype = options.get("dtype", self.dtype)
        differentiable = dtype.is_floating_point or dtype.is_complex
        return {"device": self.device, "dtype": dtype, "requires_grad": differentiable, **options}


def _lay_out(values: torch.Tensor, layout: str) -> torch.Tensor:
    if layout == "contiguous":
        memory = values.new_empty(values.shape)
    elif layout == "transposed":
        memory = values.new_empty(values.shape[::-1]).permute(tuple(range(values.ndim))[::-1])
    elif layout == "strided":
        memory = values.new_zeros((*values.shape, 2))[..., 1]
    else:
        raise ValueError(f"`layout` must be one of {LAYOUTS}, not {layout!r}")
    return memory.copy_(values).detach()
