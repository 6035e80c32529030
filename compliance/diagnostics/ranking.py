"""What a subclass should implement next: its missing operators, by the ops that each blocks."""

from collections import defaultdict
from collections.abc import Iterable

from compliance.diagnostics.escaping import visible
from compliance.model import Result
from compliance.rules.of_subclasses import MISSING

Row = tuple[str, str, str, str]
HEADINGS: Row = ("missing operator", "ops blocked", "torch can decompose it", "such as")
_OPS_NAMED = 2


def rankings(results: Iterable[Result]) -> dict[str, list[Row]]:
    """By subclass. Expected failures count too, as they are still to be written."""
    blocked: dict[tuple[str, str], set[str]] = defaultdict(set)
    decomposable = set()
    for result in results:
        for finding in (it for it in result.findings if it.rule == MISSING):
            operator = finding.operator or "?"
            blocked[result.check, operator].add(result.op)
            if finding.detail == "decomposable":
                decomposable.add(operator)
    rows: dict[str, list[Row]] = defaultdict(list)
    for (check, operator), ops in sorted(blocked.items(), key=lambda it: (-len(it[1]), it[0])):
        answer, named = "yes" if operator in decomposable else "no", sorted(ops)[:_OPS_NAMED]
        row = visible(operator), f"{len(ops):,}", answer, visible(", ".join(named))
        rows[visible(check)].append(row)
    return rows
