"""One scan, as the command's own process sees it. That process never imports scanned code."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from compliance.checklist import SYSTEMS
from compliance.diagnostics.wording import plural
from compliance.errors import UsageError
from compliance.model import Result
from compliance.options import Options
from compliance.project.selection import name_filter
from compliance.running import confinement, forking
from compliance.running.pool import LONGEST_TIMEOUT, CannotStart, Workers, ask, run_jobs
from compliance.running.runner import Outcome
from compliance.running.worker import Task
from compliance.running.workspace import Workspace
from compliance.scan import descriptors, listing
from compliance.scan.callee import Callee
from compliance.scan.descriptors import Found
from compliance.scan.jobs import Searching
from compliance.scan.journal import Journal
from compliance.scan.listing import Listing
from compliance.scan.loading import Loader
from compliance.scan.values import Ref
from opinfo import OpInfo

Lister = Callable[[Sequence[str], Loader], Listing]
_HELP = "give it an example in its docstring, or a descriptor, which `compliance init` starts"


class Scan:
    """Making one lists the targets. Each later worker imports them in just the same way."""

    def __init__(self, targets: Sequence[str], loader: Loader, scratch: Path, list_: Lister):
        self._targets, self._root, self._timeout = targets, loader.root, loader.timeout
        self._journals = (Journal(scratch / f"calls-{n}") for n in itertools.count())
        self._found: dict[tuple[str, str, str], Found | None] = {}  # by op, device and dtype
        forking.warm_up((), loader.timeout)
        while True:
            try:
                workspace = Workspace(functools.partial(list_, targets, loader), scratch)
                self.listing = ask(workspace.open, _itself)
                break
            except CannotStart as error:
                loader = loader.after(error.failure)
        # These imports have ended in time once, and many workers at once may well be slower.
        load = functools.partial(list_, targets, replace(loader, timeout=0))
        self.workspace = Workspace(load, scratch)

    def workspace_for(self, checks: Collection[str]) -> Workspace:
        """The one in which these checks and systems can run."""
        builds = any(SYSTEMS[it].builds_kernels for it in checks if it in SYSTEMS)
        return replace(self.workspace, with_inductor=builds)

    def ops(self, keyword: str | None) -> dict[OpInfo, str]:
        """Stand-ins with the names of the selected ops, and of the modules that do not import."""
        matches = name_filter(keyword or "")
        targets = {callee.name: callee.target for callee in self.listing.callees.values()}
        targets |= {name: name for name in self.listing.unimported if name not in targets}
        if not targets:
            raise UsageError(f"{', '.join(self._targets)}: no public function, module or operator")
        if not (names := list(filter(matches, targets))):
            raise UsageError(f"nothing is selected: -k {keyword!r} matches no op's name")
        return {OpInfo(name, print, lambda make: ()): targets[name] for name in names}

    def run(self, tasks: Sequence[Task], workers: Workers) -> Outcome:
        """Checks each op as soon as its calls are found. Ctrl-C loses no result."""
        results: list[Result] = []
        with suppress(KeyboardInterrupt):
            self._work(tasks, workers, results)
        results = [result for task in tasks for result in self._unchecked(task)] + results
        outcome = Outcome.of(tasks, results)
        outcome.results = list(self._with_remarks(outcome.results))
        return outcome

    def find_all(self, keyword: str | None = None) -> list[Found]:
        """Without checking them."""
        tasks = [Task(op.name, (), Options(), None) for op in self.ops(keyword)]
        self._work(tasks, Workers(self.workspace.open, self._timeout), [])
        return self.found

    def _work(self, tasks: Sequence[Task], workers: Workers, results: list[Result]) -> None:
        def take(job: object, step: object) -> None:
            if isinstance(step, Result):
                results.append(step)
            elif isinstance(step, Found) and isinstance(job, Searching):
                self._found[_key(job.task)] = step

        jobs = []
        for task in tasks:
            if callee := self.listing.callees.get(task.op):
                self._found[_key(task)] = None
                jobs.append(Searching(task, callee, self._timeout, next(self._journals)))
        run_jobs(jobs, workers, take)

    def _unchecked(self, task: Task) -> Iterator[Result]:
        """The results of an op that has no call, or of a module that does not import."""
        found = self._found.get(_key(task))
        if task.op not in self.listing.callees:
            problem = f"it cannot be imported: {self.listing.unimported[task.op]}"
            module = Callee(task.op, Ref(task.op, ""), task.op)
            found = Found(module, problem=problem, skip_kind="not-imported")
        if found and found.problem:
            advice = f"\nhelp: {_HELP}" if found.skip_kind == "not-called" else ""
            for check in task.checks:
                skipped = task.result(check, "skipped", f"not called: {found.problem}{advice}")
                yield replace(skipped, skip_kind=found.skip_kind)

    def _with_remarks(self, results: Sequence[Result]) -> Iterator[Result]:
        """Each result knows what its op's calls leave out. Only the op's first says so."""
        remarks = {key: found.remarks for key, found in self._found.items() if found}
        caveats = confinement.caveats()
        for result in results:
            key = result.op, result.device, result.dtype
            if (found := self._found.get(key)) and not found.problem:
                result = replace(result, left_out=found.left_out)
                result, caveats = result.noting(*remarks.pop(key, ()), *caveats), ()
            yield result

    @property
    def found(self) -> list[Found]:
        """For each callee that was searched, on the first device and dtype that gave a call."""
        chosen: dict[str, Found] = {}
        for found in filter(None, self._found.values()):
            name = found.callee.name
            if name not in chosen or chosen[name].problem:
                chosen[name] = found
        return list(chosen.values())

    @property
    def is_searched(self) -> bool:
        """Whether no search was cut off."""
        return all(self._found.values())

    @property
    def called(self) -> int:
        return sum(not found.problem for found in self.found)

    @property
    def summary(self) -> str:
        count = f"called {self.called:,} of {plural(len(self.found), 'public callable')}"
        if not (without := sum(it.skip_kind == "no-tensor" for it in self.found)):
            return count
        return f"{count}; {without:,} of the others {'takes' if without == 1 else 'take'} no tensor"

    def file_text(self, title: str, folder: Path, found: Sequence[Found] | None = None) -> str:
        """Descriptors, for a file in `folder`, of the calls that work or else of those given."""
        found = found or [replace(it, calls=()) if it.problem else it for it in self.found]
        return ask(self.workspace.open, functools.partial(_text, title, found, folder, self._root))


def _itself(loaded: Listing) -> Listing:
    return loaded


def _text(title: str, found: Sequence[Found], folder: Path, root: Path, loaded: Listing) -> str:
    return descriptors.file_text(title, found, folder, root, loaded.registering)


def _key(task: Task) -> tuple[str, str, str]:
    return task.op, task.options.device, task.options.dtype


@contextmanager
def scanning(
    targets: Sequence[str], root: Path, timeout: float, list_: Lister = listing.listed
) -> Iterator[Scan]:
    with confinement.scratch_folder() as scratch:
        loader = Loader(root, Journal(scratch / "imports"), min(timeout, LONGEST_TIMEOUT))
        yield Scan(targets, loader, scratch, list_)
