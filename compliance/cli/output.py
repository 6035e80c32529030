"""What `check` and `merge` share: their flags, the report's text and the exit status."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

import click
from rich.console import Console

from compliance.checklist import CHECKS
from compliance.cli.matrix import matrix
from compliance.diagnostics import terminal as diagnostics
from compliance.diagnostics.escaping import visible
from compliance.diagnostics.grouping import by_cause, findings_in
from compliance.diagnostics.wording import level, plural
from compliance.errors import UsageError
from compliance.fix.table import count_repairable
from compliance.report import Report
from compliance.running.flags import Flag
from compliance.writers import outputs

PASSED, FAILED, BAD_USAGE, INTERRUPTED = 0, 1, 2, 130
Command = TypeVar("Command", bound=Callable[..., object])
verbose_option = click.option(
    "-v", "--verbose", is_flag=True, help="Print what the short report only counts."
)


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


def show(
    report: Report,
    problems: Sequence[str],
    reruns: Mapping[str, str] | None = None,
    *,
    interrupted: bool = False,
) -> NoReturn:
    """The short report, or with `reruns` all of it. Then it exits.

    It comes after the files are written, as a closed pipe would end the printing.
    """
    width, advice = shutil.get_terminal_size((0, 0)).columns or None, _advice(report)
    if reruns is None:
        styled = diagnostics.short(report, width, advice)
    else:
        styled = diagnostics.full(report, width, advice, reruns)
    if console := terminal():
        has_only_checks = report.results and all(it.check in CHECKS for it in report.results)
        if has_only_checks and reruns is not None:
            console.print(matrix(report), "")
        console.print(styled, soft_wrap=True)
    else:
        click.echo(styled.plain)
    outputs.publish_to_github(report)
    if problems:
        raise UsageError("; ".join(problems))
    sys.exit(INTERRUPTED if interrupted else PASSED if report.ok else FAILED)


def _advice(report: Report) -> list[str]:
    """The command to run next, if there is a finding to act on."""
    errors = by_cause(it for it in findings_in(report.results) if level(it[1]) == "error")
    if not errors:
        return []
    repairable, total = count_repairable(report)
    if not repairable:
        return [visible(f"next: compliance explain {errors[0].finding.rule}")]
    scans = [word for target in report.scanned for word in ("--scan", target)]
    targets = [] if scans else click.get_current_context().params.get("targets", ())
    command = shlex.join(["compliance", "fix", *scans, *targets, "--diff"])
    count = f"`compliance fix` may repair {repairable:,} of {plural(total, 'finding')}"
    return [count, visible(f"next: {command}")]
