"""The table of ops by systems."""

from collections.abc import Sequence
from dataclasses import dataclass

from compliance.checklist import CHECKS, SYSTEMS, TIERS
from compliance.diagnostics import wording
from compliance.diagnostics.counts import missed_branches
from compliance.diagnostics.escaping import visible
from compliance.model import Result

CELLS = {"passed": "ok", "skipped": "-", "failed": "FAIL", "xfailed": "xfail", "xpassed": "XPASS"}
CELLS |= {"error": "ERROR", "crashed": "CRASH"}


_PARTLY = "*: it passed, but no call reached some of the op's lines"
_MOST_FAILING, _MOST_PASSING = 24, 2  # rows, once like ones are folded
Row = list[Result | None]


@dataclass(frozen=True)
class Matrix:
    """Each row has a result or None for each system. Ops with nothing to see are only counted."""

    systems: list[str]
    rows: dict[str, Row]
    folded: list[str]  # a line for each kind
    partly: set[str]  # the rows of ops with lines that no call reached

    def cells(self, name: str) -> list[str]:
        mark = "*" if name in self.partly else ""
        words = (CELLS[it.status] if it else "" for it in self.rows[name])
        return [word + mark if word == CELLS["passed"] else word for word in words]

    @property
    def remarks(self) -> list[str]:
        """What goes under the table."""
        is_marked = any(it.endswith("*") for name in self.rows for it in self.cells(name))
        return [*self.folded, _PARTLY] if is_marked else self.folded

    def with_like_rows_folded(self) -> "Matrix":
        """Under the first one's name. Of those that pass the gate, only marked ones stay."""
        alike: dict[tuple[str, ...], list[str]] = {}
        for name in self.rows:
            alike.setdefault(tuple(self.cells(name)), []).append(name)
        groups = sorted(alike.values(), key=len, reverse=True)
        failing = [it for it in groups if _failures(self.rows[it[0]])]
        marked = [it for it in groups if it not in failing and it[0] in self.partly]
        marked = [it for it in marked if CELLS["xfailed"] not in self.cells(it[0])]
        shown = [*failing[:_MOST_FAILING], *marked[:_MOST_PASSING]]
        names = {it[0]: it[0] + (f" +{len(it) - 1}" if it[1:] else "") for it in shown}
        folded = list(self.folded if failing else [])
        if hidden := failing and len(self.rows) - sum(map(len, shown)):
            folded.insert(0, f"{wording.plural(hidden, 'more op')} in other rows")
        rows = {label: self.rows[name] for name, label in names.items()}
        return Matrix(self.systems, rows, folded, {names[it] for it in names.keys() & self.partly})


def matrices_of(results: Sequence[Result]) -> list[Matrix]:
    """One for each tier of systems, as they do not fit side by side. Subclasses join the first."""
    found = (matrix_of(results, tier) for tier in TIERS)
    return [matrix for matrix in found if matrix]


def matrix_of(results: Sequence[Result], tier: str | None = None) -> Matrix | None:
    partly = {_name(result) for result in results if missed_branches(result)}
    results = [it for it in results if it.check not in CHECKS and tier in (None, _tier_of(it))]
    systems = wording.checks_in(results)
    rows: dict[str, Row] = {}
    for result in results:
        row = rows.setdefault(_name(result), [None] * len(systems))
        row[systems.index(result.check)] = result
    systems = list(map(visible, systems))
    if len(rows) < 2:
        return Matrix(systems, rows, [], partly) if rows else None
    statuses = {name: {it.status for it in row if it} for name, row in rows.items()}
    unchecked = [name for name, found in statuses.items() if found == {"skipped"}]
    shown = [name for name, found in statuses.items() if found - {"passed", "skipped"}]
    shown += [name for name in rows if name in partly and name not in (*shown, *unchecked)]
    shown.sort(key=lambda name: (-_failures(rows[name]), name))
    counts = {
        "no failure under any system that applies": len(rows) - len(shown) - len(unchecked),
        "skipped under every system": len(unchecked),
    }
    more = "more " if shown else ""
    folded = [f"{wording.plural(n, f'{more}op')}: {what}" for what, n in counts.items() if n]
    return Matrix(systems, {name: rows[name] for name in shown}, folded, partly)


def _name(result: Result) -> str:
    return visible(result.op) + wording.setting(result)


def _tier_of(result: Result) -> str:
    return SYSTEMS[result.check].tier if result.check in SYSTEMS else "all"


def _failures(row: Row) -> int:
    return sum(not it.ok for it in row if it)
