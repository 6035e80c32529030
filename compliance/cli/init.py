"""`compliance init`."""

import os
import shlex
from pathlib import Path

import click

from compliance.cli.check import start_torch
from compliance.diagnostics.escaping import visible
from compliance.errors import UsageError
from compliance.project.config import Config, find_config
from compliance.project.files import probe, write_atomically
from compliance.project.paths import shown
from compliance.starter.project import with_target


@click.command()
@click.argument("target")
@click.option("-o", "--output", type=Path, metavar="FILE", help="Default: NAME_opinfo.py.")
def init(target: str, output: Path | None) -> None:
    """Write a starter descriptor for an op, and list it in pyproject.toml.

    TARGET is FILE.py:NAME or MODULE:NAME, and names a function, a Function, a module or its class,
    or a custom op. The op is called with guessed arguments, to find some that work.
    """
    if output is not None and output.suffix != ".py":
        raise UsageError(f"--output must name a .py file, not {output}")
    config = find_config()
    start_torch()  # only now, so that the mistakes above fail fast

    from compliance.starter.source import starter_source
    from compliance.starter.subject import find_subject
    from compliance.starter.trials import find_calls

    subject = find_subject(target, config.root)
    path = (output or Path(f"{subject.name.replace('.', '_').lower()}_opinfo.py")).absolute()
    if os.path.lexists(path):
        raise UsageError(f"{shown(path)} exists already; edit it, or name another with --output")
    for each in (path, config.root / "pyproject.toml"):
        try:
            probe(each)
        except OSError as error:
            raise UsageError(f"cannot write {shown(each)}: {error.strerror}") from None
    calls = find_calls(subject)
    write_atomically(path, starter_source(subject, calls, path.parent, config.root))
    click.echo(f"wrote {visible(shown(path))}")
    click.echo(visible(_list_in_project(path, config)))
    command = shlex.join(["compliance", "check", shown(path)])
    if calls.problem:
        click.echo(f"warning: no guessed call works: {visible(calls.problem)}", err=True)
        click.echo(f"correct the arguments in `samples`, then run: {visible(command)}")
    else:
        click.echo(f"now run: {visible(command)}")


def _list_in_project(path: Path, config: Config) -> str:
    project = config.root / "pyproject.toml"
    if any(path.resolve().is_relative_to((config.root / t).resolve()) for t in config.targets):
        return f"`targets` in {shown(project)} covers it already"
    target = Path(os.path.relpath(path, config.root)).as_posix()
    if (text := with_target(project, target)) is None:
        return f"add {target!r} to `targets` in [tool.compliance] of {shown(project)} yourself"
    write_atomically(project, text)
    return f"added it to `targets` in [tool.compliance] of {shown(project)}"
