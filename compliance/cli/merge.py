"""`compliance merge`."""

from pathlib import Path

import click

from compliance.cli.output import flag_options, show, verbose_option
from compliance.running import merging
from compliance.running.flags import REPORT_FLAGS
from compliance.writers import json, outputs


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="REPORT.json...")
@flag_options(*REPORT_FLAGS)
@verbose_option
def merge(files: tuple[str, ...], verbose: bool, **reports: str | None) -> None:
    """Join the JSON reports of shards, and gate on the whole.

    Every shard of the run must be there. With one report, this converts it to other formats.
    """
    report = merging.merge([(file, json.load(file)) for file in files])
    paths = outputs.requested(reports, Path.cwd())
    outputs.ensure_writable(paths)
    show(report, outputs.write(report, paths), {} if verbose else None)
