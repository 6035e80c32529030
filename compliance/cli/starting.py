"""`compliance init --scan`: from nothing to a gate that passes."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

import click

from compliance.cli.output import PASSED, show
from compliance.cli.scan import require_writable, run_scan, scan
from compliance.diagnostics import counts
from compliance.diagnostics.escaping import visible
from compliance.project.adding import with_target
from compliance.project.config import Config, find_config, is_path
from compliance.project.files import write_atomically
from compliance.project.paths import shown

_REASON = "it was there when the gate was set up"
_IN_CI = """
The gate passes, and only a new fault will fail it. Commit both files. `compliance scan -v` shows
the known faults, and `compliance fix --scan` repairs some. Then have CI run:

    compliance scan{also}

On GitHub, this step does that, and keeps results between runs:

    - uses: OWNER/composite-compliance@REF"""


def start_gate(targets: Sequence[str]) -> NoReturn:
    """The settings are written last, so that a target which cannot be scanned leaves none."""
    config = find_config()
    require_writable(config.root / "pyproject.toml")
    context = scan.make_context("scan", ["--accept", "--reason", _REASON])
    whole = tuple(dict.fromkeys([*config.to_scan(), *targets]))
    run, runner, found, cache = run_scan(whole, config, context.params)
    report, outcome = run.settle(runner, found, cache, whole)
    if found.complete and any(it.skip_kind is None for it in report.results):
        for target in (it for it in targets if it not in config.to_scan()):
            click.echo(visible(_list_in_project(target, config)), err=True)
    if not report.ok or outcome.problems:  # a crash cannot be accepted
        show(report, outcome.problems, interrupted=not found.complete)
    click.echo("\n".join([*counts.left_out(report), *counts.covered(report)]))
    click.echo(_IN_CI.format(also="\n    compliance check" if config.targets else ""))
    sys.exit(PASSED)


def _list_in_project(target: str, config: Config) -> str:
    project = config.root / "pyproject.toml"
    if is_path(target.partition(":")[0]) and Path.cwd() != config.root:
        target = f"./{Path(os.path.relpath(target, config.root)).as_posix()}"
    if (text := with_target(project, "scan", target)) is None:
        return f"add {target!r} to `scan` in [tool.compliance] of {shown(project)} yourself"
    write_atomically(project, text)
    return f"{shown(project)}: added {target!r} to `scan` in [tool.compliance]"
