"""Remembers what has been worked out about a function, whose variables depend on one another."""

from collections.abc import Callable, Hashable


class Answers:
    """Without it, a chain of variables that are each read twice would take exponential time."""

    def __init__(self) -> None:
        self._known: dict[Hashable, bool] = {}
        self._open: set[Hashable] = set()
        self._guesses: list[Hashable] = []  # the yeses since the outermost open question began

    def to(self, question: Hashable, work_out: Callable[[], bool]) -> bool:
        """One that comes up inside itself counts as a yes: a loop keeps what held when it began."""
        if question in self._open:
            return True
        if question not in self._known:
            start = len(self._guesses)
            self._open.add(question)
            try:
                answer = work_out()
            finally:
                self._open.discard(question)
            if not answer:  # the yeses inside it may have counted on it
                for guess in self._guesses[start:]:
                    del self._known[guess]
                del self._guesses[start:]
            self._known[question] = answer
            self._guesses += [question] * answer
        return self._known[question]
