"""The plugin's section of pytest's terminal summary."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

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
    groups.sort(key=lambda group: group.members[0][1].severity == "error")
    blocks = [
        "\n".join(_table(end.watched)),
        *(text.render_finding(*group.as_one()) for group in groups),
        *(
            text.render_result(replace(result, findings=()))
            for result in end.watched
            if not result.ok and result.status != "failed"
        ),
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
    rows: dict[str, list[str]] = defaultdict(list)
    counts: Counter[str] = Counter()
    checks_by_remark: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        row = visible(result.op) + wording.setting(result)
        # The systems have a table of their own.
        rows[row] += [f"{result.check} {result.status}"] * (result.check in CHECKS)
        counts[row] += 1
        if result.reason and (result.ok or result.status == "failed"):
            for remark in visible(result.reason).split("; "):
                checks_by_remark[remark][row].append(result.check)
    shared = [remark for remark, where in checks_by_remark.items() if len(where) > _MOST_REPEATS]
    for row, verdicts in rows.items():
        marks = [f"[{n}]" for n, remark in enumerate(shared, 1) if row in checks_by_remark[remark]]
        yield " ".join([f"{row}:", ", ".join(verdicts), *marks])
        for remark, where in checks_by_remark.items():
            if row in where and remark not in shared:
                is_general = len(where[row]) == counts[row]
                yield f"    {remark}" if is_general else f"    {', '.join(where[row])}: {remark}"
    yield from (f"[{number}] {remark}" for number, remark in enumerate(shared, 1))
