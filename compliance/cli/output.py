"""What `check` and `merge` share: their flags, the report's text and the exit status."""

import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeVar

import click
from rich.console import Console
from rich.text import Text

from compliance.checklist import CHECKS
from compliance.cli.matrix import matrix
from compliance.diagnostics import text
from compliance.diagnostics.wording import plural
from compliance.errors import UsageError
from compliance.fix.table import count_repairable
from compliance.report import Report
from compliance.running.flags import Flag
from compliance.writers import outputs

PASSED, FAILED, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130
Command = TypeVar("Command", bound=Callable[..., object])


def flag_options(*flags: Flag) -> Callable[[Command], Command]:
    def add(command: Command) -> Command:
        for flag in reversed(flags):
            settings: dict[str, Any] = {"type": flag.type, "default": flag.default}
            if flag.type is list:
                settings = {"multiple": True, "callback": lambda _, __, values: values or None}
            elif flag.type is bool:
                settings = {"is_flag": True}
            settings |= {"metavar": flag.metavar, "help": flag.help}
            option = click.option(f"--{flag.name}", **settings)
            command = option(command)
        return command

    return add


def terminal(*, stderr: bool = False) -> Console | None:
    """A console for colour and tables, unless the stream is a pipe or NO_COLOR is set."""
    console = Console(stderr=stderr, highlight=False, markup=False, emoji=False)
    fancy = console.is_terminal and not console.is_dumb_terminal
    return console if fancy and not os.environ.get("NO_COLOR") else None


def show(report: Report, problems: Sequence[str], *, interrupted: bool = False) -> NoReturn:
    """It comes after the files are written, as a closed pipe would end the printing."""
    styled = _with_repairs_counted(text.styled(report), report)
    if console := terminal():
        if report.results and all(result.check in CHECKS for result in report.results):
            console.print(matrix(report), "")
        console.print(styled, soft_wrap=True)
    else:
        click.echo(styled.plain)
    outputs.publish_to_github(report)
    if problems:
        raise UsageError("; ".join(problems))
    sys.exit(INTERRUPTED if interrupted else PASSED if report.ok else FAILED)


def _with_repairs_counted(styled: Text, report: Report) -> Text:
    """Above the summary, which stays the last line."""
    repairable, total = count_repairable(report)
    if not repairable:
        return styled
    last = styled.plain.rfind("\n") + 1
    line = f"`compliance fix` may repair {repairable:,} of {plural(total, 'finding')}\n"
    return Text.assemble(styled[:last], line, styled[last:])
