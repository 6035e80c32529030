"""One cause that breaks many ops is shown once."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

from compliance.diagnostics import wording
from compliance.model import Finding, Result
from compliance.rules.of_subclasses import MISSING

_OPS_NAMED = 6


@dataclass(frozen=True)
class Group:
    """The findings of one rule at one line, each with its result."""

    members: list[tuple[Result, Finding]]

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(result.op for result, _ in self.members))

    def as_one(self) -> tuple[Result, Finding]:
        """The first, with what the others add: where else it shows, and any other help."""
        result, finding = self.members[0]
        if len(self.members) == 1:
            return result, finding
        lines = [f"it shows in {len(self.ops):,} ops:"]
        places: dict[str, list[str]] = {}
        for place, ops in wording.ops_by_check(it for it, _ in self.members).items():
            rest = f" and {len(ops) - _OPS_NAMED:,} more" if len(ops) > _OPS_NAMED else ""
            places.setdefault(", ".join(ops[:_OPS_NAMED]) + rest, []).append(place)
        lines += [f"{', '.join(checks)}: {ops}" for ops, checks in places.items()]
        if len(self.ops) == 1:
            lines = [f"it shows in {', '.join(check for it in places.values() for check in it)}"]
        helps: dict[str | None, dict[str, None]] = {}
        for other, found in self.members:
            helps.setdefault(found.help, {})[other.check] = None
        advice = "\n".join(f"for {', '.join(checks)}: {it}" for it, checks in helps.items() if it)
        advice = advice if len(helps) > 1 else finding.help or ""
        return result, replace(
            finding, notes=(*finding.notes, "\n".join(lines)), help=advice or None
        )


def by_cause(found: Iterable[tuple[Result, Finding]]) -> list[Group]:
    """Those that break the most ops come first."""
    groups: dict[Hashable, Group] = {}
    seen: Counter[Hashable] = Counter()
    for result, finding in found:
        place = (finding.file, finding.line) if finding.line else (finding.operator or result.op,)
        in_cpp = (note for note in finding.notes if "the C++ function" in note)  # a place too
        operator = finding.operator if finding.rule == MISSING else None  # one line refuses many
        key = wording.level(finding), finding.rule, place, operator, *in_cpp
        seen[key, id(result)] += 1  # two findings of one result are two faults
        groups.setdefault((key, seen[key, id(result)]), Group([])).members.append((result, finding))
    return sorted(groups.values(), key=lambda group: -len(group.ops))
