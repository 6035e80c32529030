"""What `check` and `scan` share: their options, and the way from ops to a written report."""

from __future__ import annotations

import contextlib
import hashlib
import signal
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compliance.cli.output import Command, flag_options
from compliance.diagnostics.escaping import visible
from compliance.errors import UsageError
from compliance.project.config import Config
from compliance.project.named_subclasses import Find
from compliance.project.selection import Shard
from compliance.report import Report
from compliance.running.flags import FLAGS, TIMEOUT
from compliance.running.settings import Settings
from compliance.writers import outputs

if TYPE_CHECKING:
    from compliance.running.pool import Workers
    from compliance.running.runner import Outcome, Runner
    from compliance.running.worker import Task
    from opinfo import OpInfo

keyword_option = click.option(
    "-k", "keyword", metavar="EXPR", help="Only ops whose name matches: 'elu and not gelu'."
)
_OPTIONS = (
    keyword_option,
    flag_options(*FLAGS, TIMEOUT),
    click.option(
        "-j", "--jobs", type=int, metavar="N", help="Worker processes. Default: the cores."
    ),
    click.option("--shard", metavar="I/N", help="Run part I of N; `compliance merge` joins them."),
)


def run_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def take_sigterm_as_interrupt() -> None:
    """Until the command ends. A cancelled CI job should leave its report, and no scratch folder."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))


@dataclass
class GatedRun:
    """Making one imports no torch, so that a mistake in the options fails fast."""

    settings: Settings
    timeout: float
    jobs: int | None
    part: Shard | None
    selection: str | None = None

    @classmethod
    def read(cls, given: Mapping[str, Any], config: Config, find: Find | None = None) -> GatedRun:
        jobs, timeout, shard = given["jobs"], given["timeout"], given["shard"]
        if jobs is not None and jobs < 1:
            raise UsageError(f"-j must be 1 or more, not {jobs}")
        if not timeout >= 0:
            raise UsageError(f"--timeout must be a number of seconds from 0 up, not {timeout:g}")
        settings = Settings.read(given, config, "--", Path.cwd(), find)
        part = None if shard is None else Shard.parse(shard)
        outputs.ensure_writable(settings.reports)
        return cls(settings, timeout, jobs, part)

    def tasks(self, runner: Runner, ops: Mapping[OpInfo, str]) -> list[Task]:
        """Those of this shard."""
        from compliance.gate.accept import ensure_editable

        if self.settings.accept_because:
            ensure_editable(runner.gate)
        # Equal in all shards of a run. Targets are left out, as paths differ between machines.
        whole = repr([replace(task, target="") for task in runner.tasks(ops)])
        self.selection = hashlib.sha256(whole.encode()).hexdigest()[:16]
        return runner.tasks(dict(self.part.share_of([*ops.items()])) if self.part else ops)

    @contextlib.contextmanager
    def workers(self, load: Callable[[], object], tasks: Sequence[Task]) -> Iterator[Workers]:
        """Those that the options ask for, with a progress bar."""
        from compliance.cli.progress import Bar
        from compliance.running.pool import Workers

        take_sigterm_as_interrupt()
        with Bar(len(tasks)) as bar:
            yield Workers(load, self.timeout, self.jobs, bar.show)

    def conclude(self, runner: Runner, found: Outcome) -> tuple[Report, list[str]]:
        """Gates the results and writes the files. Gives the report, and what went wrong."""
        from compliance.running.pool import signals_held

        with signals_held():
            outcome = runner.settle(found)
            shard = str(self.part) if self.part else None
            report = outcome.report(self.settings.options.seed, shard, self.selection)
            outcome.problems += outputs.write(report, self.settings.reports)
        for remark in (*outcome.remarks, *runner.gate.notices()):
            click.echo(visible(remark), err=True)
        return report, outcome.problems
