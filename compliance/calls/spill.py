"""Keeps an op's large samples in a temporary file, so that they do not add up in memory."""

from __future__ import annotations

import contextlib
import functools
import io
import tempfile
import weakref
from collections.abc import Callable, Sequence
from typing import IO

import torch

from compliance import private
from compliance.calls import layouts

MOST_BYTES_IN_MEMORY = 32 << 20
FEWEST_BYTES_SPILLED = 1 << 20  # below this, reading a file is much slower than copying


class SpillStore:
    def __init__(self) -> None:
        self._bytes_in_memory = 0
        self._file: IO[bytes] | None = None

    def keep(self, tensors: Sequence[torch.Tensor]) -> Callable[[], list[torch.Tensor]]:
        """A function that gives fresh copies of the tensors as they are now, without grad."""
        tensors = [tensor.detach() for tensor in tensors]
        if all(map(layouts.is_ordinary, tensors)):
            size = sum(tensor.untyped_storage().nbytes() for tensor in tensors)
            if size >= FEWEST_BYTES_SPILLED and self._bytes_in_memory >= MOST_BYTES_IN_MEMORY:
                # No room on disk, or one storage under two dtypes, which torch cannot save.
                with contextlib.suppress(OSError, RuntimeError):
                    return self._write(tensors)
            self._bytes_in_memory += size
        return layouts.copier(tensors)

    def _write(self, tensors: list[torch.Tensor]) -> Callable[[], list[torch.Tensor]]:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start = self._file.seek(0, io.SEEK_END)
        private.append_tensors(tensors, self._file)
        return functools.partial(_read, self._file, start)


def _read(file: IO[bytes], start: int) -> list[torch.Tensor]:
    file.seek(start)
    tensors: list[torch.Tensor] = torch.load(file, weights_only=False)  # we wrote it
    return tensors
