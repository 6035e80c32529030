"""A system that only says whether it fails. Finding out why costs several times as much."""

from compliance.checks.base import Check
from compliance.engine.call import Call
from compliance.engine.causes import Cause
from compliance.systems.base import System
from compliance.systems.harness import SystemRun


class _Failed(Exception):
    pass


class _Unexplained(System):
    def counts(self, call: Call, run: SystemRun) -> bool:
        if super().counts(call, run):
            raise _Failed
        return False

    def judge(self, call: Call) -> None:
        try:
            super().judge(call)
        except _Failed:
            self.report(call.sample, Cause("system-error", f"{self.tally.check} fails", None))


def unexplained(check: type[Check]) -> type[Check]:
    """A system that stops at its first failing run. Any other check stays as it is."""
    return type(check.__name__, (_Unexplained, check), {}) if issubclass(check, System) else check
