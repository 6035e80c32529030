"""The Markdown report. Equal results give equal bytes, in whatever order they finished."""

import re
from collections import Counter
from collections.abc import Iterator

from compliance.diagnostics import counts, text, wording
from compliance.diagnostics.escaping import visible, visible_block
from compliance.diagnostics.grouping import by_cause
from compliance.diagnostics.matrix import Matrix, matrix_of
from compliance.diagnostics.ranking import HEADINGS, rankings
from compliance.model import Result, Run, Status, case_key

_FINDING_SECTIONS = {"error": "Failures", "warning": "Warnings", "expected": "Expected failures"}
_REASON_SECTIONS: dict[Status, str] = {
    "skipped": "Skipped",
    "passed": "Passed, with a note",
    "xfailed": "Failed as expected, with a note",
}
_MOST_NEW = 30
# An underscore inside a word is never emphasis.
_MARKUP = re.compile(r"[\\`*\[\]|~$#]|(?<![^\W_])_|_(?![^\W_])")


def render(report: Run) -> str:
    return "\n\n".join(blocks(report)) + "\n"


def blocks(report: Run) -> Iterator[str]:
    """The report in pieces, the most urgent first. It can be cut short after any of them."""
    results = sorted(report.results, key=case_key)
    yield "# Composite compliance"
    yield (
        f"**The gate {'passes' if report.ok else 'fails'}:** {wording.tally(report)} "
        f"({_prose(wording.scope(report))})."
    )
    if caveat := wording.caveat(report):
        yield f"> **Warning:** {caveat}."
    if results:
        yield _counts(results)
    if lines := [it for it in (*counts.covered(report), counts.systems_not_run(report)) if it]:
        yield "\n".join(f"- {_prose(line)}" for line in lines)
    for name, rows in rankings(results).items():
        body = [list(map(_prose, row)) for row in rows]
        table = _table([[*HEADINGS], ["---", "---:", "---", "---"], *body])
        yield f"**{_prose(name)}: what to write next**\n\n{table}"
    if matrix := matrix_of(results):
        yield from _matrix(matrix)
    yield from _section("Errors, crashes and stale entries", _verdicts(results))
    for level, title in _FINDING_SECTIONS.items():
        yield from _section(title, _findings(results, level))
    for status, title in _REASON_SECTIONS.items():
        yield from _section(title, _reasons(results, status))
    yield from _section("Not reached", _unreached(results))


def whats_new(report: Run) -> str:
    """What the expected failures do not list, in a line each."""
    results = sorted(report.results, key=case_key)
    errors = by_cause((r, f) for r in results for f in r.findings if wording.level(f) == "error")
    lines = []
    for group in errors:
        finding, checks = group.finding, wording.checks_in(it for it, _ in group.members)
        place = f" at {_code(location)}" if (location := wording.location(finding)) else ""
        broken = f"{wording.first_few(group.ops)} under {', '.join(checks)}: {finding.message}"
        lines.append(f"- {_code(visible(finding.rule))}{place} breaks {_prose(visible(broken))}")
    for result in (it for it in results if it.status in ("error", "crashed", "xpassed")):
        lines.append(f"- {result.status}: {_prose(wording.case_name(result))}")
    if len(lines) > _MOST_NEW:
        lines[_MOST_NEW:] = [f"- and {len(lines) - _MOST_NEW:,} more"]
    caveat = wording.caveat(report)
    nothing = f"Nothing is known, as {caveat}." if caveat else "Nothing."
    return "\n".join(["# New in this run", "", *(lines or [nothing])])


def _unreached(results: list[Result]) -> Iterator[str]:
    for result in results:
        if branches := counts.missed_branches(result):
            places = (
                f"- {_code(counts.place_of(it))} {_prose(visible(it.condition))}" for it in branches
            )
            yield "\n".join([f"**{_code(visible(result.op))}**", "", *places])


def _section(title: str, content: Iterator[str]) -> Iterator[str]:
    if first := next(content, None):
        yield f"## {title}\n\n{first}"
        yield from content


def _counts(results: list[Result]) -> str:
    found = Counter((result.check, result.status) for result in results)
    totals = Counter(result.status for result in results)
    statuses = [status for status in wording.STATUSES if totals[status]]
    rows = [["check", *statuses], ["---", *("---:" for _ in statuses)]]
    for check in wording.checks_in(results):
        rows.append([_prose(visible(check)), *(f"{found[check, s]:,}" for s in statuses)])
    rows.append(["**total**", *(f"{totals[status]:,}" for status in statuses)])
    return _table(rows)


def _matrix(matrix: Matrix) -> Iterator[str]:
    rows = [["op", *map(_prose, matrix.systems)], ["---", *(":---:" for _ in matrix.systems)]]
    for name, row in matrix.rows.items():
        pairs = zip(map(_prose, matrix.cells(name)), row, strict=True)
        rows.append(
            [_prose(name), *(f"**{cell}**" if it and not it.ok else cell for cell, it in pairs)]
        )
    if matrix.rows:
        yield _table(rows)
    yield from (f"{_prose(line)}." for line in matrix.remarks)


def _table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _verdicts(results: list[Result]) -> Iterator[str]:
    for result in filter(wording.needs_reason, results):
        reason = visible_block(result.reason or wording.NO_REASON)
        yield f"{_heading(result, result.status)}\n\n{_fenced(reason)}"


def _findings(results: list[Result], level: str) -> Iterator[str]:
    found = [(r, f) for r in results for f in r.findings if wording.level(f) == level]
    # Each expected failure has a reason of its own.
    shown = found if level == "expected" else [group.as_one() for group in by_cause(found)]
    for result, finding in shown:
        yield f"{_heading(result, finding.rule)}\n\n{_fenced(text.render_finding(result, finding))}"


def _reasons(results: list[Result], status: Status) -> Iterator[str]:
    for reason, group in wording.by_reason(results, status):
        lines = [f"**{wording.plural(len(group), 'result')}:** {_prose(visible(reason))}", ""]
        for check, ops in wording.ops_by_checks(group).items():
            lines.append(f"- {_code(check)}: {', '.join(map(_code, ops))}")
        yield "\n".join(lines)


def _heading(result: Result, label: str) -> str:
    rest = f"{visible(result.check)}{wording.setting(result)}: {visible(label)}"
    return f"### {_code(visible(result.op))}, {_prose(rest)}"


def _prose(line: str) -> str:
    """Escapes text that never begins a line, so only inline markup matters."""
    return _MARKUP.sub(r"\\\g<0>", line).replace("&", "&amp;").replace("<", "&lt;")


def _code(line: str) -> str:
    ticks = _ticks(line, 1)
    padding = " " if "`" in line or not line else ""
    return f"{ticks}{padding}{line}{padding}{ticks}"


def _fenced(block: str) -> str:
    ticks = _ticks(block, 3)
    return f"{ticks}text\n{block}\n{ticks}"


def _ticks(content: str, least: int) -> str:
    """A run of backticks that `content` cannot close."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", content))])
