"""`compliance check`."""

import functools
from dataclasses import replace
from typing import Any

import click

from compliance.cli.gating import GatedRun, run_options
from compliance.cli.output import show
from compliance.project.config import find_config
from compliance.project.importing import refuse_shadowing


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@run_options
def check(targets: tuple[str, ...], **given: Any) -> None:
    """Run the checks on ops, and gate on what they find.

    A TARGET is a file, a folder or a module that holds OpInfos, and may end in :NAME to pick one
    op or variable. The default is `targets` in [tool.compliance], or else opinfo.catalog.
    """
    run = GatedRun.read(given, config := find_config())
    start_torch()  # only now, so that the mistakes above fail fast

    from compliance.project.targets import load_again, load_targets
    from compliance.running.runner import Runner

    loaded = load_targets(targets, config)
    runner = Runner(run.settings, loaded.known)
    if loaded.all_targets and not given["keyword"]:
        runner.gate.require_known_ops()
    tasks = run.tasks(runner, loaded.matching(given["keyword"]))
    if loaded.notice:
        click.echo(f"note: {loaded.notice}", err=True)
    with run.workers(functools.partial(load_again, targets, config), tasks) as workers:
        found = runner.run(tasks, replace(workers, loaded={op.name: op for op in loaded.ops}))
    show(*run.conclude(runner, found), interrupted=not found.complete)


def start_torch() -> None:
    """Imports torch and our other packages, unless that would end in a traceback."""
    refuse_shadowing()

    from compliance.project.devices import require_supported_torch

    require_supported_torch()
