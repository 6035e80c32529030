"""The user's subclass during one check: its tensors, and how close its results must be."""

import functools
from typing import Any

from torch import Tensor
from torch.nn import Parameter

from compliance.engine.outcomes import Values
from compliance.engine.round_trip import loss_of, round_trip
from compliance.engine.tally import Tally
from compliance.numerics.comparison import Comparer
from compliance.systems.agreement import difference

# A lossy subclass rounds again after each operator, so results get a few times the loss.
_LOSSES_ALLOWED, _MOST_ALLOWED = 4, 0.1


class Tested:
    def __init__(self, tally: Tally) -> None:
        self.subclass = tally.subject.options.subclasses[tally.check]
        self.classes: dict[type, None] = {}  # that `wrap` has given
        self.example: Tensor | None = None  # a plain tensor that it takes
        self._families: tuple[type, ...] = ()
        self._tally = tally

    def round_trip(self, tensor: Tensor) -> tuple[Tensor, Tensor]:
        wrapped, back = round_trip(self.subclass, tensor)
        if type(wrapped) not in self.classes:
            self.classes[type(wrapped)], self.example = None, back.clone()
            # An operator may give a sibling of the class, so their common base counts.
            bases = (it for it in type(wrapped).__mro__ if issubclass(it, Tensor))
            self._families += ([it for it in bases if it not in (Tensor, Parameter)][-1],)
        return wrapped, back

    def is_wrapped(self, value: Any) -> bool:
        return isinstance(value, self._families)

    def unwrap(self, value: Any) -> Any:
        """Any other value stays as it is."""
        if not self.is_wrapped(value):
            return value
        plain = self.subclass.unwrap(value)
        if self.is_wrapped(plain):
            raise TypeError(f"a {type(value).__name__} unwraps to another one")
        return plain.detach()

    def difference(self, actual: Values, expected: Values, is_verdict: bool = True) -> str | None:
        how = difference(self._tally.subject.comparer, actual, expected)
        if not how or not (limit := self._tolerance):
            return how
        lenient = Comparer({}, (limit, limit))
        if how := difference(lenient, actual, expected, values=False):
            return how
        if how := difference(lenient, actual, expected):
            return f"{how} (the tolerance is {limit:.2g})"
        if is_verdict and self.subclass.tolerance is None:
            self._tally.note(f"the subclass is lossy, so results got a tolerance of {limit:.2g}")
        return None

    @functools.cached_property
    def _tolerance(self) -> float:
        if self.subclass.tolerance is not None:
            return self.subclass.tolerance
        loss = loss_of(self.subclass, self._tally.subject.make)
        return min(_LOSSES_ALLOWED * loss, _MOST_ALLOWED)
