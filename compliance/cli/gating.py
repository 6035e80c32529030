"""What `check` and `scan` share: their options, and the way from ops to a written report."""

from __future__ import annotations

import hashlib
import re
import signal
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

from compliance.cli.output import Command, flag_options, show, verbose_option
from compliance.cli.progress import Bar
from compliance.diagnostics.escaping import visible
from compliance.errors import UsageError
from compliance.project.config import Config
from compliance.project.devices import available_device
from compliance.project.importing import refuse_shadowing
from compliance.project.named_subclasses import Find
from compliance.project.selection import Shard
from compliance.report import Report
from compliance.running.flags import FLAGS, TIMEOUT
from compliance.running.forking import collecting_rarely
from compliance.running.settings import Settings
from compliance.writers import outputs

if TYPE_CHECKING:
    from compliance.project.listed import ListedOp
    from compliance.running.cache.entries import Cache
    from compliance.running.pool import Workers
    from compliance.running.runner import Outcome, Runner
    from compliance.running.worker import Task

# Two lines of a log that differ only in this say the same.
_TIME = re.compile(r"(\d{2,4}[-/]?\d\d([-/]\d{2,4})?[ T])?\d\d:\d\d:\d\d([.,]\d+)?( \d+)?")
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
    click.option("--no-cache", is_flag=True, help="Neither reuse results nor keep them."),
    verbose_option,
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
    uses_cache: bool
    is_verbose: bool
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
        click.get_current_context().with_resource(collecting_rarely())
        uses_cache = not (given.get("no_cache") or settings.options.search)
        return cls(settings, timeout, jobs, part, uses_cache, bool(given.get("verbose")))

    def cache(self, *about: object) -> Cache | None:
        """`about` is the command, and its targets."""
        refuse_shadowing()

        from compliance.running.cache.entries import Cache

        devices = map(available_device, self.settings.devices)
        about = (*about, self.timeout)
        return Cache(self.settings.config.root, about, devices) if self.uses_cache else None

    def tasks(self, runner: Runner, ops: Sequence[ListedOp]) -> list[Task]:
        """Those of this shard."""
        from compliance.gate.accept import ensure_editable

        if self.settings.accept_because:
            ensure_editable(runner.gate)
        # Equal in all shards of a run. Targets are left out, as paths differ between machines.
        whole = repr(runner.tasks(dict.fromkeys(ops, "")))
        self.selection = hashlib.sha256(whole.encode()).hexdigest()[:16]
        return runner.tasks(
            {op: op.target for op in (self.part.share_of(ops) if self.part else ops)}
        )

    def workers(
        self, bar: Bar, tasks: Sequence[Task], load: Callable[[], object] = dict
    ) -> Workers:
        """Those that the options ask for."""
        from compliance.running.pool import Workers

        take_sigterm_as_interrupt()
        bar.begin("checking", len(tasks))
        printed: set[str] = set()

        def print_once(line: str) -> None:
            """An op runs hundreds of times, and logs its warning in each."""
            if (key := _TIME.sub("", line)) not in printed:
                printed.add(key)
                click.echo(line, err=True)

        on_output = None if self.is_verbose else print_once
        return Workers(load, self.timeout, self.jobs, bar.show, on_output=on_output)

    def settle(
        self, runner: Runner, found: Outcome, cache: Cache | None, scanned: Sequence[str] = ()
    ) -> tuple[Report, Outcome]:
        """Gates the results, and writes the files."""
        from compliance.running.pool import signals_held

        with signals_held():
            outcome = runner.settle(found)
            shard = str(self.part) if self.part else None
            report = outcome.report(self.settings.options.seed, shard, self.selection)
            report = replace(report, scanned=tuple(scanned))
            outcome.problems += outputs.write(report, self.settings.reports)
        for remark in (*outcome.remarks, *runner.gate.notices(), *(cache.close() if cache else ())):
            click.echo(visible(remark), err=True)
        return report, outcome

    def conclude(
        self, runner: Runner, found: Outcome, cache: Cache | None, scanned: Sequence[str] = ()
    ) -> NoReturn:
        """`settle`, and then prints the report and exits with its status."""
        report, outcome = self.settle(runner, found, cache, scanned)
        reruns = outcome.reruns if self.is_verbose else None
        show(report, outcome.problems, reruns, interrupted=not found.complete)
