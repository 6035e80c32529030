"""A copy of the project, and the jobs that run on it.

This process never imports the project. Each call of `run` starts new workers, which import it with
the copy's text in the place of what is on disk.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import linecache
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from compliance.project.targets import Loaded, load_targets
from compliance.running.pool import Workers, run_tasks
from compliance.running.runner import Runner
from compliance.running.settings import Settings
from compliance.running.worker import Ops, Task
from compliance.scan.guard import confine
from opinfo import OpInfo, SampleInput


@dataclass(frozen=True)
class Copy:
    targets: Sequence[str]
    keyword: str | None
    settings: Settings
    timeout: float
    jobs: int | None
    scratch: Path | None = None  # where scanned code is confined, once it is imported
    texts: Mapping[Path, bytes] = field(default_factory=dict)  # of the files that differ

    def tasks(self) -> tuple[list[Task], list[Task]]:
        """Those of the selected ops, and those of every op that the targets' files hold."""
        both: tuple[list[Task], list[Task]] = in_fresh_process(_tasks_of, self)
        return both

    def check(self, tasks: Sequence[Task]) -> list[Result]:
        """The results as the gate judges them. The files in them are absolute."""
        return self._run([_Job(**vars(task), copy=self) for task in tasks])

    def ask(self, question: Question, tasks: Sequence[Task]) -> dict[str, Any]:
        """The answer for each op, or the `Result` that says why there is none."""
        once = (replace(task, checks=("behaviour",)) for task in tasks)
        results = self._run([_Job(**vars(it), copy=self, question=question) for it in once])
        return {it.op: it.value if isinstance(it, _Answer) else it for it in results}

    def _run(self, tasks: Sequence[Task]) -> list[Result]:
        return _results(tasks, Workers(dict, self.timeout, self.jobs))


Question = Callable[[OpInfo, Options], Any]


@functools.cache
def warm_up() -> None:
    """Loads here what each of many short-lived forks would load again, which takes seconds."""
    # With an accelerator, a backward starts threads, and then no fork can run one.
    grad = not torch.accelerator.is_available()
    op = OpInfo("warm-up", torch.sin, lambda make: [SampleInput(make(1, requires_grad=grad))])
    list(Task(op.name, execution_order(ORDER), Options(), None).run({op.name: op}))


def in_fresh_process(function: Callable[..., Any], *args: Any) -> Any:
    """What it returns. What it raises becomes a UsageError."""
    errand = _Errand("", ("errand",), Options(), None, function=function, args=args)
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


@dataclass(frozen=True, kw_only=True)
class _Errand(Task):
    function: Callable[..., Any]
    args: tuple[Any, ...]

    def run(self, ops: Ops, progress: Progress = None) -> Iterator[Result]:
        sys.dont_write_bytecode = True
        yield _Answer.to(self, self.function(*self.args))


@dataclass(frozen=True, kw_only=True)
class _Job(Task):
    copy: Copy
    question: Question | None = None

    def run(self, ops: Ops, progress: Progress = None) -> Iterator[Result]:
        loaded, runner = _opened(self.copy)
        ops = {op.name: op for op in loaded.known}
        if self.copy.scratch:
            confine(self.copy.scratch)
        if self.question:
            yield _Answer.to(self, self.question(ops[self.op], self.options))
            return
        for result in map(runner.gate.judge, super().run(ops, progress)):
            yield replace(result, findings=tuple(map(_with_absolute_file, result.findings)))


def _tasks_of(copy: Copy) -> tuple[list[Task], list[Task]]:
    loaded, runner = _opened(copy)
    if loaded.notice:
        raise UsageError("no target is given, here or in [tool.compliance]; name one, or --scan")
    # A scan's descriptors are gone by the time that anyone could rerun them.
    selected = {
        op: None if copy.scratch else it for op, it in loaded.matching(copy.keyword).items()
    }
    return runner.tasks(selected), runner.tasks(dict.fromkeys(loaded.known))


def _with_absolute_file(finding: Finding) -> Finding:
    if not finding.file or not os.path.exists(finding.file):
        return finding
    return replace(finding, file=os.path.realpath(finding.file))


_open: list[tuple[Loaded, Runner]] = []  # a worker only ever sees one copy


def _opened(copy: Copy) -> tuple[Loaded, Runner]:
    if not _open:
        sys.dont_write_bytecode = True
        _import_in_place_of_files(copy.texts)
        reseed(copy.settings.options.seed)  # a module may draw its weights as it is imported
        loaded = load_targets(copy.targets, copy.settings.config)
        _open.append((loaded, Runner(copy.settings, loaded.known)))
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
