"""The error for a user's mistake."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class UsageError(ValueError):
    """An argument, target or configuration file is wrong. The command exits with status 2."""


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Says that `name` is not one of `known`, with the nearest spelling or else the choices."""
    choices = list(known)
    problem = f"unknown {kind} {name!r}"
    if nearest := difflib.get_close_matches(str(name), choices, n=1):
        return f"{problem}; did you mean {nearest[0]!r}?"
    if 0 < len(choices) <= 20:
        return f"{problem}; choose from {', '.join(choices)}"
    return problem


@contextmanager
def located(where: str) -> Iterator[None]:
    """Starts the message of a UsageError raised inside with the place that it is about."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{where}: {error}") from None
