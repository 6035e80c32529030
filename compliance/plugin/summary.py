"""The plugin's section of pytest's terminal summary."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

import pytest

from compliance.checklist import CHECKS
from compliance.diagnostics import text, wording
from compliance.diagnostics.escaping import visible, visible_block
from compliance.diagnostics.grouping import by_cause
from compliance.model import Result
from compliance.plugin.conclusion import Conclusion

_MOST_REPEATS = 2


def summarize(end: Conclusion, terminal: pytest.TerminalReporter) -> None:
    terminal.section("compliance")
    # The errors of cases that ran as tests are in pytest's own list of failures.
    warned = [(r, f) for r in end.tested for f in r.findings if wording.level(f) == "warning"]
    watched = [(r, f) for r in end.watched for f in r.findings if not f.expected]
    groups = by_cause([*warned, *watched])
    groups.sort(key=lambda group: group.finding.severity == "error")
    blocks = [
        "\n".join(_table(end.watched)),
        *(text.render_finding(*group.as_one()) for group in groups),
        *(text.render_verdict(it) for it in end.watched if not it.ok and it.status != "failed"),
        "\n".join(map(visible_block, end.remarks)),
        text.table(end.report.results).plain,
        text.ranking(end.report.results).plain,
    ]
    for block in filter(None, blocks):
        terminal.write_line(block + "\n")
    for problem in end.problems or filter(None, [wording.caveat(end.report)]):
        terminal.write_line(visible_block(f"error: {problem}"), red=True, bold=True)
    passes = end.report.ok and not end.problems
    terminal.write_line(text.summary(end.report), green=passes, red=not passes, bold=True)
    if not all(result.ok for result in end.watched):
        line = "The watched calls fail the run. pytest's last line counts only the tests."
        terminal.write_line(line, red=True)


def _table(results: Sequence[Result]) -> Iterator[str]:
    """Each watched op with its verdicts, and what was not looked at: once, if many share it."""
    rows: dict[str, list[Result]] = defaultdict(list)
    checks_by_remark: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        row = visible(result.op) + wording.setting(result)
        rows[row].append(result)
        for remark in _remarks(result):
            checks_by_remark[visible(remark)][row].append(result.check)
    shared = [remark for remark, where in checks_by_remark.items() if len(where) > _MOST_REPEATS]
    for row, own in rows.items():
        # The systems have a table of their own.
        verdicts = (f"{it.check} {it.status}" for it in own if it.check in CHECKS)
        marks = [f"[{n}]" for n, remark in enumerate(shared, 1) if row in checks_by_remark[remark]]
        yield " ".join([f"{row}:", ", ".join(verdicts), *marks])
        for remark, where in checks_by_remark.items():
            if row in where and remark not in shared:
                is_general = len(where[row]) == len(own)
                yield f"    {remark}" if is_general else f"    {', '.join(where[row])}: {remark}"
    yield from (f"[{number}] {remark}" for number, remark in enumerate(shared, 1))


def _remarks(result: Result) -> Iterable[str]:
    """The parts of its reason. The other statuses are shown in full elsewhere."""
    if result.status == "xfailed":
        return dict.fromkeys(it.reason or "" for it in result.findings if it.severity == "error")
    if result.ok or result.status == "failed":
        return filter(None, [result.why_skipped, *result.notes, *result.stale_entries])
    return ()
