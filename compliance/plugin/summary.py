"""The plugin's section of pytest's terminal summary."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

import pytest

from compliance.diagnostics import text, wording
from compliance.diagnostics.escaping import visible, visible_block
from compliance.model import Finding, Result
from compliance.plugin.conclusion import Conclusion

_MOST_REPEATS = 2


def summarize(end: Conclusion, terminal: pytest.TerminalReporter) -> None:
    terminal.section("compliance")
    # The errors of cases that ran as tests are in pytest's own list of failures.
    warned = [(r, f) for r in end.tested for f in r.findings if wording.level(f) == "warning"]
    watched = [(r, f) for r in end.watched for f in r.findings if not f.expected]
    blocks = [
        "\n".join(_table(end.watched)),
        *_diagnostics(sorted([*warned, *watched], key=lambda pair: pair[1].severity == "error")),
        *(
            text.render_result(replace(result, findings=()))
            for result in end.watched
            if not result.ok and result.status != "failed"
        ),
        "\n".join(map(visible_block, end.remarks)),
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
    rows = defaultdict(list)
    checks_by_remark: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for result in results:
        row = visible(result.op) + wording.setting(result)
        rows[row].append(f"{result.check} {result.status}")
        if result.reason and (result.ok or result.status == "failed"):
            for remark in visible(result.reason).split("; "):
                checks_by_remark[remark][row].append(result.check)
    shared = [remark for remark, where in checks_by_remark.items() if len(where) > _MOST_REPEATS]
    for row, verdicts in rows.items():
        marks = [f"[{n}]" for n, remark in enumerate(shared, 1) if row in checks_by_remark[remark]]
        yield " ".join([f"{row}:", ", ".join(verdicts), *marks])
        for remark, where in checks_by_remark.items():
            if row in where and remark not in shared:
                is_general = len(where[row]) == len(verdicts)
                yield f"    {remark}" if is_general else f"    {', '.join(where[row])}: {remark}"
    yield from (f"[{number}] {remark}" for number, remark in enumerate(shared, 1))


def _diagnostics(found: Sequence[tuple[Result, Finding]]) -> Iterator[str]:
    """One for each faulty line, which many ops and dtypes may reach."""
    by_place = defaultdict(list)
    for index, (result, f) in enumerate(found):
        place = (f.rule, f.operator, f.file, f.line, f.columns) if f.line else (index,)
        by_place[place].append((result, f))
    for (result, finding), *others in by_place.values():
        if others:
            cases = dict.fromkeys(wording.case_name(other) for other, _ in others)
            finding = replace(finding, notes=(*finding.notes, "\n".join(["also found in", *cases])))
        yield text.render_finding(result, finding)
