"""Keeps an op's large samples in a temporary file, so that they do not add up in memory."""

import contextlib
import functools
import io
import tempfile
import weakref
from collections.abc import Sequence
from typing import IO

import torch

from compliance import private
from compliance.calls import layouts
from compliance.calls.copies import Copier
from compliance.calls.snapshot import Copies

MOST_BYTES_IN_MEMORY = 32 << 20
FEWEST_BYTES_SPILLED = 1 << 20  # below this, reading a file is much slower than copying
_MOST_BYTES_OF_SMALL_ONES = 256 << 20


class SpillStore:
    def __init__(self) -> None:
        self._bytes_in_memory = 0
        self._file: IO[bytes] | None = None

    def keep(self, tensors: Sequence[torch.Tensor]) -> Copies:
        copier = Copier(tensors)
        if all(map(layouts.is_ordinary, copier.kept)):
            size = sum(tensor.untyped_storage().nbytes() for tensor in copier.kept)
            is_large = size >= FEWEST_BYTES_SPILLED
            room = MOST_BYTES_IN_MEMORY if is_large else _MOST_BYTES_OF_SMALL_ONES
            if self._bytes_in_memory >= room:
                # No room on disk, or one storage under two dtypes, which torch cannot save.
                with contextlib.suppress(OSError, RuntimeError):
                    return self._spill(copier)
            self._bytes_in_memory += size
        return copier

    def _spill(self, copier: Copier) -> Copies:
        if self._file is None:
            self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
            weakref.finalize(self, self._file.close)
        start = self._file.seek(0, io.SEEK_END)
        private.append_tensors(copier.kept, self._file)
        copier.kept = []
        return functools.partial(self._read, start, copier)

    def _read(self, start: int, copier: Copier) -> list[torch.Tensor]:
        assert self._file is not None
        self._file.seek(start)
        return copier.with_classes(torch.load(self._file, weights_only=False))  # we wrote it
