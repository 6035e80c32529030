"""What the errors of torch's private classes carry."""

from typing import Any


def is_dynamos(error: BaseException) -> bool:
    return type(error).__module__.startswith("torch._dynamo")


def users_stack(error: BaseException) -> Any:
    """What Dynamo was tracing, as a `StackSummary`."""
    return getattr(error, "real_stack", None)


def operator_of(error: BaseException) -> str | None:
    """The one that FakeTensorMode refused."""
    operator = getattr(error, "func", None)
    return None if operator is None else str(operator)
