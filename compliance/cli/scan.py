"""`compliance scan`."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from compliance.checklist import SYSTEMS
from compliance.cli.check import start_torch
from compliance.cli.gating import GatedRun, run_options
from compliance.cli.output import show
from compliance.diagnostics.escaping import visible
from compliance.errors import UsageError
from compliance.project.config import Config, find_config
from compliance.project.files import probe, write_atomically
from compliance.project.paths import shown
from compliance.running.flags import TIMEOUT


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
    run = GatedRun.read(given, replace(config, under=config.under or tuple(SYSTEMS)))
    if emit is not None:
        require_new_file(emit := emit.absolute(), "--emit")
    start_torch()  # only now, so that the mistakes above fail fast

    from compliance.running.pool import Workers
    from compliance.running.runner import Runner
    from compliance.scan.session import scanning

    with scanning(targets, config.root, run.timeout) as session:
        ops = session.ops(given["keyword"])
        runner = Runner(run.settings, ops)
        tasks = list(map(session.task_for, run.tasks(runner, ops)))
        found = run.run(runner, tasks, Workers(session.reload, run.timeout, follow=session.follow))
    found.results = list(session.with_remarks(found.results))
    if (
        emit
        and session.called
        and len(session.found) == len({task.op for task in tasks} & session.names)
    ):
        try:
            write_atomically(emit, session.file_text(emit.parent))
            found.remarks.append(f"wrote {shown(emit)}")
        except OSError as error:
            found.problems.append(f"cannot write {shown(emit)}: {error.strerror}")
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
    write_atomically(path, session.file_text(path.parent))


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
