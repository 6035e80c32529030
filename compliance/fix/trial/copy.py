"""A copy of the project, and the jobs that run on it.

This process never imports the project. Each call starts new workers, which import it with the
copy's text in the place of what is on disk.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import linecache
import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import CodeType
from typing import Any

import torch

from compliance.checklist import ORDER, execution_order
from compliance.engine.isolation import reseed
from compliance.errors import UsageError
from compliance.model import Finding, Result
from compliance.options import Options
from compliance.progress import Progress
from compliance.project.config import Config
from compliance.project.paths import working_folder
from compliance.project.targets import Loaded, load_targets
from compliance.running.pool import Workers, run_tasks
from compliance.running.runner import Runner
from compliance.running.settings import Settings
from compliance.running.worker import Ops, Task
from compliance.scan.guard import confine
from opinfo import OpInfo, SampleInput

Checks = Mapping[str, Sequence[str]]  # by op
Question = Callable[[OpInfo, Options], Any]


@dataclass(frozen=True)
class Copy:
    targets: Sequence[str]
    given: Mapping[str, Any]  # the flags; only a worker reads them, as `under` may import a module
    config: Config
    scratch: Path | None = None  # where scanned code is confined, once it is imported
    texts: Mapping[Path, bytes] = field(default_factory=dict)  # of the files that differ

    def ops(self) -> Checks:
        """All that the targets' files hold. Those that are not selected have no checks."""
        checks: Checks = in_fresh_process(_checks_of, self)
        return checks

    def check(self, checks: Checks) -> list[Result]:
        """The results in order, as the gate judges them. The files in them are absolute."""
        tasks = [
            _Job(op, execution_order(its), Options(), None, self)
            for op, its in checks.items()
            if its
        ]
        places = {op: place for place, op in enumerate(checks)}
        return sorted(self._run(tasks), key=lambda result: places[result.op])

    def ask(self, question: Question, ops: Iterable[str]) -> dict[str, Any]:
        """The answer for each op, or the `Result` that says why there is none."""
        results = self._run(
            [_Job(op, ("behaviour",), Options(), None, self, question) for op in ops]
        )
        return {it.op: it.value if isinstance(it, _Answer) else it for it in results}

    def _run(self, tasks: Sequence[Task]) -> list[Result]:
        return _results(tasks, Workers(dict, self.given["timeout"], self.given["jobs"]))


@functools.cache
def warm_up() -> None:
    """Loads here what each of many short-lived forks would load again, which takes seconds."""
    # With an accelerator, a backward starts threads, and then no fork can run one.
    grad = not torch.accelerator.is_available()
    op = OpInfo("warm-up", torch.sin, lambda make: [SampleInput(make(1, requires_grad=grad))])
    list(Task(op.name, execution_order(ORDER), Options(), None).run({op.name: op}))


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    """What it returns. What it raises becomes a UsageError."""
    errand = _Errand("", ("errand",), Options(), None, functools.partial(function, *args))
    (result,) = _results([errand], Workers(dict, None))
    if not isinstance(result, _Answer):
        raise UsageError(result.reason)
    return result.value


def _results(tasks: Sequence[Task], workers: Workers) -> list[Result]:
    results: list[Result] = []
    run_tasks(tasks, {}, workers, results)
    if len(results) < sum(len(task.checks) for task in tasks):
        raise KeyboardInterrupt
    return results


@dataclass(frozen=True, kw_only=True)
class _Answer(Result):
    """Anything else that a worker sends back."""

    value: Any

    @classmethod
    def to(cls, task: Task, value: Any) -> _Answer:
        return cls(**vars(task.result(task.checks[0], "passed")), value=value)


@dataclass(frozen=True)
class _Errand(Task):
    action: Callable[[], Any]

    def run(self, ops: Ops, progress: Progress = None) -> Iterator[Result]:
        sys.dont_write_bytecode = True
        yield _Answer.to(self, self.action())


@dataclass(frozen=True)
class _Job(Task):
    copy: Copy
    question: Question | None = None

    def run(self, ops: Ops, progress: Progress = None) -> Iterator[Result]:
        (loaded, runner), scratch = _opened(self.copy), self.copy.scratch
        op = {it.name: it for it in loaded.known}[self.op]
        # A scan's descriptors are gone by the time that anyone could rerun them.
        (task,) = runner.tasks({op: None if scratch else loaded.ops.get(op)})
        if scratch:
            confine(scratch)
        if self.question:
            yield _Answer.to(self, self.question(op, task.options))
            return
        results = replace(task, checks=self.checks).run({op.name: op}, progress)
        for result in map(runner.gate.judge, results):
            yield replace(result, findings=tuple(map(_with_absolute_file, result.findings)))


def _checks_of(copy: Copy) -> Checks:
    loaded, runner = _opened(copy)
    if loaded.notice:
        raise UsageError("no target is given, here or in [tool.compliance]; name one, or --scan")
    selected = {it.op: it.checks for it in runner.tasks(loaded.matching(copy.given["keyword"]))}
    return {op.name: selected.get(op.name, ()) for op in loaded.known}


def _with_absolute_file(finding: Finding) -> Finding:
    path = working_folder() / (finding.file or "")
    return replace(finding, file=os.path.realpath(path)) if path.is_file() else finding


_open: list[tuple[Loaded, Runner]] = []  # a worker only ever sees one copy


def _opened(copy: Copy) -> tuple[Loaded, Runner]:
    if not _open:
        sys.dont_write_bytecode = True
        _import_in_place_of_files(copy.texts)
        reseed(0)  # a module may draw its weights as it is imported
        settings = Settings.read(copy.given, copy.config, "--", Path.cwd())
        loaded = load_targets(copy.targets, copy.config)
        _open.append((loaded, Runner(settings, loaded.known)))
    return _open[0]


def _import_in_place_of_files(texts: Mapping[Path, bytes]) -> None:
    loader: Any = importlib.machinery.SourceFileLoader
    from_disk = loader.get_code

    def get_code(self: Any, name: str) -> CodeType:
        if (text := texts.get(Path(self.path).resolve())) is None:
            code: CodeType = from_disk(self, name)
            return code
        lines = [f"{line}\n" for line in importlib.util.decode_source(text).split("\n")]
        linecache.cache[self.path] = len(text), None, lines, self.path  # no time: never stale
        return compile(text, self.path, "exec", dont_inherit=True)

    loader.get_code = get_code
