"""Diagnostics for people, plain or in colour."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from compliance.diagnostics import wording
from compliance.diagnostics.escaping import split_source, visible, visible_lines
from compliance.diagnostics.grouping import by_cause, findings_in
from compliance.diagnostics.matrix import CELLS, Matrix, matrices_of
from compliance.diagnostics.ranking import HEADINGS, rankings
from compliance.model import Finding, Result, Run, Status
from compliance.rules.of_subclasses import MISSING

_STYLES = {"expected": "yellow", "xfailed": "yellow", "skipped": "cyan", "passed": "green"}
_FAILING = "bold red"
_FRAME = "bold blue"
_WIDEST_NAME = 46  # with seven systems, a row is then 100 columns wide
_MISSING_SHOWN = 3  # operators, as diagnostics. The ranking has them all
_QUIET: tuple[Status, ...] = ("skipped", "passed", "xfailed")


def render(report: Run) -> str:
    """The whole report. What fails the gate comes last, next to the summary."""
    return styled(report).plain


def render_result(result: Result) -> str:
    """The diagnostics and the reason of one result; empty if it has neither."""
    blocks = [(_brief if f.expected else _diagnostic)(result, f) for f in result.findings]
    if result.reason or result.status == "skipped" or wording.needs_reason(result):
        blocks.append(_verdict(result))
    return _paragraphs(blocks).plain


def render_finding(result: Result, finding: Finding) -> str:
    """The full diagnostic, even of an expected finding."""
    return _diagnostic(result, finding).plain


def render_verdict(result: Result) -> str:
    """The status and the reason, without the findings."""
    return _verdict(result).plain


def summary(report: Run) -> str:
    """One line with the counts."""
    line = f"{wording.tally(report)} ({wording.scope(report)})"
    return line if report.complete else f"incomplete: {line}"


def styled(report: Run) -> Text:
    """`render` in colour."""
    blocks = [
        _lines(_group(status, *group) for group in wording.by_reason(report.results, status))
        for status in _QUIET
    ]
    found = findings_in(report.results)
    blocks += [_brief(r, f) for r, f in found if f.expected and f.rule != MISSING]
    groups = by_cause(pair for pair in found if not pair[1].expected)
    missing = [group for group in groups if group.finding.rule == MISSING]
    missing.sort(key=lambda group: group.finding.severity != "error")
    groups = [group for group in groups if group.finding.rule != MISSING]
    groups += missing[:_MISSING_SHOWN]
    groups.sort(key=lambda group: group.finding.severity == "error")
    blocks += [_diagnostic(*group.as_one()) for group in groups]
    blocks += [
        _verdict(result)
        for result in report.results
        if wording.needs_reason(result) and not _only_lacks_operators(result)
    ]
    blocks += [table(report.results), ranking(report.results)]
    if caveat := wording.caveat(report):
        blocks.append(Text.assemble(("error", _FAILING), f": {caveat}"))
    blocks.append(Text(summary(report), "bold green" if report.ok else _FAILING))
    return _paragraphs(blocks)


def table(results: Sequence[Result]) -> Text:
    """The ops by systems, or nothing if no system ran."""
    return _paragraphs(map(_table, matrices_of(results)))


def _table(matrix: Matrix) -> Text:
    width = min(max(map(cell_len, ["op", *matrix.rows])), _WIDEST_NAME)

    def line(name: str, cells: Iterable[tuple[str, str]]) -> Text:
        start = f"{name}\n{' ' * width}" if cell_len(name) > width else set_cell_size(name, width)
        sized = zip(cells, matrix.systems, strict=True)
        text = Text.assemble(
            start, *((f"  {it:{max(len(s), 5)}}", style) for (it, style), s in sized)
        )
        text.rstrip()
        return text

    lines = [line("op", ((system, "bold") for system in matrix.systems))] if matrix.rows else []
    for name, row in matrix.rows.items():
        lines.append(
            line(name, ((CELLS[it.status], _style(it.status)) if it else ("", "") for it in row))
        )
    return _lines([*lines, *map(Text, matrix.folded)])


def ranking(results: Sequence[Result]) -> Text:
    """For each subclass that lacks operators, a table of them."""
    blocks = []
    for name, rows in rankings(results).items():
        width = min(max(cell_len(row[0]) for row in (HEADINGS, *rows)), _WIDEST_NAME)
        heading, *lines = (
            f"{operator:{width}}  {count:>11}  {decomposes:22}  {ops}"
            for operator, count, decomposes, ops in (HEADINGS, *rows)
        )
        blocks.append(
            _lines([Text(f"{name}: what to write next\n{heading}", "bold"), *map(Text, lines)])
        )
    return _paragraphs(blocks)


def _only_lacks_operators(result: Result) -> bool:
    """Hundreds may, and the ranking speaks for them."""
    return result.status == "failed" and {it.rule for it in result.findings} == {MISSING}


def _diagnostic(result: Result, finding: Finding) -> Text:
    number = "" if finding.line is None else str(finding.line)
    margin = " " * max(len(number), 2)
    lines = [_header(result, finding), *_pointer(margin, finding)]
    before, marked, after = split_source(finding.source or "", finding.columns)
    if before or marked or after:
        gutter = (f"{margin} |", _FRAME)
        lines.append(Text.assemble(gutter))
        lines.append(Text.assemble((f"{number:>2} |", _FRAME), f"     {before}{marked}{after}"))
        if marked:
            carets = ("^" * max(cell_len(marked), 1), _style(wording.level(finding)))
            lines.append(Text.assemble(gutter, " " * (5 + cell_len(before)), carets))
    lines += [_remark(margin, label, text) for label, text in wording.remarks(finding)]
    return _lines(lines)


def _brief(result: Result, finding: Finding) -> Text:
    reason = _remark("  ", "reason", finding.reason or wording.NO_REASON)
    return _lines([_header(result, finding), *_pointer("  ", finding), reason])


def _header(result: Result, finding: Finding) -> Text:
    level = wording.level(finding)
    message = f": {wording.case_name(result)}: {_hanging(finding.message, 4)}"
    label = (f"{level}[{visible(finding.rule)}]", _style(level))
    return Text.assemble(label, (message, "" if finding.expected else "bold"))


def _pointer(margin: str, finding: Finding) -> Iterator[Text]:
    if location := wording.location(finding):
        yield Text.assemble((f"{margin}--> ", _FRAME), location)


def _remark(margin: str, label: str, text: str) -> Text:
    body = _hanging(text, len(f"{margin} = {label}: "))
    return Text.assemble((f"{margin} = ", _FRAME), (f"{label}: ", "bold"), body)


def _verdict(result: Result) -> Text:
    reason = _hanging(result.reason or wording.NO_REASON, 4)
    label = (result.status, _style(result.status))
    return Text.assemble(label, f": {wording.case_name(result)}: {reason}")


def _group(status: Status, reason: str, results: list[Result]) -> Text:
    if len(results) == 1:
        return _verdict(results[0])
    label = (f"{status} ({len(results):,})", _style(status))
    lines = [Text.assemble(label, f": {_hanging(reason, 4)}")]
    for check, ops in wording.ops_by_checks(results).items():
        lines.append(Text(f"   - {check}: {wording.first_few(ops)}", "dim"))
    return _lines(lines)


def _style(label: str) -> str:
    return _STYLES.get(label, "bold yellow" if label == "warning" else _FAILING)


def _hanging(text: str, indent: int) -> str:
    first, *rest = visible_lines(text)
    return "\n".join([first, *(" " * indent + line if line else "" for line in rest)])


def _lines(lines: Iterable[Text]) -> Text:
    return Text("\n").join(lines)


def _paragraphs(blocks: Iterable[Text]) -> Text:
    return Text("\n\n").join(block for block in blocks if block)
