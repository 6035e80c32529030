"""One scan, as the command's own process sees it.

That process never imports scanned code, and imports torch only once a worker is needed.
"""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from compliance.diagnostics.wording import called_in_words
from compliance.errors import UsageError
from compliance.model import Result
from compliance.options import Options
from compliance.project.devices import start_torch
from compliance.project.listed import ListedOp
from compliance.project.selection import name_filter
from compliance.running import confinement
from compliance.running.cache.digests import digest_of
from compliance.running.cache.entries import Cache
from compliance.running.cache.inputs import Inputs
from compliance.running.cache.results import Case, Results
from compliance.running.job import Job
from compliance.running.pool import Tick, Workers, no_tick, run_jobs
from compliance.running.runner import Outcome
from compliance.running.worker import Task
from compliance.scan.records import Callee, Found, Listing, as_data, from_data
from compliance.scan.values import Ref

if TYPE_CHECKING:
    from compliance.scan.workers import Importing

_HELP = "give it an example in its docstring, or a descriptor, which `compliance init` starts"


class Scan:
    """Making one lists the targets."""

    def __init__(
        self,
        targets: Sequence[str],
        root: Path,
        timeout: float,
        scratch: Path,
        cache: Cache | None,
        on_tick: Tick,
        one_op: bool,
    ) -> None:
        self._given = targets, root, timeout, scratch, one_op
        self._targets, self._timeout, self._cache = targets, timeout, cache
        self._results = Results(cache, "scan")
        self._found: dict[Case, Found | None] = {}
        self._reused: set[Case] = set()  # whose calls come from an earlier run
        kept = cache.listing() if cache else None
        self._is_listing_reused = kept is not None
        self.listing: Listing = from_data(kept)
        if kept is None:
            self.listing, seen = self.importing.listed(on_tick, records=cache is not None)
            if cache:
                trouble = "an import ends its worker" if self.importing.had_trouble else None
                cache.keep_listing(as_data(self.listing), seen, trouble)

    @functools.cached_property
    def importing(self) -> "Importing":
        start_torch()

        from compliance.scan.workers import Importing

        return Importing(*self._given)

    def ops(self, keyword: str | None) -> list[ListedOp]:
        """The selected ops, and the modules that do not import."""
        matches = name_filter(keyword or "")
        targets = {callee.name: callee.target for callee in self.listing.callees.values()}
        targets |= {name: name for name in self.listing.unimported if name not in targets}
        if not targets:
            raise UsageError(f"{', '.join(self._targets)}: no public function, module or operator")
        if not (names := list(filter(matches, targets))):
            raise UsageError(f"nothing is selected: -k {keyword!r} matches no op's name")
        return [ListedOp(name, targets[name]) for name in names]

    def covered_helpers(
        self, tasks: Sequence[Task], workers: Workers, is_named: Callable[[str], object]
    ) -> set[str]:
        """Those that an exported op runs, unless they are named. It finds those ops' calls."""
        callees = [self.listing.callees[it.op] for it in tasks if it.op in self.listing.callees]
        helpers = {it.name: it.helper for it in callees if it.helper}
        if all(map(is_named, helpers)):
            return set()
        self._work([replace(it, checks=()) for it in tasks if it.op not in helpers], workers)
        ran = {name for found in self.found for name in found.ran}
        return {op for op, function in helpers.items() if function in ran and not is_named(op)}

    def run(self, tasks: Sequence[Task], workers: Workers) -> Outcome:
        """Checks each op as soon as its calls are found. Ctrl-C loses no result."""
        self._found = {it.case: self._found[it.case] for it in tasks if it.case in self._found}
        with suppress(KeyboardInterrupt):
            self._work(tasks, workers)
        results = [result for task in tasks for result in self._unchecked(task)]
        outcome = Outcome.of(tasks, results + self._results.found)
        outcome.results = list(self._with_remarks(outcome.results))
        outcome.reruns = self._results.reruns
        return outcome

    def find_all(self, keyword: str | None = None) -> list[Found]:
        """Without checking them."""
        tasks = [Task(op.name, (), Options(), None) for op in self.ops(keyword)]
        self._work(tasks, Workers(dict, self._timeout))
        return self.found

    def _work(self, tasks: Sequence[Task], workers: Workers) -> None:
        by_case = {task.case: task for task in tasks if task.op in self.listing.callees}

        def take(job: object, step: object) -> None:
            if isinstance(step, Result):
                self._results.take(step)
            elif isinstance(step, Found) and isinstance(task := getattr(job, "task", None), Task):
                self._found[task.case] = step
                self._results.expect(task, _digest_of_calls(step))

        def keep(job: object, seen: Inputs) -> None:
            if isinstance(job, Task):
                self._results.keep(job.case, seen)
            elif isinstance(task := getattr(job, "task", None), Task):
                self._keep_calls(task, seen)

        jobs: list[Job[Any]] = []
        for case, task in by_case.items():
            found = self._found[case] = self._found.get(case) or self._kept_calls(task)
            if found is None:
                jobs.append(self.importing.job(task, self.listing.callees[task.op]))
            elif task.checks and not (found.problem or self._reuse(task, found)):
                jobs.append(self.importing.job(task, found))
        if jobs:
            load = self.importing.workspace({it for task in tasks for it in task.checks}).open
            run_jobs(jobs, replace(workers, load=load, keep=keep if self._cache else None), take)

    def _reuse(self, task: Task, found: Found) -> bool:
        return self._results.reuse(task, _digest_of_calls(found))

    def _kept_calls(self, task: Task) -> Found | None:
        if self._cache is None:
            return None
        data, why = self._cache.get(_key_of_calls(task))
        if why:
            self._results.reruns.setdefault(task.op, why)
            return None
        self._reused.add(task.case)
        found: Found = replace(from_data(data), callee=self.listing.callees[task.op])
        return found

    def _keep_calls(self, task: Task, seen: Inputs) -> None:
        if self._cache and (found := self._found[task.case]) and found.is_repeatable:
            seen.is_blind |= task.device != "cpu"
            self._cache.keep(_key_of_calls(task), as_data(found), seen, ())

    def _unchecked(self, task: Task) -> Iterator[Result]:
        """The results of an op that has no call, or of a module that does not import."""
        found, is_reused = self._found.get(task.case), task.case in self._reused
        if task.op not in self.listing.callees:
            problem = f"it cannot be imported: {self.listing.unimported[task.op]}"
            module = Callee(task.op, Ref(task.op, ""), task.op)
            found = Found(module, problem=problem, skip_kind="not-imported")
            is_reused = self._is_listing_reused
        if found and found.problem:
            advice = f"\nhelp: {_HELP}" if found.skip_kind == "not-called" else ""
            for check in task.checks:
                skipped = task.result(check, "skipped", f"not called: {found.problem}{advice}")
                yield replace(skipped, skip_kind=found.skip_kind, cached=is_reused)

    def _with_remarks(self, results: Sequence[Result]) -> Iterator[Result]:
        """Each result knows what its op's calls leave out. Only the op's first says so."""
        remarks = {key: found.remarks for key, found in self._found.items() if found}
        aliases = {name: callee.aliases for name, callee in self.listing.callees.items()}
        caveats = confinement.caveats()
        for result in results:
            key = result.op, result.device, result.dtype
            result = replace(result, aliases=aliases.pop(result.op, ()))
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
        return [chosen[name] for name in self.listing.callees if name in chosen]

    @property
    def is_searched(self) -> bool:
        """Whether no search was cut off."""
        return all(self._found.values())

    @property
    def called(self) -> int:
        return sum(not found.problem for found in self.found)

    @property
    def summary(self) -> str:
        kinds = [it.skip_kind for it in self.found]
        without, abstract = kinds.count("no-tensor"), kinds.count("abstract")
        return called_in_words(self.called, len(kinds), without, abstract)

    def file_text(self, title: str, folder: Path, found: Sequence[Found] | None = None) -> str:
        """Descriptors, for a file in `folder`, of the calls that work or else of those given."""
        found = found or [replace(it, calls=()) if it.problem else it for it in self.found]
        return self.importing.file_text(title, found, folder)


def _key_of_calls(task: Task) -> tuple[object, ...]:
    return "calls", *task.case, task.options.seed


def _digest_of_calls(found: Found) -> str:
    return digest_of(as_data((found.callee.ref, found.calls, found.mutates, found.needs)))


@contextmanager
def scanning(
    targets: Sequence[str],
    root: Path,
    timeout: float,
    cache: Cache | None = None,
    on_tick: Tick = no_tick,
    *,
    one_op: bool = False,
) -> Iterator[Scan]:
    with confinement.scratch_folder() as scratch:
        yield Scan(targets, root, timeout, scratch, cache, on_tick, one_op)
