"""What the errors of torch's private classes carry."""

import os
from traceback import StackSummary

import torch


def is_dynamos(error: BaseException) -> bool:
    return type(error).__module__.startswith("torch._dynamo")


def traced_a_raise(error: BaseException) -> bool:
    """Whether Dynamo stopped at an error that the op raises itself."""
    return is_dynamos(error) and str(error).lower().startswith("observed exception")


def is_library_file(file: str) -> bool:
    """Whether it is a part of `torch.library`."""
    return file.startswith(os.path.join(torch.__path__[0], "_library"))


def users_stack(error: BaseException) -> StackSummary | None:
    """What Dynamo was tracing."""
    return getattr(error, "real_stack", None)


def operator_of(error: BaseException) -> str | None:
    """The one that FakeTensorMode refused."""
    operator = getattr(error, "func", None)
    return None if operator is None else str(operator)
