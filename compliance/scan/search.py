"""A bounded search for a call that works. Each new error is a step, and a place to go on from."""

import heapq
import itertools
import random
import re
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace

from compliance.scan.callee import Arguments
from compliance.scan.moves import Moves
from compliance.scan.records import Call
from compliance.scan.trials import CallOutcome, Trials

_TURN = 12  # trials from one place, before the others get theirs
_MOST_ALIKE = 3  # places whose errors differ only in their numbers
_MOST_REPEATS = 200  # in a row, after which a place has nothing new to offer


@dataclass(order=True)
class _Place:
    turns: int
    remoteness: tuple[int, ...]  # lowest for the place that got furthest
    moves: Iterator[Arguments] = field(compare=False)
    depth: int = field(compare=False)


@dataclass(frozen=True)
class Attempt:
    arguments: Arguments
    outcome: CallOutcome


class Search:
    """It is seeded, and only a callee too slow for its `deadline` makes it differ between runs."""

    def __init__(self, trials: Trials, deadline: float) -> None:
        self.trials, self.signature = trials, trials.signature
        self.moves = Moves(self.signature.parameters)
        self._deadline = deadline

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def attempt(self, arguments: Arguments) -> Attempt:
        return Attempt(arguments, self.trials(self.signature.call(arguments)))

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
        rng, numbers = random.Random(0), itertools.count()
        places: list[_Place] = []
        errors: set[tuple[str, int]] = set()
        kinds: Counter[tuple[str, int]] = Counter()
        failures: list[tuple[tuple[int, ...], Attempt]] = []

        def note(attempt: Attempt, depth: int) -> None:
            outcome = attempt.outcome
            error = (f"{outcome.error}{outcome.code}", len(outcome.lines))
            kind = (re.sub(r"[-\d, .]+", "", error[0]), error[1])
            if error not in errors and kinds[kind] < _MOST_ALIKE:
                errors.add(error)
                depth += not kinds[kind]
                is_astray = outcome.lacks_tensors or outcome.raised in (TypeError, AttributeError)
                remoteness = (-len(outcome.lines), is_astray, -depth, next(numbers))
                moves = self.moves.after(attempt.arguments, outcome, rng)
                heapq.heappush(places, _Place(kinds[kind] + is_astray, remoteness, moves, depth))
                failures.append(((is_astray, *remoteness[:1], next(numbers)), attempt))
                kinds[kind] += 1

        for attempt in map(self.attempt, starts):
            if not attempt.outcome.error:
                return attempt
            note(attempt, 0)
        while places and budget > 0 and not self.is_late:
            place = heapq.heappop(places)
            tried = 0
            for attempt in self.each(itertools.islice(self._new(place.moves, allows), _TURN)):
                if not attempt.outcome.error:
                    return attempt
                tried += 1
                note(attempt, place.depth)
            budget -= tried
            if tried == _TURN:
                place.turns += 1
                heapq.heappush(places, place)
        _, first = failures[0]
        _, furthest = min(failures, key=lambda failure: failure[0])
        # An error that a move of ours brought about earlier says nothing of the callee.
        return first if len(first.outcome.lines) > len(furthest.outcome.lines) else furthest

    def _new(
        self, moves: Iterator[Arguments], allows: Callable[[Arguments], bool]
    ) -> Iterator[Arguments]:
        def is_wanted(moved: Arguments) -> bool:
            return allows(moved) and self.trials.is_new(self.signature.call(moved))

        while moved := next(filter(is_wanted, itertools.islice(moves, _MOST_REPEATS)), None):
            yield moved
