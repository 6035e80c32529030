"""`compliance check`."""

import functools
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from compliance.cli.gating import GatedRun, run_options
from compliance.cli.progress import Bar
from compliance.project.config import find_config
from compliance.project.devices import start_torch

if TYPE_CHECKING:
    from compliance.project.targets import Loaded
    from compliance.running.cache.inputs import Inputs
    from compliance.running.pool import Workers


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@run_options
def check(targets: tuple[str, ...], **given: Any) -> None:
    """Run the checks on ops, and gate on what they find.

    A TARGET is a file, a folder or a module that holds OpInfos, and may end in :NAME to pick one
    op or variable. The default is `targets` in [tool.compliance], or else opinfo.catalog.
    """
    run = GatedRun.read(given, config := find_config())

    from compliance.project.listed import Listed
    from compliance.running.cache import inputs
    from compliance.running.runner import Runner

    cache, bar = run.cache("check", targets, config.targets), Bar()

    @functools.cache
    def load() -> "tuple[Loaded, Inputs]":
        """Only if something must run."""
        with bar.importing(" ".join(targets or config.targets) or "the catalog"):
            start_torch()

            from compliance.project.targets import load_targets

            action = functools.partial(load_targets, targets, config)
            return inputs.recorded(action) if cache else (action(), inputs.Inputs())

    def start() -> "Workers":
        loaded = {op.name: op for op in load()[0].ops}

        from compliance.project.targets import load_again

        workers = run.workers(bar, tasks, functools.partial(load_again, targets, config))
        return replace(workers, loaded=loaded)

    with bar:
        if cache and (kept := cache.listing()):
            listed = Listed.from_data(kept)
        else:
            listed = load()[0].listed()
            if cache:
                cache.keep_listing(listed.as_data(), load()[1])
        runner = Runner(run.settings, listed.ops)
        if listed.all_targets and not given["keyword"]:
            runner.gate.require_known_ops()
        tasks = run.tasks(runner, listed.matching(given["keyword"]))
        if listed.notice:
            click.echo(f"note: {listed.notice}", err=True)
        found = runner.run_or_reuse(tasks, start, cache)
    run.conclude(runner, found, cache)
