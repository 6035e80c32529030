"""The failed calls that a search may go on from, and whose turn it is."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from compliance.scan.callee import Arguments
from compliance.scan.trials import CallOutcome
from compliance.scan.values import Value

_MOST_ALIKE = 3  # places whose errors differ only in their numbers


@dataclass(frozen=True)
class Attempt:
    arguments: Arguments
    outcome: CallOutcome


@dataclass
class Place:
    attempt: Attempt
    merit: tuple[tuple[int, ...], bool, int, int]  # greatest for the one that got furthest
    moves: Iterator[Arguments]
    turns: int = 0
    is_spent: bool = False


class Frontier:
    """Each new error is a step, and a place to go on from."""

    def __init__(
        self, starts: Sequence[Arguments], moves_after: Callable[[Attempt], Iterator[Arguments]]
    ) -> None:
        self._starts, self._moves_after = starts, moves_after
        self._places: list[Place] = []  # the best first
        self._errors: set[tuple[str, tuple[int, ...]]] = set()
        self._kinds: Counter[tuple[str, tuple[int, ...]]] = Counter()

    @property
    def furthest(self) -> Attempt:
        return self._places[0].attempt

    def note(self, failed: Attempt) -> None:
        outcome = failed.outcome
        error = (f"{outcome.error}{outcome.code}", outcome.progress)
        kind = (re.sub(r"[-\d, .]+", "", error[0]), outcome.progress)
        if error in self._errors or self._kinds[kind] == _MOST_ALIKE:
            return
        self._errors.add(error)
        self._kinds[kind] += 1
        is_astray = outcome.raised in (TypeError, AttributeError)
        strangeness = min(_strangeness(it, failed.arguments) for it in self._starts)
        merit = (outcome.progress, not is_astray, -strangeness, -self._kinds[kind])
        self._places.append(Place(failed, merit, self._moves_after(failed)))
        self._places.sort(key=lambda it: it.merit, reverse=True)

    def next_place(self) -> Place | None:
        """The second best gets half as many turns as the best, the third a third, and so on."""
        ranked = list(enumerate((it for it in self._places if not it.is_spent), start=1))
        if not ranked:
            return None
        _, place = min(ranked, key=lambda it: it[0] * (it[1].turns + 1))
        place.turns += 1
        return place


def _strangeness(start: Arguments, now: Arguments) -> int:
    """How many arguments have become another kind of thing, such as a number for a tensor."""

    def kind(value: Value | None) -> object:
        return type(value), type(getattr(value, "value", None)), getattr(value, "dtype", None)

    return sum(kind(old) != kind(new) for old, new in zip(start, now, strict=True))
