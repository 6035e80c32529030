"""How `check` and `merge` end: the report's files, its text and the exit status."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NoReturn, TypeVar

import click
from rich.console import Console

from compliance.cli.matrix import matrix
from compliance.diagnostics import text
from compliance.report import Report
from compliance.writers import outputs

PASSED, FAILED, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130
Command = TypeVar("Command", bound=Callable[..., Any])


def report_options(command: Command) -> Command:
    """Adds `--json FILE` and its siblings."""
    for name, summary in reversed(outputs.FORMATS.items()):
        command = click.option(f"--{name}", metavar="FILE", help=summary)(command)
    return command


def report_paths(flags: Mapping[str, str | None]) -> dict[str, Path]:
    """The files that those flags name, refused now if they cannot be written."""
    paths = outputs.requested(flags)
    outputs.ensure_writable(paths)
    return {name: path.absolute() for name, path in paths.items()}


def terminal(*, stderr: bool = False) -> Console | None:
    """A console for colour and tables, unless the stream is a pipe or NO_COLOR is set."""
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    fancy = console.is_terminal and not console.is_dumb_terminal
    return console if fancy and not os.environ.get("NO_COLOR") else None


def finish(report: Report, paths: Mapping[str, Path], *, interrupted: bool = False) -> NoReturn:
    try:
        outputs.write(report, paths)  # first, as a closed pipe would end the printing
    finally:
        if console := terminal():
            if report.results:
                console.print(matrix(report), "")
            console.print(text.styled(report), soft_wrap=True)
        else:
            click.echo(text.render(report))
    outputs.publish_to_github(report)
    sys.exit(INTERRUPTED if interrupted else PASSED if report.ok else FAILED)
