"""Gathers what one check sees over an op's samples into a result."""

import dataclasses
from collections.abc import Hashable

from compliance.checklist import CHECKS
from compliance.engine.failures import Skip
from compliance.engine.subject import Subject
from compliance.model import Finding, Result, Severity, Status
from compliance.rules import OF_SUBCLASSES, RULES


class Tally:
    def __init__(self, subject: Subject, check: str) -> None:
        self.subject = subject
        self.check = check
        self.samples = 0
        self.runs = 0
        self.findings: dict[tuple[str, Hashable], Finding] = {}  # by rule and cause
        self.skips: list[Skip] = []  # one for each sample that was skipped
        self.errors: list[str] = []
        self.notes: dict[str, None] = {}

    def note(self, *texts: str) -> None:
        """Says, in the result's reason, what the check could not look at."""
        self.notes.update(dict.fromkeys(texts))

    def severity_of(self, rule: str) -> Severity:
        if self.check not in CHECKS and rule not in OF_SUBCLASSES:
            return "error"  # a system has a finding only if it fails
        return self.subject.options.severity.get(rule, RULES[rule].severity)

    def result(self) -> Result:
        findings = tuple(
            dataclasses.replace(f, severity=self.severity_of(f.rule))
            if f.severity == "error"
            else f
            for f in self.findings.values()
        )
        has_failed = any(finding.severity == "error" for finding in findings)
        status: Status = "passed"
        reason, skip_kind, notes = None, None, list(self.notes)
        skipped = "; ".join(dict.fromkeys(map(str, self.skips)))
        if self.errors:
            status, notes = "error", []
            more = len(self.errors) - 1
            reason = self.errors[0] + (f"\n(and {more} more)" if more else "")
        elif self.skips and len(self.skips) >= self.samples and not has_failed:
            status, reason, skip_kind = "skipped", skipped, self.skips[0].kind
        else:
            if has_failed:
                status = "failed"
            if self.skips:
                notes.insert(0, f"{len(self.skips)} of {self.samples} samples skipped: {skipped}")
        return Result(
            op=self.subject.op.name,
            check=self.check,
            device=self.subject.options.device,
            dtype=self.subject.options.dtype,
            status=status,
            reason=reason,
            samples=self.samples,
            runs=self.runs,
            findings=findings,
            skip_kind=skip_kind,
            skipped_samples=min(len(self.skips), self.samples),
        ).noting(*notes)
