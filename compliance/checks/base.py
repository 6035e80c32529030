"""What every check has in common."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from compliance.calls import signatures
from compliance.engine import wording
from compliance.engine.causes import Cause
from compliance.engine.isolation import ready_for_wrappers
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.tally import Tally
from compliance.model import Finding
from compliance.rules import RULES
from subclasses.location import Owner, Site


class Check:
    """One check of one op. It runs with grad mode on and the caller's random state put aside."""

    searchable = True  # whether --search draws more samples for it

    def __init__(self, sample_set: SampleSet, tally: Tally) -> None:
        self.sample_set = sample_set
        self.subject = sample_set.subject
        self.tally = tally

    def twin(self, tally: Tally) -> "Check":
        """One that has seen no sample, for use under this one's `conditions`."""
        return type(self)(self.sample_set, tally)

    def conditions(self) -> AbstractContextManager[object]:
        """What must hold while it runs. Entering it may raise `Skip`."""
        return ready_for_wrappers()

    def samples(self) -> Sequence[Sample]:
        """What to examine. It may raise `Skip`; giving nothing is an error."""
        return self.sample_set.chosen

    def examine(self, sample: Sample) -> None:
        """Reports the sample's faults and counts its runs, or raises `Skip` or `PlainFailure`."""
        raise NotImplementedError

    def conclude(self) -> None:
        """Reports what shows only over all the samples."""

    def report(
        self,
        sample: Sample | None,
        rule: str,
        message: str,
        cause: Hashable = None,
        site: Site | None = None,
        **fields: Any,
    ) -> None:
        """Adds a finding, unless this rule and cause have one. `fields` are `Finding`'s.

        Without a site it points at the op's definition.
        """
        if (rule, cause) in self.tally.findings:
            return
        if site is None:
            site = signatures.definition_of(sample.function if sample else self.subject.op.op)
            site = site if site and site.owner is not Owner.PLUMBING else None
        number = sample.number if sample else None
        defaults: dict[str, Any] = {
            "when": sample.describe() if sample else None,
            "sample": number,
            "help": RULES[rule].help,
            "rerun": self.subject.rerun(self.tally.check, number),
        }
        if site is not None:
            defaults |= {"file": wording.shown_path(site.file), "line": site.line}
            defaults |= {"function": site.function, "source": site.source, "columns": site.columns}
        self.tally.findings[rule, cause] = Finding(rule=rule, message=message, **defaults | fields)

    def report_cause(self, sample: Sample, cause: Cause, **fields: Any) -> None:
        fields = {"notes": cause.notes, "operator": cause.operator, **fields}
        fields["help"] = cause.help or RULES[cause.rule].help
        self.report(sample, cause.rule, cause.message, cause.key, cause.site, **fields)
