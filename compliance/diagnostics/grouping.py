"""One cause that breaks many ops is shown once."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace

from compliance.diagnostics import wording
from compliance.diagnostics.escaping import visible
from compliance.model import Finding, Result
from compliance.rules.of_subclasses import MISSING

_BRIEFLY = 3  # names


@dataclass(frozen=True)
class Group:
    """The findings of one rule at one line, each with its result."""

    members: list[tuple[Result, Finding]]

    @property
    def finding(self) -> Finding:
        return self.members[0][1]

    @property
    def ops(self) -> list[str]:
        return list(dict.fromkeys(result.op for result, _ in self.members))

    @property
    def broken(self) -> str:
        """Such as "bce, backward", or "3 ops under vmap, fake"."""
        if len(self.members) == 1:
            return wording.case_name(self.members[0][0])
        ops, checks = self.ops, wording.checks_in(result for result, _ in self.members)
        return visible(
            f"{wording.plural(len(ops), 'op') if ops[1:] else ops[0]} under {', '.join(checks)}"
        )

    def as_one(self, *, is_brief: bool = False) -> tuple[Result, Finding]:
        """The first, with what the others add: where else it shows, and any other help."""
        result, finding = self.members[0]
        if len(self.members) == 1:
            return result, finding
        lines = [f"it shows in {len(self.ops):,} ops:"]
        places = wording.ops_by_checks(it for it, _ in self.members)
        lines += [f"{checks}: {wording.first_few(ops)}" for checks, ops in places.items()]
        if len(self.ops) == 1:
            lines = [f"it shows in {', '.join(places)}"]
        elif is_brief:
            lines = [f"it breaks {self.broken}: {wording.first_few(self.ops, _BRIEFLY)}"]
        helps: dict[str | None, dict[str, None]] = {}
        for other, found in self.members:
            helps.setdefault(found.help, {})[other.check] = None
        advice = "\n".join(f"for {', '.join(checks)}: {it}" for it, checks in helps.items() if it)
        advice = advice if len(helps) > 1 else finding.help or ""
        return result, replace(
            finding, notes=(*finding.notes, "\n".join(lines)), help=advice or None
        )


def findings_in(results: Iterable[Result]) -> list[tuple[Result, Finding]]:
    return [(result, finding) for result in results for finding in result.findings]


def by_cause(found: Iterable[tuple[Result, Finding]]) -> list[Group]:
    """Those that break the most ops come first."""
    groups: dict[Hashable, Group] = {}
    seen: Counter[Hashable] = Counter()
    for result, finding in found:
        place = (finding.file, finding.line) if finding.line else (finding.operator or result.op,)
        in_cpp = (it for it in finding.related if it.role == "cpp-caller")  # a place too
        operator = finding.operator if finding.rule == MISSING else None  # one line refuses many
        key = wording.level(finding), finding.rule, place, operator, *in_cpp
        seen[key, id(result)] += 1  # two findings of one result are two faults
        groups.setdefault((key, seen[key, id(result)]), Group([])).members.append((result, finding))
    return sorted(groups.values(), key=lambda group: -len(group.ops))
