"""Descriptors: what an op is, and the samples to call it with.

A run that reuses all its results reads `opinfo.expected` and no torch, so names load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opinfo import protocol as protocol
    from opinfo.declared import ErrorInput, Subgradient
    from opinfo.descriptor import OpInfo
    from opinfo.errors import DescriptorError
    from opinfo.expected import ExpectedFailure
    from opinfo.samples import SampleInput

__all__ = ["DescriptorError", "ErrorInput", "ExpectedFailure", "OpInfo", "SampleInput"]
__all__ += ["Subgradient"]

_HOMES = {
    **dict.fromkeys(("ErrorInput", "Subgradient"), "declared"),
    "OpInfo": "descriptor",
    "DescriptorError": "errors",
    "ExpectedFailure": "expected",
    "SampleInput": "samples",
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelled name

    def __getattr__(name):
        if name == "protocol":
            return import_module(f"{__name__}.{name}")
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
