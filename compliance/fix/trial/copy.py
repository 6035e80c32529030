"""A copy of the project, and the jobs that run on it.

This process never imports the project. Each call starts new workers, which import it with the
copy's text in the place of what is on disk.
"""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from compliance.checklist import execution_order
from compliance.errors import UsageError
from compliance.model import Finding, Result
from compliance.options import Options
from compliance.progress import Progress
from compliance.project.config import Config
from compliance.project.paths import working_folder
from compliance.project.targets import load_targets
from compliance.running.execute import run_checks
from compliance.running.job import Failure, Job, Question
from compliance.running.pool import Workers, ask, run_jobs
from compliance.running.runner import Runner
from compliance.running.settings import Settings
from compliance.running.worker import Task
from compliance.running.workspace import Workspace
from opinfo import OpInfo

T = TypeVar("T")
Checks = Mapping[str, Sequence[str]]  # by op


@dataclass(frozen=True)
class Copy:
    targets: Sequence[str]
    given: Mapping[str, Any]  # the flags; only a worker reads them, as `under` may import a module
    config: Config
    scanned: Workspace | None = None  # how the scanned code is imported and confined
    texts: Mapping[Path, bytes] = field(default_factory=dict)  # of the files that differ

    def ops(self) -> Checks:
        """All that the targets' files hold. Those that are not selected have no checks."""
        return ask(self._workers.load, _Opened.checks, self.given["timeout"])

    def check(self, checks: Checks, brief: Collection[str] = ()) -> list[Result]:
        """The results in order, as the gate judges them. The files in them are absolute.

        The `brief` checks only tell whether they pass.
        """
        jobs = [
            _Judged(op, execution_order(its), Options(), None, brief)
            for op, its in checks.items()
            if its
        ]
        results: list[Result] = []
        run_jobs(jobs, self._workers, lambda _, result: results.append(result))
        places = {op: place for place, op in enumerate(checks)}
        return sorted(results, key=lambda result: places[result.op])

    def ask(
        self, questions: Mapping[str, Callable[[OpInfo, Options], T]]
    ) -> dict[str, T | Failure]:
        """By op: the answer to its question, or why there is none."""
        jobs = [
            Question(op, functools.partial(_answer, question, op), ("backward", "forward_ad"))
            for op, question in questions.items()
        ]
        answers: dict[str, T | Failure] = {}

        def take(job: Job[T | Failure], step: T | Failure) -> None:
            answers[job.label] = step

        run_jobs(jobs, self._workers, take)
        return {job.label: answers[job.label] for job in jobs}

    @property
    def _workers(self) -> Workers:
        scratch = self.scanned.scratch if self.scanned else None
        workspace = Workspace(functools.partial(_Opened, self), scratch, self.texts)
        return Workers(workspace.open, self.given["timeout"], self.given["jobs"])


class _Opened:
    """A copy, as a worker has imported it."""

    def __init__(self, copy: Copy) -> None:
        self._copy = copy
        if copy.scanned:
            copy.scanned.load()
        settings = Settings.read(copy.given, copy.config, "--", Path.cwd())
        self._loaded = load_targets(copy.targets, copy.config)
        self.ops = {op.name: op for op in self._loaded.known}
        self.runner = Runner(settings, self._loaded.known)

    def checks(self) -> Checks:
        if self._loaded.notice:
            raise UsageError(
                "no target is given, here or in [tool.compliance]; name one, or --scan"
            )
        tasks = self.runner.tasks(self._loaded.matching(self._copy.given["keyword"]))
        return dict.fromkeys(self.ops, ()) | {task.op: task.checks for task in tasks}

    def task(self, name: str) -> Task:
        # A scan's descriptors are gone by the time that anyone could rerun them.
        target = None if self._copy.scanned else self._loaded.ops.get(self.ops[name])
        (task,) = self.runner.tasks({self.ops[name]: target})
        return task


@dataclass(frozen=True)
class _Judged(Task):
    """It takes its options from the worker."""

    brief: Collection[str]

    def run(self, loaded: Any, progress: Progress | None = None) -> Iterator[Result]:
        opened: _Opened = loaded
        op, task = opened.ops[self.op], opened.task(self.op)
        for found in run_checks(
            op, self.checks, task.options, task.target, progress, brief=self.brief
        ):
            # Old and new code are compared on every sample, so a skipped one hides no breakage.
            result = opened.runner.gate.judge(replace(found, skipped_samples=0))
            yield replace(result, findings=tuple(map(_with_absolute_file, result.findings)))


def _answer(question: Callable[[OpInfo, Options], T], name: str, opened: _Opened) -> T:
    return question(opened.ops[name], opened.task(name).options)


def _with_absolute_file(finding: Finding) -> Finding:
    path = working_folder() / (finding.file or "")
    return replace(finding, file=os.path.realpath(path)) if path.is_file() else finding
