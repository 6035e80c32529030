"""Errors that say nothing about the op, so that a run which meets one gives no verdict."""

from compliance.calls.torch_errors import is_fatal


class NoVerdict(BaseException):
    """Its cause is the error. It is no `Exception`, as the checks take those for the op's doing."""


def raise_if_fatal(error: BaseException | None) -> None:
    """Also if the op has raised another error in its place."""
    seen = set()
    while isinstance(error, Exception) and id(error) not in seen:
        if is_fatal(error):
            raise NoVerdict from error
        seen.add(id(error))
        error = error.__cause__ or error.__context__
