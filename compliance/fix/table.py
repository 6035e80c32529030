"""The table of repairs. It imports neither torch nor libcst, as `check` reads it too."""

from dataclasses import dataclass
from pathlib import Path

from compliance.diagnostics.grouping import by_cause
from compliance.model import Run
from compliance.project.ownership import is_project_file, project_root


@dataclass(frozen=True)
class Repair:
    """A row. The module `compliance.fix.repairs.<name>` has `edits(spot)`."""

    name: str
    rules: tuple[str, ...]


# The earlier repair of a rule is the better one.
REPAIRS = (
    Repair("out_argument", ("mixed-inplace", "mixed-out", "out-call", "resize")),
    Repair("out_of_place", ("mixed-inplace", "inplace-random")),
    Repair("masks", ("mixed-inplace", "data-dependent", "item")),
    Repair("factories", ("mixed-inplace", "inplace-random", "mixed-operands")),
    Repair("lifting", ("mixed-inplace",)),
    Repair("scatter", ("mixed-inplace", "item")),
    Repair("devices", ("wrong-device",)),
    Repair("copies", ("system-error", "data-access")),
    Repair("validations", ("item",)),
    Repair("stacking", ("item", "data-access")),
    Repair("scalars", ("item",)),
    Repair("shortcuts", ("item",)),
    Repair("branches", ("item",)),
    Repair("data_attribute", ("data-access",)),
    Repair("views", ("strided-cotangent",)),
    Repair("synonyms", ("no-batching-rule",)),
    Repair("setup_context", ("no-setup-context",)),
    Repair("vmap_rule", ("no-vmap-rule",)),
)


def repairs_for(rule: str) -> list[Repair]:
    return [repair for repair in REPAIRS if rule in repair.rules]


def count_repairable(report: Run) -> tuple[int, int]:
    """How many of the findings that a report shows in full have a repair, and of how many."""
    found = ((r, f) for r in report.results for f in r.findings if not f.expected)
    firsts = [group.finding for group in by_cause(found)]
    files = [Path(it.file) for it in firsts if it.file and repairs_for(it.rule)]
    return sum(is_project_file(file, project_root()) for file in files), len(firsts)
