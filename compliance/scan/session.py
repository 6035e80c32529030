"""One scan, in its scratch folder."""

import functools
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from compliance.diagnostics.wording import plural
from compliance.errors import UsageError
from compliance.model import Result
from compliance.options import Options
from compliance.project.selection import name_filter
from compliance.running.pool import Workers, run_tasks
from compliance.running.worker import Task
from compliance.scan import descriptors, guard, listing
from compliance.scan.callee import Callee
from compliance.scan.descriptors import Found
from compliance.scan.tasks import (
    NO_IMPORT,
    Checking,
    Importing,
    Searching,
    import_failure,
    silenced,
)
from compliance.scan.values import Ref
from opinfo import OpInfo

_SECONDS_FOR_AN_IMPORT = 60


class Scan:
    def __init__(self, targets: Sequence[str], root: Path, timeout: float, scratch: Path) -> None:
        self._targets, self._root, self._timeout, self._scratch = targets, root, timeout, scratch
        self.reload: Any = functools.partial(listing.load_again, targets, root)
        self._numbers = itertools.count()
        self._callees: dict[str, Callee] = {}
        self._unimported: dict[str, str] = {}
        self._registering: list[str] = []
        self._cases: dict[tuple[str, str, str], None] = {}  # ops, devices and dtypes, in order
        self._found: dict[tuple[str, str, str], Found] = {}

    def ops(self, keyword: str | None) -> dict[OpInfo, str]:
        """Stand-ins with the names of the selected ops, and of the modules that do not import."""
        matches = name_filter(keyword or "")
        found = listing.listed(self._targets, self._root, self._import_all)
        self._unimported, self._registering = found.unimported, found.registering
        self.scope = found.scope
        if not (found.callees or found.unimported):
            raise UsageError(f"{', '.join(self._targets)}: no public function, module or operator")
        self.choose([callee for callee in found.callees.values() if matches(callee.name)])
        targets = {name: callee.target for name, callee in self._callees.items()}
        targets |= {name: name for name in found.unimported if matches(name)}
        if not targets:
            raise UsageError(f"nothing is selected: -k {keyword!r} matches no op's name")
        return {OpInfo(name, print, lambda make: ()): target for name, target in targets.items()}

    def choose(self, callees: Sequence[Callee]) -> None:
        self._callees = {callee.name: callee for callee in callees}

    def task_for(self, task: Task) -> Task:
        """The one that first finds the calls."""
        fields = task.op, task.checks, task.options, task.target, self._scratch
        if (callee := self._callees.get(task.op)) is None:
            module = Callee(task.op, Ref(task.op, ""), task.op)
            problem = NO_IMPORT + self._unimported[task.op]
            return Checking(*fields, Found(module, problem=problem, skip_kind="not-imported"))
        self._cases[task.op, task.options.device, task.options.dtype] = None
        journal = self._scratch / f"journal-{next(self._numbers)}"
        journal.touch()
        return Searching(*fields, callee, self._timeout, journal)

    def follow(self, task: Task) -> Sequence[Task]:
        if isinstance(task, Checking):
            self._found[task.op, task.options.device, task.options.dtype] = task.found
        return [task]

    def find_all(self) -> list[Found]:
        """Without checking them."""
        tasks = [self.task_for(Task(name, ("search",), Options(), None)) for name in self._callees]

        def only_searches(task: Task) -> list[Task]:
            return [it for it in self.follow(task) if isinstance(it, Searching)]

        run_tasks(tasks, {}, Workers(self.reload, self._timeout, follow=only_searches), [])
        if not self.is_searched:
            raise KeyboardInterrupt
        return self.found

    @property
    def found(self) -> list[Found]:
        """For each callee that was searched, on the first device and dtype that gave a call."""
        chosen: dict[str, Found] = {}
        for found in filter(None, map(self._found.get, self._cases)):
            name = found.callee.name
            if name not in chosen or chosen[name].problem:
                chosen[name] = found
        return list(chosen.values())

    @property
    def is_searched(self) -> bool:
        """Whether no search was cut off."""
        return self._found.keys() == self._cases.keys()

    @property
    def called(self) -> int:
        return sum(not found.problem for found in self.found)

    @property
    def summary(self) -> str:
        found = self.found
        without = sum(it.skip_kind == "no-tensor" for it in found)
        rest = f"; {without:,} of the others {'takes' if without == 1 else 'take'} no tensor"
        count = f"called {self.called:,} of {plural(len(found), 'public callable')}"
        return count + rest * bool(without)

    def with_remarks(self, results: Sequence[Result]) -> Iterator[Result]:
        """What an op's calls leave out is said once, in its first result."""
        remarks = {key: found.remarks for key, found in self._found.items()}
        for result in results:
            key = result.op, result.device, result.dtype
            left_out = self._found[key].left_out if key in self._found else ()
            yield replace(result, left_out=left_out).noting(*remarks.pop(key, ()))

    def file_text(self, title: str, folder: Path) -> str:
        found = [replace(it, calls=()) if it.problem else it for it in self.found]
        return descriptors.file_text(title, found, folder, self._root, self._registering)

    def _import_all(self, names: Sequence[str]) -> dict[str, str]:
        """A worker goes first, as an import may crash or hang. Forks then inherit ours."""
        results: list[Result] = []
        if names:
            task = Importing("importing", tuple(names), Options(), None, self._scratch)
            seconds = min(self._timeout, _SECONDS_FOR_AN_IMPORT)
            run_tasks([task], {}, Workers(self.reload, seconds, 1), results)
        if len(results) < len(names):
            raise KeyboardInterrupt
        failures = {it.check: it.reason.partition("\n")[0] for it in results if it.reason}
        with guard.confined(Path(tempfile.mkdtemp(dir=self._scratch))), silenced():
            tried = {name: import_failure(name) for name in names if name not in failures}
        return failures | {name: why for name, why in tried.items() if why}


@contextmanager
def scanning(targets: Sequence[str], root: Path, timeout: float) -> Iterator[Scan]:
    with tempfile.TemporaryDirectory(
        prefix="compliance-scan-", ignore_cleanup_errors=True
    ) as folder:
        yield Scan(targets, root, timeout, Path(folder))
