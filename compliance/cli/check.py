"""`compliance check`: its flags."""

from __future__ import annotations

from pathlib import Path

import click

from compliance.checklist import CHECKS
from compliance.cli.output import report_options, report_paths
from compliance.errors import UsageError, located
from compliance.options import (
    DEFAULT_DEVICE,
    DEFAULT_DTYPE,
    MIXINGS,
    check_names,
    dtype_name,
    reason_to_accept,
    words,
)
from compliance.project.config import find_config
from compliance.project.importing import refuse_shadowing
from compliance.project.selection import Shard

keyword_option = click.option(
    "-k",
    "keyword",
    metavar="EXPR",
    help="Only ops whose name matches, as in pytest: 'elu and not gelu'.",
)


@click.command(context_settings={"show_default": True})
@click.argument("targets", nargs=-1, metavar="[TARGET]...")
@keyword_option
@click.option(
    "--checks",
    metavar="A,B",
    multiple=True,
    help=f"The checks to run, or 'all': {', '.join(CHECKS)}.  "
    f"[default: {', '.join(c.name for c in CHECKS.values() if c.by_default)}, "
    "and those that an op declares]",
)
@click.option(
    "--device", metavar="D,E", multiple=True, default=[DEFAULT_DEVICE], help="Devices to run on."
)
@click.option(
    "--dtype", metavar="T,U", multiple=True, default=[DEFAULT_DTYPE], help="Dtypes of the samples."
)
@click.option("--seed", type=int, default=0, metavar="N", help="Seeds samples and cotangents.")
@click.option("--sample", type=int, metavar="N", help="Only sample N of each op, counted from 1.")
@click.option(
    "--search", type=int, default=0, metavar="N", help="Also try N examples of each op's strategy."
)
@click.option(
    "--mixing",
    type=click.Choice(MIXINGS, case_sensitive=False),
    default=MIXINGS[0],
    help="Which mixes of plain and wrapped tensors to run.",
)
@click.option(
    "-j", "--jobs", type=int, metavar="N", help="Worker processes.  [default: the usable cores]"
)
@click.option(
    "--timeout", type=float, default=300, metavar="S", help="Seconds for each check; 0: no limit."
)
@click.option("--shard", metavar="I/N", help="Run part I of N; `compliance merge` joins them.")
@click.option(
    "--expected-failures",
    type=click.Path(dir_okay=False, path_type=Path),
    help="The list of known faults.  [default: expected-failures.toml, beside pyproject.toml]",
)
@click.option("--accept", is_flag=True, help="Add new faults to that list, and drop stale entries.")
@click.option("--reason", metavar="TEXT", help="Why the accepted faults are expected.")
@report_options
def check(
    targets: tuple[str, ...],
    keyword: str | None,
    checks: tuple[str, ...],
    device: tuple[str, ...],
    dtype: tuple[str, ...],
    seed: int,
    sample: int | None,
    search: int,
    mixing: str,
    jobs: int | None,
    timeout: float,
    shard: str | None,
    expected_failures: Path | None,
    accept: bool,
    reason: str | None,
    **reports: str | None,
) -> None:
    """Run the checks on ops, and gate on what they find.

    A TARGET is a file, a folder or a module that holds OpInfos, and may end in :NAME to pick one
    op or variable. The default is `targets` in [tool.compliance], or else opinfo.catalog.
    """
    accept_because = reason_to_accept(accept, reason, "--")
    if jobs is not None and jobs < 1:
        raise UsageError(f"-j must be 1 or more, not {jobs}")
    if not timeout >= 0:
        raise UsageError(f"--timeout must be a number of seconds from 0 up, not {timeout:g}")
    if expected_failures and not accept and not expected_failures.exists():
        raise UsageError(f"--expected-failures {expected_failures}: no such file")
    config = find_config()
    selected = check_names(",".join(checks)) if checks else config.checks
    options = config.options(seed=seed, sample=sample, search=search, mixing=mixing)
    with located("--dtype"):
        dtypes = [dtype_name(word) for word in words(dtype)]
    with located("--device"):
        devices = words(device)
    part = None if shard is None else Shard.parse(shard)
    paths = report_paths(reports)
    start_torch()  # only now, so that the mistakes above fail fast

    from compliance.cli.session import Request, run

    request = Request(
        config=config,
        targets=targets,
        keyword=keyword,
        checks=selected,
        devices=devices,
        dtypes=dtypes,
        options=options,
        jobs=jobs,
        timeout=timeout,
        shard=part,
        expected_failures=expected_failures and expected_failures.absolute(),
        accept_because=accept_because,
    )
    run(request, paths)


def start_torch() -> None:
    """Imports torch and our other packages, unless that would end in a traceback."""
    refuse_shadowing()

    from compliance.project.devices import require_supported_torch

    require_supported_torch()
