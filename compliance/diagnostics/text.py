"""Diagnostics for people, plain or in colour."""

from collections.abc import Iterable, Iterator, Sequence

from rich.cells import cell_len, set_cell_size
from rich.text import Text

from compliance.diagnostics import counts, wording
from compliance.diagnostics.escaping import split_source, visible, visible_lines
from compliance.diagnostics.grouping import by_cause, findings_in
from compliance.diagnostics.matrix import Matrix, matrices_of
from compliance.diagnostics.ranking import HEADINGS, rankings
from compliance.diagnostics.wrapping import cropped
from compliance.model import Finding, Result, Run, Status
from compliance.rules.of_subclasses import MISSING

_STYLES = {"expected": "yellow", "xfailed": "yellow", "skipped": "cyan", "passed": "green"}
_FAILING = "bold red"
_FRAME = "bold blue"
_USUAL_WIDTH = 100
_NARROWEST_NAME, _WIDEST_NAME = 8, 46
_MISSING_SHOWN = 3  # operators, as diagnostics. The ranking has them all
_QUIET: tuple[Status, ...] = ("skipped", "passed", "xfailed")


def render(report: Run) -> str:
    """The whole report. What fails the gate comes last, next to the summary."""
    return styled(report).plain


def render_result(result: Result) -> str:
    """The diagnostics and the reason of one result; empty if it has neither."""
    found = [(_brief if f.expected else diagnostic)(result, f) for f in result.findings]
    if result.reason or result.status == "skipped" or wording.needs_reason(result):
        found.append(_verdict(result))
    return paragraphs(found).plain


def render_finding(result: Result, finding: Finding) -> str:
    """The full diagnostic, even of an expected finding."""
    return diagnostic(result, finding).plain


def render_verdict(result: Result) -> str:
    """The status and the reason, without the findings."""
    return _verdict(result).plain


def summary(report: Run) -> str:
    """One line with the counts."""
    line = f"{wording.tally(report)} ({wording.scope(report)})"
    return line if report.complete else f"incomplete: {line}"


def styled(report: Run) -> Text:
    """`render` in colour."""
    end = [verdict_of(report), *map(Text, filter(None, [counts.systems_not_run(report)]))]
    return paragraphs([*blocks(report), lines(end)])


def blocks(report: Run, width: int | None = None) -> list[Text]:
    """Everything but the summary."""
    found = [
        lines(group(status, *alike) for alike in wording.by_reason(report.results, status))
        for status in _QUIET
    ]
    pairs = findings_in(report.results)
    found += [_brief(r, f) for r, f in pairs if f.expected and f.rule != MISSING]
    causes = by_cause(pair for pair in pairs if not pair[1].expected)
    missing = [it for it in causes if it.finding.rule == MISSING]
    missing.sort(key=lambda it: it.finding.severity != "error")
    causes = [it for it in causes if it.finding.rule != MISSING] + missing[:_MISSING_SHOWN]
    causes.sort(key=lambda it: it.finding.severity == "error")
    found += [diagnostic(*cause.as_one(), width) for cause in causes]
    found += [
        _verdict(result)
        for result in report.results
        if wording.needs_reason(result) and not _only_lacks_operators(result)
    ]
    return [*found, table(report.results, width=width), ranking(report.results)]


def verdict_of(report: Run) -> Text:
    """The counts, after the reason if the gate fails whatever they are."""
    caveat = wording.caveat(report)
    first = [Text.assemble(("error", _FAILING), f": {caveat}\n")] if caveat else []
    return lines([*first, Text(summary(report), "bold green" if report.ok else _FAILING)])


def table(
    results: Sequence[Result], prefix: str = "", width: int | None = None, *, folds: bool = False
) -> Text:
    """The ops by systems, or nothing if no system ran. `prefix` is what their names have lost."""
    heading = f"op, in {visible(prefix[:-1])}" if prefix else "op"
    found = (it.with_like_rows_folded() if folds else it for it in matrices_of(results))
    return paragraphs(_table(matrix, heading, width) for matrix in found)


def _table(matrix: Matrix, heading: str, width: int | None) -> Text:
    room = (width or _USUAL_WIDTH) - sum(max(len(it), 5) + 2 for it in matrix.systems)
    column = min(max(map(cell_len, [heading, *matrix.rows])), max(room, _NARROWEST_NAME))

    def line(name: str, cells: Iterable[tuple[str, str]]) -> Text:
        start = (
            f"{name}\n{' ' * column}" if cell_len(name) > column else set_cell_size(name, column)
        )
        sized = zip(cells, matrix.systems, strict=True)
        text = Text.assemble(
            start, *((f"  {it:{max(len(s), 5)}}", style) for (it, style), s in sized)
        )
        text.rstrip()
        return text

    found = [line(heading, ((system, "bold") for system in matrix.systems))] if matrix.rows else []
    for name, row in matrix.rows.items():
        styles = (style_of(it.status) if it else "" for it in row)
        found.append(line(name, zip(matrix.cells(name), styles, strict=True)))
    return lines([*found, *map(Text, matrix.remarks)])


def ranking(results: Sequence[Result]) -> Text:
    """For each subclass that lacks operators, a table of them."""
    tables = []
    for name, rows in rankings(results).items():
        width = min(max(cell_len(row[0]) for row in (HEADINGS, *rows)), _WIDEST_NAME)
        heading, *body = (
            f"{operator:{width}}  {count:>11}  {decomposes:22}  {ops}"
            for operator, count, decomposes, ops in (HEADINGS, *rows)
        )
        title = Text(f"{name}: what to write next\n{heading}", "bold")
        tables.append(lines([title, *map(Text, body)]))
    return paragraphs(tables)


def _only_lacks_operators(result: Result) -> bool:
    """Hundreds may, and the ranking speaks for them."""
    return result.status == "failed" and {it.rule for it in result.findings} == {MISSING}


def diagnostic(result: Result, finding: Finding, width: int | None = None) -> Text:
    number = "" if finding.line is None else str(finding.line)
    margin = " " * max(len(number), 2)
    found = [_header(result, finding), *_pointer(margin, finding)]
    before, marked, after = split_source(finding.source or "", finding.columns)
    if width and len(before + marked + after) > (room := max(width - len(margin) - 7, 30)):
        before = before if len(before) <= room // 2 else f"...{before[3 - room // 2 :]}"
        rest = cropped(marked + after, room - len(before))
        marked, after = rest[: len(marked)], rest[len(marked) :]
    if before or marked or after:
        gutter = (f"{margin} |", _FRAME)
        found.append(Text.assemble(gutter))
        found.append(Text.assemble((f"{number:>2} |", _FRAME), f"     {before}{marked}{after}"))
        if marked:
            carets = ("^" * max(cell_len(marked), 1), style_of(wording.level(finding)))
            found.append(Text.assemble(gutter, " " * (5 + cell_len(before)), carets))
    found += [_remark(margin, label, text) for label, text in wording.remarks(finding)]
    return lines(found)


def _brief(result: Result, finding: Finding) -> Text:
    reason = _remark("  ", "reason", finding.reason or wording.NO_REASON)
    return lines([_header(result, finding), *_pointer("  ", finding), reason])


def _header(result: Result, finding: Finding) -> Text:
    level = wording.level(finding)
    message = f": {wording.case_name(result)}: {_hanging(finding.message, 4)}"
    label = (f"{level}[{visible(finding.rule)}]", style_of(level))
    return Text.assemble(label, (message, "" if finding.expected else "bold"))


def _pointer(margin: str, finding: Finding) -> Iterator[Text]:
    if location := wording.location(finding):
        yield Text.assemble((f"{margin}--> ", _FRAME), location)


def _remark(margin: str, label: str, text: str) -> Text:
    body = _hanging(text, len(f"{margin} = {label}: "))
    return Text.assemble((f"{margin} = ", _FRAME), (f"{label}: ", "bold"), body)


def _verdict(result: Result) -> Text:
    reason = _hanging(result.reason or wording.NO_REASON, 4)
    label = (result.status, style_of(result.status))
    return Text.assemble(label, f": {wording.case_name(result)}: {reason}")


def group(status: Status, reason: str, results: list[Result]) -> Text:
    """Results that have one status for one reason."""
    if len(results) == 1:
        return _verdict(results[0])
    label = (f"{status} ({len(results):,})", style_of(status))
    found = [Text.assemble(label, f": {_hanging(reason, 4)}")]
    for check, ops in wording.ops_by_checks(results).items():
        found.append(Text(f"   - {check}: {wording.first_few(ops)}", "dim"))
    return lines(found)


def style_of(label: str) -> str:
    return _STYLES.get(label, "bold yellow" if label == "warning" else _FAILING)


def _hanging(text: str, indent: int) -> str:
    first, *rest = visible_lines(text)
    return "\n".join([first, *(" " * indent + line if line else "" for line in rest)])


def lines(each: Iterable[Text]) -> Text:
    return Text("\n").join(each)


def paragraphs(each: Iterable[Text]) -> Text:
    return Text("\n\n").join(block for block in each if block)
