"""A bounded search for a call that works."""

import functools
import itertools
import random
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from compliance.scan.callee import Arguments
from compliance.scan.frontier import Attempt, Frontier
from compliance.scan.moves import Moves
from compliance.scan.records import Call
from compliance.scan.trials import TO_THE_END, Trials
from compliance.scan.values import tensors_of

_TURN = 8  # trials from one place, before the others get theirs
_MOST_REPEATS = 200  # in a row, after which a place has nothing new to offer


class Search:
    """It is seeded, and only a callee too slow for its `deadline` makes it differ between runs."""

    def __init__(self, trials: Trials, deadline: float) -> None:
        self.trials, self.signature = trials, trials.signature
        self.moves = Moves(self.signature.parameters)
        self._deadline = deadline

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    @functools.cached_property
    def _is_meant_for_tensors(self) -> bool:
        """By the first guesses. If it is, a call that runs without any says little."""
        pairs = zip(self.signature.parameters, self.moves.start(), strict=True)
        return any(tensors_of(it) for parameter, it in pairs if parameter.role == "calls")

    def attempt(self, arguments: Arguments) -> Attempt:
        outcome = self.trials(self.signature.call(arguments))
        if outcome.lacks_tensors and not self._is_meant_for_tensors:
            outcome = replace(outcome, progress=TO_THE_END)
        return Attempt(arguments, outcome)

    def call_of(self, attempt: Attempt) -> Call:
        """With what running it has shown that it needs."""
        call, outcome = self.signature.call(attempt.arguments), attempt.outcome
        return replace(call, is_lazy=outcome.is_lazy, lacks_weights=outcome.lacks_weights)

    def nearby(self, attempt: Attempt, budget: int) -> Iterator[Attempt]:
        moves = self.moves.after(attempt.arguments, attempt.outcome, random.Random(0))
        return self.each(itertools.islice(self._new(moves, bool), budget))

    def each(self, calls: Iterable[Arguments]) -> Iterator[Attempt]:
        return map(self.attempt, itertools.takewhile(lambda _: not self.is_late, calls))

    def best(
        self, starts: Iterable[Arguments], budget: int, allows: Callable[[Arguments], bool] = bool
    ) -> Attempt:
        """The first that works, or else the one that got furthest."""
        return next(self.in_stages(list(starts), [budget], allows))

    def in_stages(
        self,
        starts: Sequence[Arguments],
        budgets: Iterable[int],
        allows: Callable[[Arguments], bool] = bool,
    ) -> Iterator[Attempt]:
        """The best so far, after each of these numbers of further trials, until one works."""
        rng = random.Random(0)
        frontier = Frontier(starts, lambda it: self.moves.after(it.arguments, it.outcome, rng))
        for attempt in map(self.attempt, starts):
            if not attempt.outcome.error:
                yield attempt
                return
            frontier.note(attempt)
        for budget in budgets:
            while budget > 0 and not self.is_late and (place := frontier.next_place()):
                tried = 0
                for attempt in self.each(itertools.islice(self._new(place.moves, allows), _TURN)):
                    if not attempt.outcome.error:
                        yield attempt
                        return
                    tried += 1
                    frontier.note(attempt)
                budget -= tried
                place.is_spent = tried < _TURN
            yield frontier.furthest

    def _new(
        self, moves: Iterator[Arguments], allows: Callable[[Arguments], bool]
    ) -> Iterator[Arguments]:
        def is_wanted(moved: Arguments) -> bool:
            return allows(moved) and self.trials.is_new(self.signature.call(moved))

        while moved := next(filter(is_wanted, itertools.islice(moves, _MOST_REPEATS)), None):
            yield moved
