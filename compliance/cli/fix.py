"""`compliance fix`."""

import click

from compliance.errors import UsageError


@click.command(hidden=True)
def fix() -> None:
    raise UsageError("`fix` is not built yet")
