"""The table of report formats, and where reports go."""

from __future__ import annotations

import importlib
import os
from collections.abc import Mapping
from pathlib import Path

from compliance.errors import UsageError, unknown
from compliance.project import files
from compliance.report import Report

# Each name is a module here with `render(report) -> str`, imported only when it is asked for.
FORMATS = {
    "json": "Write every result as JSON, for scripts and `compliance merge`.",
    "junit": "Write JUnit XML, for a CI server's test view.",
    "sarif": "Write SARIF 2.1.0, for code scanning.",
    "markdown": "Write the counts, findings and skips as Markdown.",
    "html": "Write one self-contained HTML page.",
}


def requested(flags: Mapping[str, str | None]) -> dict[str, Path]:
    """The files that the flags name, by format."""
    paths = {name: Path(typed) for name, typed in flags.items() if typed is not None}
    if Path("-") in paths.values():
        raise UsageError("a report needs a file name, not '-'")
    return paths


def ensure_writable(paths: Mapping[str, Path]) -> None:
    """Refuses, before a run starts, the paths that `write` would fail on."""
    taken: dict[str, str] = {}
    for name, path in paths.items():
        if name not in FORMATS:
            raise UsageError(unknown("report format", name, FORMATS))
        try:
            files.probe(path)
        except OSError as error:
            raise UsageError(_cannot_write(name, path, error)) from None
        first = taken.setdefault(os.path.realpath(path), name)
        if first != name and not files.is_stream(path):
            raise UsageError(f"the {first} and {name} reports would both be written to {path}")


def write(report: Report, paths: Mapping[str, Path]) -> None:
    """Writes each format. One that cannot be written does not cost the others."""
    problems = []
    for name, path in paths.items():
        writer = importlib.import_module(f"compliance.writers.{name}")
        try:
            files.write_atomically(path, writer.render(report))
        except OSError as error:
            problems.append(_cannot_write(name, path, error))
    if problems:
        raise UsageError("; ".join(problems))


def publish_to_github(report: Report) -> None:
    """Under GitHub Actions, prints annotations and adds to the step summary."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from compliance.writers import github

        github.publish(report)


def _cannot_write(name: str, path: Path, error: OSError) -> str:
    return f"cannot write the {name} report to {path}: {error.strerror or error}"
