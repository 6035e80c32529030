"""The plain loop over a batch's rows, which is what vmap must give."""

from __future__ import annotations

from collections.abc import Callable

from torch import Tensor

from compliance.calls.tensor_sets import TensorSet, picked
from compliance.engine import wording
from compliance.engine.call import Call
from compliance.engine.failures import Skip
from compliance.numerics.agreement import Values
from compliance.systems import rows
from compliance.systems.harness import Harness, SystemRun
from subclasses.recorder import Log

OnRow = Callable[[list[Tensor], int], Values]  # the plain run, given a row and its number


class Loop:
    def __init__(self, harness: Harness, batch: rows.Batch, on_row: OnRow) -> None:
        self.batch, self._harness, self._on_row = batch, harness, on_row
        self._first, self._second = self._record(0), self._record(1)

    @classmethod
    def over(cls, harness: Harness, call: Call, mix: TensorSet, on_row: OnRow) -> Loop:
        """With the most different second row that the op accepts."""
        for change in rows.LIKE_ROWS:
            loop = cls(harness, rows.Batch(call, mix, change), on_row)
            error = loop._first.error or loop._second.error
            if error is None and rows.is_as_finite(loop._second.value, loop._first.value):
                break
        if error:
            raise Skip(f"the op refuses a contiguous row of a batch: {wording.first_line(error)}")
        if loop.batch.has_equal_rows:
            harness.tally.note("some batches had equal rows, as no other values were found to work")
        return loop

    def against(self, actual: Callable[[], Values], when: str) -> SystemRun:
        """An input that is not batched gets the sum of the rows' gradients."""
        call, mix = self.batch.call, self.batch.mix
        summed = set(map(wording.gradient_of, picked(call.sample.names, call.inputs - mix)))

        def expected() -> Values:
            first = self._on_row(self.batch.row(0), 0)
            self._harness.empty_caches()
            return rows.looped(first, self._on_row(self.batch.row(1), 1), summed)

        known = rows.looped(self._first.value or {}, self._second.value or {}, summed)
        return SystemRun(when, actual, expected, mix, known)

    def _record(self, number: int) -> Log:
        return self._harness.record(lambda: self._on_row(self.batch.row(number), number))
