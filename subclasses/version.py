"""The oldest torch that the wrapper runs on."""

import torch
from packaging.version import Version

OLDEST = (2, 6)


def unsupported_torch() -> str | None:
    """One line that says why the installed torch won't do, or None if it will."""
    if Version(str(torch.__version__)).release[:2] >= OLDEST:
        return None
    oldest = ".".join(map(str, OLDEST))
    return f"torch {torch.__version__} is not supported: install torch {oldest} or newer"
