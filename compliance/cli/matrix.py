"""The op-by-check table that a terminal shows."""

from collections import defaultdict

from rich import box
from rich.table import Table
from rich.text import Text

from compliance.checklist import CHECKS
from compliance.diagnostics.escaping import visible
from compliance.model import Result
from compliance.report import Report

_STYLES = {"passed": "green", "xfailed": "yellow", "skipped": "dim"}
_MOST_ROWS = 60  # beyond this, rows with nothing to see are left out
_MOST_COLUMNS = 5  # beyond this, cells are one character and the headings are numbered
_MARKS = {
    **{"passed": ".", "xfailed": "x", "skipped": "s"},
    **{"failed": "F", "xpassed": "X", "error": "E", "crashed": "C"},
}


def matrix(report: Report) -> Table:
    settings = {(result.device, result.dtype) for result in report.results}
    rows: dict[str, dict[str, Result]] = defaultdict(dict)
    for result in report.results:
        setting = f" ({result.device}, {result.dtype})" if len(settings) > 1 else ""
        rows[result.op + setting][result.check] = result
    used = dict.fromkeys(result.check for result in report.results)
    checks = [check for check in {**CHECKS, **used} if check in used]
    compact = len(checks) > _MOST_COLUMNS

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=compact)
    table.add_column("op", overflow="fold")
    for number, check in enumerate(checks, 1):
        table.add_column(Text(str(number) if compact else visible(check)), no_wrap=True)
    for label, row in rows.items():
        if len(rows) <= _MOST_ROWS or any(r.findings or not r.ok for r in row.values()):
            table.add_row(Text(visible(label)), *(_cell(row.get(c), compact) for c in checks))

    legend = []
    if hidden := len(rows) - table.row_count:
        legend.append(f"{hidden} rows with no finding are left out")
    if compact:
        legend.append(", ".join(f"{n} {visible(check)}" for n, check in enumerate(checks, 1)))
        legend.append(", ".join(f"{mark} {status}" for status, mark in _MARKS.items()))
    if legend:
        table.caption, table.caption_justify = Text("\n".join(legend), "dim"), "left"
    return table


def _cell(result: Result | None, compact: bool) -> Text:
    if result is None:
        return Text()
    label = _MARKS[result.status] if compact else result.status
    return Text(label, _STYLES.get(result.status, "bold red"))
