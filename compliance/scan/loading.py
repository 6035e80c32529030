"""Imports scanned code in a confined worker, each module under a time limit."""

import contextlib
import importlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from compliance.engine.wording import first_line
from compliance.errors import UsageError
from compliance.running import confinement, kernel_guard
from compliance.running.job import Failure
from compliance.scan.journal import Journal

_SECONDS_FOR_A_SUBMODULE = 60


@dataclass(frozen=True)
class Loader:
    """How to import, given what went wrong in earlier workers."""

    root: Path
    journal: Journal
    timeout: float
    fatal: Mapping[str, str] = field(default_factory=dict)  # by module, how it ended its worker
    # Why a target did not import in the user's folder. It is then tried in the scratch folder.
    first_error: str | None = None

    def after(self, failure: Failure) -> "Loader":
        """The one to try next, unless nothing is left to try."""
        blamed = self.journal.blamed(failure)
        if not blamed.text or blamed.text in self.fatal:
            raise UsageError(failure.reason)
        if failure.status == "crashed":
            return replace(self, fatal={**self.fatal, blamed.text: blamed.how})
        if self.first_error:
            raise UsageError(self.first_error)
        return replace(self, first_error=failure.reason)

    @contextlib.contextmanager
    def target(self, name: str) -> Iterator[None]:
        """For a module that the user named, which may read files by relative paths or run git."""
        if name in self.fatal:
            raise UsageError(f"cannot import {name}: {self.fatal[name]}")
        with contextlib.ExitStack() as stack:
            if self.first_error:
                stack.enter_context(confinement.in_own_folder())
            if kernel_guard.is_available():
                stack.enter_context(confinement.subprocesses_allowed())
            with self.journal.watched(name, self.timeout):
                yield

    @contextlib.contextmanager
    def submodule(self, name: str) -> Iterator[None]:
        seconds = min(self.timeout, _SECONDS_FOR_A_SUBMODULE)
        with confinement.in_own_folder(), self.journal.watched(name, seconds):
            yield

    def import_failure(self, name: str) -> str | None:
        """Imports a submodule, or says why it cannot be."""
        if name in self.fatal:
            return self.fatal[name]
        with self.submodule(name):
            try:
                importlib.import_module(name)
            except BaseException as error:  # sys.exit() and pytest.skip() too
                return first_line(error)
        return None
