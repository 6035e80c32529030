"""`compliance check`."""

import functools
import hashlib
import signal
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from compliance.cli.output import flag_options, show
from compliance.diagnostics.escaping import visible
from compliance.errors import UsageError
from compliance.project.config import find_config
from compliance.project.importing import refuse_shadowing
from compliance.project.selection import Shard
from compliance.running.flags import FLAGS, TIMEOUT
from compliance.running.settings import Settings
from compliance.writers import outputs

keyword_option = click.option(
    "-k", "keyword", metavar="EXPR", help="Only ops whose name matches: 'elu and not gelu'."
)


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@keyword_option
@flag_options(*FLAGS, TIMEOUT)
@click.option("-j", "--jobs", type=int, metavar="N", help="Worker processes. Default: the cores.")
@click.option("--shard", metavar="I/N", help="Run part I of N; `compliance merge` joins them.")
def check(
    targets: tuple[str, ...], jobs: int | None, timeout: float, shard: str | None, **given: Any
) -> None:
    """Run the checks on ops, and gate on what they find.

    A TARGET is a file, a folder or a module that holds OpInfos, and may end in :NAME to pick one
    op or variable. The default is `targets` in [tool.compliance], or else opinfo.catalog.
    """
    if jobs is not None and jobs < 1:
        raise UsageError(f"-j must be 1 or more, not {jobs}")
    if not timeout >= 0:
        raise UsageError(f"--timeout must be a number of seconds from 0 up, not {timeout:g}")
    settings = Settings.read(given, find_config(), "--", Path.cwd())
    part = None if shard is None else Shard.parse(shard)
    outputs.ensure_writable(settings.reports)
    start_torch()  # only now, so that the mistakes above fail fast

    from compliance.cli.progress import Bar
    from compliance.gate.accept import ensure_editable
    from compliance.project.targets import load_again, load_targets
    from compliance.running.pool import Workers, signals_held
    from compliance.running.runner import Runner

    loaded = load_targets(targets, settings.config)
    runner = Runner(settings, loaded.known)
    if loaded.all_targets and not given["keyword"]:
        runner.gate.require_known_ops()
    if settings.accept_because:
        ensure_editable(runner.gate)
    ops = loaded.matching(given["keyword"])
    # Equal in all shards of a run. Targets are left out, as paths differ between machines.
    whole = repr([replace(task, target="") for task in runner.tasks(ops)])
    selection = hashlib.sha256(whole.encode()).hexdigest()[:16]
    tasks = runner.tasks(dict(part.share_of([*ops.items()])) if part else ops)
    if loaded.notice:
        click.echo(f"note: {loaded.notice}", err=True)
    # A cancelled CI job gets SIGTERM, and should leave its report too.
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    click.get_current_context().call_on_close(lambda: signal.signal(signal.SIGTERM, before))
    with Bar(sum(len(task.checks) for task in tasks)) as bar:
        reload = functools.partial(load_again, targets, settings.config)
        found = runner.run(tasks, Workers(reload, timeout, jobs, bar.show))
    with signals_held():
        outcome = runner.settle(found)
        report = outcome.report(settings.options.seed, str(part) if part else None, selection)
        outcome.problems += outputs.write(report, settings.reports)
    for remark in outcome.remarks:
        click.echo(visible(remark), err=True)
    show(report, outcome.problems, interrupted=not outcome.complete)


def start_torch() -> None:
    """Imports torch and our other packages, unless that would end in a traceback."""
    refuse_shadowing()

    from compliance.project.devices import require_supported_torch

    require_supported_torch()
