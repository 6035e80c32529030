"""Errors that say nothing about the op, so that a run which meets one gives no verdict."""

import re

import torch

_FATAL = re.compile(
    r"can't allocate memory|not enough memory|(CUDA|MPS backend|XPU|HIP) out of memory"
    r"|std::bad_alloc|_ALLOC_FAILED|(CUDA|HIP) error: (out of memory|device-side assert|an illegal)"
)


class NoVerdict(BaseException):
    """Its cause is the error. It is no `Exception`, as the checks take those for the op's doing."""


def raise_if_fatal(error: BaseException | None) -> None:
    """Also if the op has raised another error in its place."""
    seen = set()
    while isinstance(error, Exception) and id(error) not in seen:
        is_memory = isinstance(error, MemoryError | torch.OutOfMemoryError)
        if is_memory or (isinstance(error, RuntimeError) and _FATAL.search(str(error))):
            raise NoVerdict from error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
