"""`compliance scan`."""

import functools
import operator
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compliance.cli.check import start_torch
from compliance.cli.gating import GatedRun, run_options, take_sigterm_as_interrupt
from compliance.cli.output import show
from compliance.diagnostics.escaping import visible
from compliance.errors import UsageError
from compliance.options import Subclass
from compliance.project import named_subclasses
from compliance.project.config import find_config
from compliance.project.files import probe, write_atomically
from compliance.project.paths import shown

if TYPE_CHECKING:
    from compliance.running.runner import Outcome
    from compliance.scan.session import Scan

TITLE = "The calls that `compliance scan"


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="PACKAGE|MODULE|NAMESPACE::...")
@click.option("--emit", type=Path, metavar="FILE.py", help="Write the calls as descriptors.")
@run_options
def scan(targets: tuple[str, ...], emit: Path | None, **given: Any) -> None:
    """Find a package's public functions and modules, work out how to call them, and check them.

    MODULE:NAME picks one of them, and NAMESPACE:: means operators, as in aten::. Here --under
    defaults to all. The code is run with made-up arguments, in workers and a scratch folder.
    """
    config = find_config()
    take_sigterm_as_interrupt()
    find = functools.partial(_subclass_in_worker, given["timeout"])
    run = GatedRun.read(given, config.for_scan(), find)
    if emit is not None:
        emit = emit.absolute()
        if not (emit.is_file() and emit.read_bytes().startswith(f'"""{TITLE}'.encode())):
            require_new_file(emit, "--emit")
    start_torch()  # only now, so that the mistakes above fail fast

    from compliance.running.pool import ask
    from compliance.running.runner import Runner, require_round_trips
    from compliance.scan.session import scanning

    with scanning(targets, config.root, run.timeout) as session:
        ops = session.ops(given["keyword"])
        scope = () if given["keyword"] or given["shard"] else session.listing.scope
        runner = Runner(run.settings, ops, is_scan=True, scope=scope)
        if run.settings.options.subclasses:
            ask(session.workspace.open, functools.partial(require_round_trips, run.settings))
        tasks = run.tasks(runner, ops)
        workspace = session.workspace_for(run.settings.options.under)
        with run.workers(workspace.open, tasks) as workers:
            found = session.run(tasks, workers)
        if emit and session.called and session.is_searched:
            _emit(emit, session, title(targets), found)
    try:
        show(*run.conclude(runner, found), interrupted=not found.complete)
    finally:
        click.echo(visible(session.summary))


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
        text = session.file_text(heading, path.parent)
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
