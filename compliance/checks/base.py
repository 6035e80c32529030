"""What every check has in common."""

from __future__ import annotations

import re
from collections.abc import Hashable, Sequence
from typing import Any

from compliance.calls import signatures
from compliance.engine import wording
from compliance.engine.sample import Sample
from compliance.engine.subject import Subject
from compliance.engine.tally import Tally
from compliance.model import Finding
from compliance.rules import RULES
from subclasses.location import Owner, Site

# How torch says that a derivative does not exist, rather than that it failed.
_NO_DERIVATIVE = re.compile(
    r"derivative for .* is not implemented|no autograd formula|must implement (either )?the"
    r"|forward[- ](mode )?AD (with|is not|not)|differentiate twice"
    r"|support automatic differentiation"
    r"|not differentiable with respect to|incompatible with \.grad\(\)|does not support forward"
)


class Skip(Exception):
    """The check does not apply to this sample. The message says why."""


class PlainFailure(Exception):
    """The op fails on plain tensors, so the sample says nothing about it."""

    def __init__(self, what: str, error: Exception) -> None:
        super().__init__(f"{what} fails on plain tensors: {wording.error_and_site(error)}")


def derivative_failure(what: str, error: Exception) -> Skip | PlainFailure:
    """What to raise when a derivative, such as "backward", fails on plain tensors."""
    if isinstance(error, NotImplementedError) or _NO_DERIVATIVE.search(str(error)):
        sentence = re.split(r"(?<=[a-z')])\.\s", wording.first_line(error))[0]
        return Skip(f"the op has no {what}: {sentence.partition(': ')[2] or sentence}")
    return PlainFailure(what, error)


def require_grad(sample: Sample) -> None:
    if not sample.requires_grad:
        raise Skip("nothing to differentiate: no input requires grad")


class Check:
    """One check of one op. It runs with grad mode on and the caller's random state put aside."""

    searchable = True  # whether --search draws more samples for it

    def __init__(self, subject: Subject, tally: Tally) -> None:
        self.subject = subject
        self.tally = tally

    def samples(self) -> Sequence[Sample]:
        """What to examine. It may raise `Skip`; giving nothing is an error."""
        return self.subject.samples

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
        *,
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
