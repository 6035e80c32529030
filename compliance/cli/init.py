"""`compliance init`."""

import os
import shlex
from dataclasses import replace
from pathlib import Path

import click

from compliance.cli.scan import require_new_file, require_writable, warn_of_caveats
from compliance.cli.starting import start_gate
from compliance.diagnostics.escaping import visible
from compliance.errors import UsageError
from compliance.project.adding import with_target
from compliance.project.config import Config, find_config
from compliance.project.devices import start_torch
from compliance.project.files import write_atomically
from compliance.project.formatting import tidied
from compliance.project.paths import shown
from compliance.running.flags import DEFAULT_TIMEOUT


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="TARGET...")
@click.option("-o", "--output", type=Path, metavar="FILE", help="Default: NAME_opinfo.py.")
@click.option("--scan", is_flag=True, help="Set up a gate on a scan of these packages.")
def init(targets: tuple[str, ...], output: Path | None, scan: bool) -> None:
    """Set up a gate on a scan, or write a starter descriptor for an op.

    With --scan, each TARGET is a package. It is listed in pyproject.toml and scanned, and what
    fails today is recorded as expected, so that only new faults fail.

    Otherwise TARGET is FILE.py:NAME or MODULE:NAME, and names a function, a Function, a module or
    its class, or a custom op. The op is called with guessed arguments, to find some that work.
    """
    if scan and output is not None:
        raise UsageError("--output names a descriptor's file, and --scan writes none")
    if scan:
        start_gate(targets)
    if len(targets) > 1:
        raise UsageError("name one op, or give --scan for packages")
    (target,) = targets
    if output is not None and output.suffix != ".py":
        raise UsageError(f"--output must name a .py file, not {output}")
    config = find_config()
    start_torch()  # only now, so that the mistakes above fail fast

    from compliance.scan.records import Call
    from compliance.scan.session import scanning

    warn_of_caveats()
    with scanning([target], config.root, DEFAULT_TIMEOUT, one_op=True) as session:
        (name,) = session.listing.callees
        path = (output or Path(f"{name.replace('.', '_').lower()}_opinfo.py")).absolute()
        require_new_file(path, "--output")
        require_writable(config.root / "pyproject.toml")
        (found,) = session.find_all()
        guessed = replace(found, calls=found.calls or (Call((), ()),), problem=None)
        title = f"Describes {name} for `compliance check`."
        write_atomically(path, tidied(session.file_text(title, path.parent, [guessed]), path))
    click.echo(f"wrote {visible(shown(path))}")
    click.echo(visible(_list_in_project(path, config)))
    command = shlex.join(["compliance", "check", shown(path)])
    if found.problem:
        click.echo(f"warning: no guessed call works: {visible(found.problem)}", err=True)
        click.echo(f"correct the arguments in `samples`, then run: {visible(command)}")
    else:
        click.echo(f"now run: {visible(command)}")


def _list_in_project(path: Path, config: Config) -> str:
    project = config.root / "pyproject.toml"
    if any(path.resolve().is_relative_to((config.root / t).resolve()) for t in config.targets):
        return f"`targets` in {shown(project)} covers it already"
    target = Path(os.path.relpath(path, config.root)).as_posix()
    if (text := with_target(project, "targets", target)) is None:
        return f"add {target!r} to `targets` in [tool.compliance] of {shown(project)} yourself"
    write_atomically(project, text)
    return f"added it to `targets` in [tool.compliance] of {shown(project)}"
