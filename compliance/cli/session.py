"""`compliance check`: the run itself."""

from __future__ import annotations

import contextlib
import functools
import signal
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import click
import torch

from compliance.cli.output import finish
from compliance.cli.progress import Bar
from compliance.errors import UsageError
from compliance.gate.accept import accept, ensure_editable
from compliance.gate.verdicts import Gate
from compliance.model import Result
from compliance.options import Options
from compliance.project.config import Config
from compliance.project.devices import on_each
from compliance.project.selection import Shard
from compliance.project.targets import Loaded, load_targets
from compliance.report import Report
from compliance.running.plan import Plan, load_again, make_plan, matching
from compliance.running.pool import run_tasks, usable_cores


@dataclass(frozen=True, kw_only=True)
class Request:
    config: Config
    targets: Sequence[str]
    keyword: str | None
    checks: Sequence[str] | None
    devices: Sequence[str]
    dtypes: Sequence[str]
    options: Options
    jobs: int | None
    timeout: float | None
    shard: Shard | None
    expected_failures: Path | None
    accept_because: str | None


def run(request: Request, paths: Mapping[str, Path]) -> NoReturn:
    settings = on_each(request.options, request.devices, request.dtypes)
    loaded = load_targets(request.targets, request.config)
    partial = request.options.sample is not None
    gate = Gate(request.config, loaded.known, request.expected_failures, partial=partial)
    if loaded.all_targets and not request.keyword:
        gate.require_known_ops()
    if request.accept_because:
        ensure_editable(gate)
    plan = make_plan(matching(loaded.ops, request.keyword), request.checks, settings, request.shard)

    results, complete = _execute(request, loaded, plan)
    problem = None
    if request.accept_because and complete:
        try:
            click.echo(accept(gate, results, request.accept_because).summary(gate), err=True)
        except UsageError as error:  # the results are still worth reporting
            problem = error
    report = Report(
        torch=str(torch.__version__),
        seed=request.options.seed,
        complete=complete,
        shard=str(request.shard) if request.shard else None,
        selection=plan.selection,
        results=tuple(map(gate.judge, results)),
    )
    try:
        finish(report, paths, interrupted=not complete)
    finally:
        if problem:
            raise problem


def _execute(request: Request, loaded: Loaded, plan: Plan) -> tuple[tuple[Result, ...], bool]:
    """The results, and whether they are all there."""
    results: list[Result] = []
    total = sum(len(task.checks) for task in plan.tasks)
    try:
        with _terminating_as_ctrl_c(), Bar(total) as bar:
            run_tasks(
                plan.tasks,
                {each.op.name: each.op for each in loaded.ops},
                functools.partial(load_again, request.targets, request.config),
                jobs=request.jobs or usable_cores(),
                timeout=request.timeout,
                on_result=results.append,
                on_tick=lambda running: bar.show(len(results), running),
            )
    except KeyboardInterrupt:
        return plan.in_order(results), False
    return plan.in_order(results), True


@contextlib.contextmanager
def _terminating_as_ctrl_c() -> Iterator[None]:
    """A cancelled CI job gets SIGTERM, and should leave its report too."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
