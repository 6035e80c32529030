"""What every check has in common."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import AbstractContextManager

from compliance.calls import signatures
from compliance.engine import wording
from compliance.engine.causes import Cause
from compliance.engine.confirming import Confirmation, Run
from compliance.engine.diagnosis import place_in_backward
from compliance.engine.failures import Skip, derivative_failure
from compliance.engine.isolation import ready_for_wrappers
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.tally import Tally
from compliance.model import Finding, Severity
from compliance.numerics.agreement import Agreement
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

    def confirmed(self, other: Run, plain: Run, agreement: Agreement) -> str | None:
        """How `other` differs, unless that is chance or rounding. It raises what they raise."""
        confirmation = Confirmation(other, plain, self.subject.comparer, agreement)
        how = confirmation.difference()
        self.tally.note(*confirmation.notes)
        return how

    def report(
        self,
        sample: Sample | None,
        cause: Cause,
        *,
        key: Hashable = None,
        when: str | None = None,
        wrapped: Iterable[str] = (),
        severity: Severity = "error",
    ) -> None:
        """Adds a finding, unless its rule has one with this key, which is the cause's by default.

        Without a site it points at the op's definition.
        """
        key = cause.key if key is None else key
        if (cause.rule, key) in self.tally.findings:
            return
        site = cause.site or self._definition(sample)
        subject, number = (sample.subject, sample.number) if sample else (self.subject, None)
        function = site.function if site else None
        self.tally.findings[cause.rule, key] = Finding(
            rule=cause.rule,
            severity=severity,
            operator=cause.operator,
            wrapped=tuple(wrapped),
            file=wording.shown_path(site.file) if site else None,
            line=site.line if site else None,
            function=function if cause.site else cause.node or function,
            message=cause.message,
            source=site.source if site else None,
            columns=site.columns if site else None,
            when=when or (sample.describe() if sample else None),
            sample=number,
            notes=cause.worded_notes(self.tally.check),
            help=cause.help or RULES[cause.rule].help,
            rerun=subject.rerun(self.tally.check, number),
            detail=cause.detail,
            function_class=cause.function_class,
            torch_gap=cause.torch_gap,
            predicted=cause.predicted,
            related=cause.related,
            raised=cause.raised,
        )

    def report_broken_backward(
        self, sample: Sample, error: Exception, run_again: Callable[[], object]
    ) -> None:
        """For a backward that raises on plain tensors. It raises `Skip` if the op has none."""
        if isinstance(failure := derivative_failure("backward", error), Skip):
            raise failure
        place, notes = place_in_backward(error, run_again)
        message = f"on plain tensors, backward raises {wording.first_line(error)}"
        self.report(sample, Cause("broken-backward", message, place.site, notes))

    def _definition(self, sample: Sample | None) -> Site | None:
        site = signatures.definition_of(sample.function if sample else self.subject.op.op)
        return site if site and site.owner is not Owner.PLUMBING else None
