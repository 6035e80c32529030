"""`compliance scan`."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from compliance.cli.check import start_torch
from compliance.cli.gating import GatedRun, run_options
from compliance.cli.output import show
from compliance.diagnostics.escaping import visible
from compliance.errors import UsageError
from compliance.project.config import Config, find_config
from compliance.project.files import probe, write_atomically
from compliance.project.paths import shown
from compliance.running.flags import TIMEOUT

if TYPE_CHECKING:
    from compliance.running.runner import Outcome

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
    run = GatedRun.read(given, config.for_scan())
    if emit is not None:
        emit = emit.absolute()
        if not (emit.is_file() and emit.read_bytes().startswith(f'"""{TITLE}'.encode())):
            require_new_file(emit, "--emit")
    start_torch()  # only now, so that the mistakes above fail fast

    from compliance.running.pool import Workers
    from compliance.running.runner import Runner
    from compliance.scan.session import scanning

    with scanning(targets, config.root, run.timeout) as session:
        ops = session.ops(given["keyword"])
        scope = () if given["keyword"] or given["shard"] else session.scope
        runner = Runner(run.settings, ops, is_scan=True, scope=scope)
        tasks = list(map(session.task_for, run.tasks(runner, ops)))
        found = run.run(runner, tasks, Workers(session.reload, run.timeout, follow=session.follow))
    found.results = list(session.with_remarks(found.results))
    if emit and session.called and session.is_searched:
        _emit(emit, session.file_text(_title(targets), emit.parent), found)
    try:
        show(*run.conclude(runner, found), interrupted=not found.complete)
    finally:
        click.echo(visible(session.summary))


def write_descriptors(
    targets: Sequence[str], keyword: str | None, config: Config, path: Path
) -> None:
    """What `--emit` writes, without checking anything."""
    from compliance.scan.session import scanning

    with scanning(targets, config.root, TIMEOUT.default) as session:
        session.ops(keyword)
        session.find_all()
    if not session.called:
        raise UsageError(f"{session.summary}; `compliance scan` says why")
    write_atomically(path, session.file_text(_title(targets), path.parent))


def _title(targets: Sequence[str]) -> str:
    return f"{TITLE} {' '.join(targets)}` found."


def _emit(path: Path, text: str, outcome: "Outcome") -> None:
    try:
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
