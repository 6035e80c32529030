"""The part of a scan that needs torch and the scanned code, which only its workers import."""

import functools
import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path

from compliance.checklist import SYSTEMS
from compliance.running import forking
from compliance.running.cache import inputs
from compliance.running.cache.inputs import Inputs
from compliance.running.pool import LONGEST_TIMEOUT, CannotStart, Tick, ask
from compliance.running.worker import Task
from compliance.running.workspace import Workspace
from compliance.scan import descriptors, listing
from compliance.scan.jobs import Checking, Searching
from compliance.scan.journal import Journal
from compliance.scan.loading import Loader
from compliance.scan.records import Callee, Found, Listing


class Importing:
    """Each worker imports the targets in just the same way. With `one_op`, they name one op."""

    def __init__(
        self, targets: Sequence[str], root: Path, timeout: float, scratch: Path, one_op: bool
    ) -> None:
        self._list = functools.partial(listing.one_op if one_op else listing.listed, targets)
        self._loader = Loader(root, Journal(scratch / "imports"), min(timeout, LONGEST_TIMEOUT))
        self._scratch = scratch
        self._journals = (Journal(scratch / f"calls-{n}") for n in itertools.count())

    @property
    def had_trouble(self) -> bool:
        """Whether an import has ended a worker, so that it is not done the plain way."""
        return bool(self._loader.fatal or self._loader.first_error)

    def listed(self, on_tick: Tick, *, records: bool) -> tuple[Listing, Inputs]:
        forking.warm_up((), self._loader.timeout)
        while True:
            load: Callable[[], object] = functools.partial(self._list, self._loader)
            load = functools.partial(inputs.recorded if records else _unrecorded, load)
            try:
                answer: tuple[Listing, Inputs]
                answer = ask(Workspace(load, self._scratch).open, _itself, on_tick=on_tick)
                return answer
            except CannotStart as error:
                self._loader = self._loader.after(error.failure)

    def workspace(self, checks: Collection[str] = ()) -> Workspace:
        """One in which these checks and systems can run."""
        # The imports have ended in time once, and many workers at once may well be slower.
        load = functools.partial(self._list, replace(self._loader, timeout=0))
        builds = any(SYSTEMS[it].builds_kernels for it in checks if it in SYSTEMS)
        return Workspace(load, self._scratch, with_inductor=builds)

    def job(self, task: Task, known: Callee | Found) -> Searching | Checking:
        if isinstance(known, Found):
            return Checking.of(task, known)
        return Searching(task, known, self._loader.timeout, next(self._journals))

    def file_text(self, title: str, found: Sequence[Found], folder: Path) -> str:
        text = functools.partial(_text, title, found, folder, self._loader.root)
        return ask(self.workspace().open, text)


def _unrecorded(load: Callable[[], object]) -> tuple[object, Inputs]:
    return load(), Inputs()


def _itself(loaded: tuple[Listing, Inputs]) -> tuple[Listing, Inputs]:
    return loaded


def _text(title: str, found: Sequence[Found], folder: Path, root: Path, loaded: Listing) -> str:
    return descriptors.file_text(title, found, folder, root, loaded.registering)
