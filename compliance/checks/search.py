"""Runs a check on samples that Hypothesis draws from the op's strategy, and shrinks a failure."""

import dataclasses
from collections.abc import Hashable

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity

from compliance.calls.fatal import raise_if_fatal
from compliance.checks.base import Check
from compliance.engine import wording
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.sample import Sample
from compliance.engine.tally import Tally
from compliance.errors import UsageError
from compliance.model import Finding
from opinfo import DescriptorError, SampleInput, strategies
from opinfo.source import as_source

Findings = dict[tuple[str, Hashable], Finding]


class _Found(Exception):
    """Tells Hypothesis to shrink the sample."""


def search(check: Check) -> None:
    """Adds what `options.search` drawn samples show, beyond what the check has found already."""
    if check.searchable:
        _Search(check).run()


class _Search:
    def __init__(self, check: Check) -> None:
        self._check = check
        self._subject, self._tally = check.subject, check.tally
        self._smallest: Findings = {}
        self._drawn = 0
        self._refusals: list[str] = []

    def run(self) -> None:
        subject, tally = self._subject, self._tally
        settings = hypothesis.settings(
            max_examples=subject.options.search,
            database=None,
            deadline=None,
            derandomize=False,
            phases=[Phase.generate, Phase.shrink],
            report_multiple_bugs=False,
            suppress_health_check=list(HealthCheck),
            verbosity=Verbosity.quiet,
        )

        def attempt(given: SampleInput) -> None:
            self._attempt(given)

        try:
            with strategies.bound_to(subject.make):
                test = hypothesis.given(subject.op.search_strategy(subject.make))(attempt)
                hypothesis.seed(subject.seed)(settings(test))()
        except DescriptorError as mistake:
            tally.errors.append(str(mistake))
        except Exception as error:
            raise_if_fatal(error)
            if not self._smallest:  # else it is _Found, or says that the failure comes and goes
                tally.errors.append(f"the search failed: {wording.error_and_site(error)}")
        tally.findings.update(self._smallest)
        if self._refusals and len(self._refusals) == self._drawn:
            tally.errors.append(f"every drawn sample was refused: {self._refusals[0]}")
        elif self._refusals:
            why = self._refusals[0].splitlines()[0]
            tally.note(f"{len(self._refusals)} of {self._drawn} drawn samples were refused: {why}")

    def _attempt(self, given: SampleInput) -> None:
        subject, tally = self._subject, self._tally
        if not isinstance(given, SampleInput):
            subject.op.reject("strategy", f"must draw SampleInputs, not {type(given).__name__}")
        own = Tally(subject, tally.check)
        refusals = []
        try:
            check = self._check.twin(own)
            check.examine(Sample(subject, given))
            check.conclude()
        except Skip as skip:
            own.skips.append(skip.with_traceback(None))
        except (PlainFailure, UsageError) as failure:  # a strategy may reach past the domain
            raise_if_fatal(failure)
            refusals.append(str(failure))
        tally.runs += own.runs
        if not self._smallest:  # attempts at shrinking are not samples
            self._drawn += 1
            self._refusals += refusals
            tally.samples += not refusals
            tally.skips += own.skips
            tally.notes.update(own.notes)
        errors: Findings = {}
        for key, finding in own.findings.items():
            if key not in tally.findings:
                kept = errors if tally.severity_of(finding.rule) == "error" else tally.findings
                kept[key] = self._with_sample(finding, given)
        if errors:
            self._smallest = errors
            raise _Found

    def _with_sample(self, finding: Finding, given: SampleInput) -> Finding:
        source = as_source(given, self._subject.make)
        note = f"found by search; to keep it, add to the samples: yield {source}"
        rerun = self._subject.rerun(self._tally.check, search=True)
        return dataclasses.replace(finding, notes=(*finding.notes, note), rerun=rerun)
