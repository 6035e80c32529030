"""Checks that a PyTorch op still works when some of its tensors are subclasses.

pytest imports this package in every project where it is installed, so names load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from compliance.api import assert_compliant, check, run
    from compliance.errors import UsageError
    from compliance.model import Finding, Result
    from compliance.options import Subclass
    from compliance.plugin.parametrize import parametrize
    from compliance.report import ComplianceError, Report

__all__ = ["ComplianceError", "Finding", "Report", "Result", "Subclass", "UsageError"]
__all__ += ["assert_compliant", "check", "parametrize", "run"]

_HOMES = {
    **dict.fromkeys(("assert_compliant", "check", "run"), "api"),
    **dict.fromkeys(("ComplianceError", "Report"), "report"),
    **dict.fromkeys(("Finding", "Result"), "model"),
    "Subclass": "options",
    "UsageError": "errors",
    "parametrize": "plugin.parametrize",
}

if not TYPE_CHECKING:  # so that a type checker still reports a misspelled name

    def __getattr__(name):
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if _HOMES[name] in ("api", "plugin.parametrize"):  # or the import may end in a traceback
            import_module(f"{__name__}.project.devices").require_supported_torch()
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
