"""Annotations and the step summary of GitHub Actions."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

from compliance.diagnostics import text, wording
from compliance.diagnostics.escaping import visible
from compliance.diagnostics.grouping import Group, by_cause, findings_in
from compliance.model import Run
from compliance.project import paths
from compliance.writers import markdown

_SHOWN = 10  # GitHub drops a step's annotations past this many of one level
_SUMMARY_BYTES = 1024 * 1024  # and the whole summary past this size
_CUT = "**The summary is cut short here.** `--markdown` and `--html` write the whole report.\n\n"


def publish(report: Run) -> None:
    encoding = sys.stdout.encoding or "utf-8"  # a Windows runner's lacks most characters
    for line in _annotations(report):
        print(line.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    if path := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(path).open("ab") as file:
                file.write(_step_summary(report, _SUMMARY_BYTES - file.tell()))
        except OSError as error:
            # The verdict stands without it.
            print(f"warning: cannot write the step summary: {error}", file=sys.stderr)


def _annotations(report: Run) -> Iterator[str]:
    """One workflow command for each thing to act on, as far as GitHub would show them."""
    commands: dict[str, list[str]] = {"error": [], "warning": []}
    if caveat := wording.caveat(report):
        commands["error"].append(_command("error", caveat, title="compliance"))
    for group in by_cause(pair for pair in findings_in(report.results) if not pair[1].expected):
        commands[group.finding.severity].append(_annotation(group))
    for result in filter(wording.needs_reason, report.results):
        title = f"{result.status}: {wording.case_name(result)}"
        commands["error"].append(_command("error", text.render_verdict(result), title=title))
    for level, lines in commands.items():
        if len(lines) > _SHOWN:
            rest = f"{len(lines) - _SHOWN + 1:,} more {level}s are in the log and the summary"
            lines[_SHOWN - 1 :] = [_command(level, rest, title="compliance")]
        yield from lines


def _step_summary(report: Run, room: int) -> bytes:
    """As much of the Markdown report as fits in `room` bytes."""
    content = bytearray(b"\n")  # ends whatever the step wrote before
    for block in (markdown.whats_new(report), *markdown.blocks(report)):
        data = f"{block}\n\n".encode()
        if len(content) + len(data) + len(_CUT) > room:
            content += _CUT.encode()
            break
        content += data
    return bytes(content) if len(content) <= room else b""


def _annotation(group: Group) -> str:
    result, finding = group.as_one()
    place: dict[str, object] = {}
    if finding.file and (file := paths.from_repository(finding.file)):
        place["file"] = visible(file)
        if finding.line:
            place["line"] = finding.line
            if finding.columns:
                place.update(col=finding.columns[0] + 1, endColumn=finding.columns[1])
    title = f"{visible(finding.rule)}: {group.broken}"
    return _command(finding.severity, text.render_finding(result, finding), **place, title=title)


def _command(level: str, message: str, **properties: object) -> str:
    listed = ",".join(
        f"{name}={_escape(str(value)).replace(':', '%3A').replace(',', '%2C')}"
        for name, value in properties.items()
    )
    return f"::{level} {listed}::{_escape(message)}"


def _escape(value: str) -> str:
    return value.replace("%", "%25").replace("\r", "%0D").replace("\n", "%0A")
