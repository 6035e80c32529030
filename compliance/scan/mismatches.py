"""Other sizes for a call, from the two that its error says do not agree."""

import functools
import math
import re
from collections.abc import Iterator

from compliance.scan import changes
from compliance.scan.callee import Arguments
from compliance.scan.values import Constant, Tensor

# Each finds two sizes that should be equal, in the words of torch, einops or a library.
_PAIRS = (
    r"multiplied \(\d+x(\d+) and (\d+)x",
    r"normalized_shape=\[(\d+)\].*?(\d+)\]$",
    r"tensor a \((\d+)\) must match the size of tensor b \((\d+)\)",
    r"to have (\d+) channels, but got (\d+)",
    r"length (\d+) in chunks of (\d+)",
    r"(\d+) != (\d+)",
    r"(?i)expected\D*(\d+)\D*got\D*(\d+)",
)
_RESHAPE = r"shape '\[([-\d, ]+)\]' is invalid for input of size (\d+)"


def closed(now: Arguments, error: str, order: list[int]) -> Iterator[Arguments]:
    """With a size moved by their difference or their ratio, as the two are often derived ones."""
    if not (pair := _pair_in(error)) or 0 in pair:
        return
    for have, want in (pair, pair[::-1]):
        for by_ratio in (True, False):
            moved = functools.partial(_moved, have, want, by_ratio)
            for dim in (-1, 1, -2):
                change = functools.partial(_along, dim, moved)
                yield from changes.each_and_all(now, change, order)
            for index in order:
                if type(number := getattr(now[index], "value", None)) is int:
                    yield changes.put(now, index, Constant(moved(number)))


def _pair_in(error: str) -> tuple[int, int] | None:
    if found := re.search(_RESHAPE, error):
        return int(found[2]), abs(math.prod(map(int, found[1].split(","))))
    found = next(filter(None, (re.search(it, error) for it in _PAIRS)), None)
    return (int(found[1]), int(found[2])) if found else None


def _moved(have: int, want: int, by_ratio: bool, size: int) -> int:
    """The size itself, where that gives none that is whole and positive."""
    new = size * want / have if by_ratio else size + want - have
    return int(new) if new >= 1 and new == int(new) else size


def _along(dim: int, moved: "functools.partial[int]", tensor: Tensor) -> Tensor:
    if not -len(tensor.shape) <= dim < len(tensor.shape):
        return tensor
    return changes.with_size(dim, moved(tensor.shape[dim]), tensor)
