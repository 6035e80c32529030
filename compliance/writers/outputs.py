"""The table of report formats, and where reports go."""

import importlib
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from compliance.errors import UsageError
from compliance.model import Run
from compliance.project import files
from compliance.project.paths import shown

# Each name is a module here with `render(report) -> str`, imported only when it is asked for.
FORMATS = {
    "json": "Write every result as JSON, for scripts and `compliance merge`.",
    "junit": "Write JUnit XML, for a CI server's test view.",
    "sarif": "Write SARIF 2.1.0, for code scanning.",
    "markdown": "Write the counts, findings and skips as Markdown.",
    "html": "Write one self-contained HTML page.",
}
_SOURCES = re.compile(r"(?i)\.(py[iwx]?|ipynb|c|cc|cpp|cuh?|h|hpp|sh|toml|cfg|ini|ya?ml)")


def requested(
    flags: Mapping[str, str | None], here: Path, inputs: Sequence[Path] = ()
) -> dict[str, Path]:
    """The files that the flags name, by format. None may replace code, settings or `inputs`."""
    typed = {name: path for name in FORMATS if (path := flags.get(name)) is not None}
    for name, path in typed.items():
        if path == "-":
            raise UsageError("a report needs a file name, not '-'")
        real = Path(os.path.realpath(here / path))
        is_input = str(real) in map(os.path.realpath, inputs)
        if is_input or any(_SOURCES.fullmatch(each.suffix) for each in (Path(path), real)):
            raise UsageError(
                f"the {name} report would replace {path}, which is a source or settings file; "
                "the flag takes the name of the report"
            )
    return {name: here / path for name, path in typed.items()}


def ensure_writable(paths: Mapping[str, Path]) -> None:
    """Refuses, before a run starts, the paths that `write` would fail on."""
    taken: dict[str, str] = {}
    for name, path in paths.items():
        try:
            files.probe(path)
        except OSError as error:
            raise UsageError(_cannot_write(name, path, error)) from None
        first = taken.setdefault(os.path.realpath(path), name)
        if first != name and not files.is_stream(path):
            both = f"the {first} and {name} reports would both be written"
            raise UsageError(f"{both} to {shown(path)}")


def write(report: Run, paths: Mapping[str, Path]) -> list[str]:
    """Writes each format, and says why any could not be. That one does not cost the others."""
    problems = []
    for name, path in paths.items():
        writer = importlib.import_module(f"compliance.writers.{name}")
        try:
            files.write_atomically(path, writer.render(report))
        except OSError as error:
            problems.append(_cannot_write(name, path, error))
    return problems


def publish_to_github(report: Run) -> None:
    """Under GitHub Actions, prints annotations and adds to the step summary."""
    if os.environ.get("GITHUB_ACTIONS") == "true":
        from compliance.writers import github

        github.publish(report)


def _cannot_write(name: str, path: Path, error: OSError) -> str:
    return f"cannot write the {name} report to {shown(path)}: {error.strerror or error}"
