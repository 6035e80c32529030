"""`compliance scan`."""

import contextlib
import functools
import operator
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compliance.cli.gating import GatedRun, run_options, take_sigterm_as_interrupt
from compliance.cli.progress import Bar
from compliance.errors import UsageError
from compliance.options import Subclass
from compliance.project import named_subclasses
from compliance.project.config import Config, find_config
from compliance.project.devices import start_torch
from compliance.project.files import probe, write_atomically
from compliance.project.formatting import tidied
from compliance.project.paths import shown

if TYPE_CHECKING:
    from compliance.running.cache.entries import Cache
    from compliance.running.runner import Outcome, Runner
    from compliance.scan.session import Scan

TITLE = "The calls that `compliance scan"


@click.command()
@click.argument("targets", nargs=-1, metavar="[PACKAGE|MODULE|NAMESPACE::]...")
@click.option("--emit", type=Path, metavar="FILE.py", help="Write the calls as descriptors.")
@run_options
def scan(targets: tuple[str, ...], emit: Path | None, **given: Any) -> None:
    """Find a package's public functions and modules, work out how to call them, and check them.

    MODULE:NAME picks one of them, and NAMESPACE:: means operators, as in aten::. The default is
    `scan` in [tool.compliance]. Here --under defaults to all. The code is run with made-up
    arguments, in workers and a scratch folder.
    """
    config = find_config()
    if not (targets := targets or config.to_scan()):
        raise UsageError("name what to scan, or set `scan` in [tool.compliance]")
    if emit is not None:
        emit = emit.absolute()
        if not (emit.is_file() and emit.read_bytes().startswith(f'"""{TITLE}'.encode())):
            require_new_file(emit, "--emit")
    run, runner, found, cache = run_scan(targets, config, given, emit)
    if not run.is_verbose:  # the full report has them
        warn_of_caveats()
    run.conclude(runner, found, cache, targets)


def run_scan(
    targets: Sequence[str], config: Config, given: Mapping[str, Any], emit: Path | None = None
) -> "tuple[GatedRun, Runner, Outcome, Cache | None]":
    """Up to the gate. `given` are the options of `scan`."""
    take_sigterm_as_interrupt()
    find = functools.partial(_subclass_in_worker, given["timeout"])
    run = GatedRun.read(given, config.for_scan(), find)
    cache = run.cache("scan", targets)

    from compliance.running.pool import ask
    from compliance.running.runner import Runner, require_round_trips
    from compliance.scan.session import scanning

    with contextlib.ExitStack() as stack:
        bar = stack.enter_context(Bar())
        bar.begin(f"importing {' '.join(targets)}")
        session = stack.enter_context(scanning(targets, config.root, run.timeout, cache, bar.show))
        ops = session.ops(given["keyword"])
        scope = () if given["keyword"] or given["shard"] else session.listing.scope
        runner = Runner(run.settings, ops, is_scan=True, scope=scope)
        if run.settings.options.subclasses:
            round_trips = functools.partial(require_round_trips, run.settings)
            ask(session.importing.workspace().open, round_trips)
        tasks = runner.tasks({op: op.target for op in ops})
        workers = run.workers(bar, tasks)
        bar.begin("finding calls", len(tasks))
        covered = session.covered_helpers(tasks, workers, runner.gate.entries_of)
        tasks = run.tasks(runner, [op for op in ops if op.name not in covered])
        found = session.run(tasks, run.workers(bar, tasks))
        if emit and session.called and session.is_searched:
            _emit(emit, session, title(targets), found)
    return run, runner, found, cache


def _subclass_in_worker(timeout: float, source: Path | str, variable: str, root: Path) -> Subclass:
    """A subclass's module may import the scanned code, so only its name is brought here."""
    start_torch()

    from compliance.running.confinement import scratch_folder
    from compliance.running.pool import ask
    from compliance.running.workspace import Workspace

    with scratch_folder() as scratch:
        load = functools.partial(named_subclasses.imported, source, variable, root)
        name = ask(Workspace(load, scratch).open, operator.attrgetter("name"), timeout)
    return named_subclasses.stand_in(name, source, variable, root)


def warn_of_caveats() -> None:
    """For a command that runs scanned code, and has no report to say it in."""
    from compliance.running.confinement import caveats

    for caveat in caveats():
        click.echo(f"note: {caveat}", err=True)


def title(targets: Sequence[str]) -> str:
    return f"{TITLE} {' '.join(targets)}` found."


def _emit(path: Path, session: "Scan", heading: str, outcome: "Outcome") -> None:
    try:
        text = tidied(session.file_text(heading, path.parent), path)
        if not path.exists():
            write_atomically(path, text)
            outcome.remarks.append(f"wrote {shown(path)}")
        elif path.read_bytes() != text.encode():
            advice = "delete it, or name another with --emit"
            outcome.problems.append(
                f"{shown(path)} holds other calls, and is left as it is; {advice}"
            )
    except OSError as error:
        outcome.problems.append(f"cannot write {shown(path)}: {error.strerror}")
    except UsageError as error:  # the results are still worth reporting
        outcome.problems.append(f"cannot write {shown(path)}: {error}")


def require_new_file(path: Path, option: str) -> None:
    """People edit descriptors, so none is ever replaced."""
    if path.suffix != ".py":
        raise UsageError(f"{option} must name a .py file, not {shown(path)}")
    if os.path.lexists(path):
        raise UsageError(f"{shown(path)} exists already; edit it, or name another with {option}")
    require_writable(path)


def require_writable(path: Path) -> None:
    try:
        probe(path)
    except OSError as error:
        raise UsageError(f"cannot write {shown(path)}: {error.strerror}") from None
