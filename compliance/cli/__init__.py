"""The `compliance` command. A command imports torch only once it runs, and only if it must."""

import io
import sys

import click

from compliance.cli.check import check
from compliance.cli.explain import explain
from compliance.cli.fix import fix
from compliance.cli.init import init
from compliance.cli.listing import list_ops
from compliance.cli.merge import merge
from compliance.cli.output import BAD_USAGE, INTERRUPTED
from compliance.cli.scan import scan
from compliance.diagnostics.escaping import visible_lines
from compliance.errors import UsageError
from compliance.project.paths import installed_version


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        if isinstance(sys.stdout, io.TextIOWrapper):  # an op's name must not crash an ASCII pipe
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except UsageError as error:
            click.echo("\n".join(visible_lines(f"error: {error}")), err=True)
            ctx.exit(BAD_USAGE)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            ctx.exit(INTERRUPTED)


@click.group(
    cls=_Commands,
    commands=[scan, check, fix, list_ops, explain, merge, init],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 the gate passes, 1 it fails, 2 bad usage or configuration, "
    "130 interrupted.",
)
@click.version_option(installed_version() or "unknown (not installed)", prog_name="compliance")
def main() -> None:
    """Check that PyTorch ops still work when some of their tensors are subclasses."""
