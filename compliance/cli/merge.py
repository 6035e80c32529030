"""`compliance merge`."""

from __future__ import annotations

import click

from compliance.cli.output import finish, report_options, report_paths
from compliance.running import merging
from compliance.writers import json


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="REPORT.json...")
@report_options
def merge(files: tuple[str, ...], **reports: str | None) -> None:
    """Join the JSON reports of shards, and gate on the whole.

    Every shard of the run must be there. With one report, this converts it to other formats.
    """
    report = merging.merge([(file, json.load(file)) for file in files])
    finish(report, report_paths(reports))
