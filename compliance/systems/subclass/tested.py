"""The user's subclass during one check: its tensors, and how close its results must be."""

import functools
from dataclasses import replace
from typing import TypeVar

from torch import Tensor
from torch.nn import Parameter

from compliance.engine.round_trip import loss_of, round_trip
from compliance.engine.tally import Tally
from compliance.numerics.agreement import SAME_FUNCTION, Agreement, Values, difference

# A lossy subclass rounds again after each operator, so results get a few times the loss.
_LOSSES_ALLOWED, _MOST_ALLOWED = 4, 0.1
T = TypeVar("T")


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

    def is_wrapped(self, value: object) -> bool:
        return isinstance(value, self._families)

    def unwrap(self, value: T) -> T | Tensor:
        """Any other value stays as it is."""
        if not (isinstance(value, Tensor) and self.is_wrapped(value)):
            return value
        plain: Tensor = self.subclass.unwrap(value)
        if self.is_wrapped(plain):
            raise TypeError(f"a {type(value).__name__} unwraps to another one")
        return plain.detach()

    def difference(self, actual: Values, expected: Values, *, is_rough: bool) -> str | None:
        """`is_rough` is for values that cannot be computed again, to measure their rounding."""
        comparer = self._tally.subject.comparer
        slack = {name: comparer.rough_slack(it) for name, it in expected.items() if is_rough}
        if not difference(comparer, actual, expected, slack=slack):
            return None
        how = difference(comparer, actual, expected, self.agreement, slack)
        if not how and self.subclass.tolerance is None:
            limit = self.agreement.tolerance
            self._tally.note(f"the subclass is lossy, so results got a tolerance of {limit:.2g}")
        return how and self.with_tolerance(how)

    def with_tolerance(self, how: str) -> str:
        limit = self.agreement.tolerance
        return f"{how} (the tolerance is {limit:.2g})" if limit else how

    @functools.cached_property
    def agreement(self) -> Agreement:
        if (tolerance := self.subclass.tolerance) is None:
            loss = loss_of(self.subclass, self._tally.subject.make)
            tolerance = min(_LOSSES_ALLOWED * loss, _MOST_ALLOWED)
        return replace(SAME_FUNCTION, tolerance=tolerance, own_rounding=0)
