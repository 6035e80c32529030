"""The table of ops by systems."""

from collections.abc import Sequence
from dataclasses import dataclass

from compliance.checklist import CHECKS, SYSTEMS, TIERS
from compliance.diagnostics import wording
from compliance.diagnostics.escaping import visible
from compliance.model import Result

CELLS = {"passed": "ok", "skipped": "-", "failed": "FAIL", "xfailed": "xfail", "xpassed": "XPASS"}
CELLS |= {"error": "ERROR", "crashed": "CRASH"}


@dataclass(frozen=True)
class Matrix:
    """Each row has a result or None for each system. Ops with nothing to see are only counted."""

    systems: list[str]
    rows: dict[str, list[Result | None]]
    folded: list[str]  # a line for each kind


def matrices_of(results: Sequence[Result]) -> list[Matrix]:
    """One for each tier of systems, as they do not fit side by side. Subclasses join the first."""
    tiers: dict[str, list[Result]] = {tier: [] for tier in TIERS}
    for result in results:
        tiers[SYSTEMS[result.check].tier if result.check in SYSTEMS else "all"].append(result)
    return [matrix for found in tiers.values() if (matrix := matrix_of(found))]


def matrix_of(results: Sequence[Result]) -> Matrix | None:
    results = [result for result in results if result.check not in CHECKS]
    systems = wording.checks_in(results)
    rows: dict[str, list[Result | None]] = {}
    for result in results:
        row = rows.setdefault(visible(result.op) + wording.setting(result), [None] * len(systems))
        row[systems.index(result.check)] = result
    systems = list(map(visible, systems))
    if len(rows) < 2:
        return Matrix(systems, rows, []) if rows else None
    statuses = {name: [it.status for it in row if it] for name, row in rows.items()}
    unchecked = [name for name, found in statuses.items() if {*found} == {"skipped"}]
    shown = [name for name, found in statuses.items() if {*found} - {"passed", "skipped"}]
    shown.sort(key=lambda name: (-sum(not it.ok for it in rows[name] if it), name))
    counts = {
        "no failure under any system that applies": len(rows) - len(shown) - len(unchecked),
        "skipped under every system": len(unchecked),
    }
    more = "more " if shown else ""
    folded = [f"{wording.plural(n, f'{more}op')}: {what}" for what, n in counts.items() if n]
    return Matrix(systems, {name: rows[name] for name in shown}, folded)
