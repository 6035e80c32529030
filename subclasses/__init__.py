"""Observes a run: the wrapper subclass, what each operator writes, and where a call came from.

The checks are built on this package. It has no public names.
"""

from subclasses.version import unsupported_torch as unsupported_torch

__all__: list[str] = []
