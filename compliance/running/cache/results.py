"""The results of tasks: those that can be reused, and the others as they come."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from compliance.model import Result, as_record
from compliance.project.named_subclasses import as_typed, rerun_command
from compliance.running.cache.entries import Cache
from compliance.running.cache.inputs import Inputs
from compliance.running.worker import Task
from compliance.writers import json

Case = tuple[str, str, str]  # an op, a device and a dtype


@dataclass
class Results:
    """With no `cache`, it only collects them. `command` is the one that reruns a task."""

    cache: Cache | None = None
    command: str = "check"
    found: list[Result] = field(default_factory=list)
    reruns: dict[str, str] = field(default_factory=dict)  # by op, why it could not be reused
    _running: dict[Case, tuple[Task, str, list[Result]]] = field(default_factory=dict)

    def reuse(self, task: Task, calls: str = "") -> bool:
        """Whether the task need not run. `calls` is a digest of those that a scan has found."""
        self.expect(task, calls)
        if self.cache is None:
            return False
        kept, why = self.cache.get(_key(task, calls))
        if why:
            self.reruns.setdefault(task.op, why)
            return False
        self.found += (self._as_reused(task, json.result_from(it)) for it in kept)
        return True

    def expect(self, task: Task, calls: str = "") -> None:
        self._running[task.case] = task, calls, []

    def take(self, result: Result) -> None:
        self.found.append(result)
        if running := self._running.get((result.op, result.device, result.dtype)):
            running[2].append(result)

    def keep(self, case: Case, seen: Inputs) -> None:
        """Once a worker has sent a task's last result."""
        task, calls, results = self._running[case]
        is_verdict = all(it.status not in ("error", "crashed") for it in results)
        is_available = all(it.skip_kind != "unavailable" for it in results)
        if self.cache and is_verdict and is_available and len(results) == task.steps:
            # A subclass is imported before anything is recorded. A GPU has a thread of its own.
            seen.is_blind |= bool(task.options.subclasses) or task.device != "cpu"
            bare = [as_record(_with_reruns(it, None)) for it in results]
            self.cache.keep(_key(task, calls), bare, seen, _files_in(results))

    def _as_reused(self, task: Task, result: Result) -> Result:
        return replace(_with_reruns(result, (self.command, task)), cached=True)


def _key(task: Task, calls: str) -> tuple[object, ...]:
    options = task.options
    subclasses = [as_typed(name, options) for name in options.subclasses]
    return task.op, task.checks, replace(options, subclasses={}), subclasses, calls


def _with_reruns(result: Result, source: tuple[str, Task] | None) -> Result:
    def command_for(sample: int | None) -> str | None:
        if source is None:
            return None
        return rerun_command(source[0], source[1].target, source[1].options, result.check, sample)

    findings = (replace(it, rerun=command_for(it.sample)) for it in result.findings)
    return replace(result, findings=tuple(findings))


def _files_in(results: list[Result]) -> Iterator[str]:
    for finding in (it for result in results for it in result.findings):
        yield from filter(None, [finding.file, *(it.file for it in finding.related)])
