"""`compliance list`."""

import click

from compliance.checklist import checks_for
from compliance.cli.gating import keyword_option
from compliance.diagnostics.escaping import visible
from compliance.project.config import find_config
from compliance.project.devices import start_torch


@click.command("list")
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@keyword_option
def list_ops(targets: tuple[str, ...], keyword: str | None) -> None:
    """List ops, each with its target and the checks that it gets."""
    config = find_config()
    start_torch()

    from compliance.project.targets import load_targets

    under = config.systems()["under"]
    rows = [
        (visible(op.name), visible(target), ",".join(checks_for(op, config.checks, under)))
        for op, target in load_targets(targets, config).matching(keyword).items()
    ]
    name_width, target_width = (max(len(row[column]) for row in rows) for column in (0, 1))
    for name, target, checks in rows:
        click.echo(f"{name:{name_width}}  {target:{target_width}}  {checks}")
