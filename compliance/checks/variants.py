"""The `variants` check: the in-place, out= and method forms against the op."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from compliance import private
from compliance.calls import signatures
from compliance.calls.results import tensors_in
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.checks.backward import Backward
from compliance.checks.base import Check
from compliance.checks.errors import is_declared_refusal
from compliance.checks.forward import Forward
from compliance.checks.forward_ad import ForwardAD
from compliance.engine import outcomes, phases, plain, wording
from compliance.engine.causes import Cause
from compliance.engine.diagnosis import grad_condition
from compliance.engine.failures import PlainFailure, Skip, derivative_failure
from compliance.engine.outcomes import Values, outputs_of
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.scenario import parts_of
from compliance.engine.tally import Tally
from opinfo.declared import VARIANTS
from subclasses import location

_FORMS = {"inplace": "the in-place variant", "out": "the out= variant", "method": "the method"}
_RULE = "variant-mismatch"
_Run = Callable[[], Values]


class Variants(Check):
    def __init__(self, sample_set: SampleSet, tally: Tally) -> None:
        super().__init__(sample_set, tally)
        subject = self.subject
        self._variants = [v for v in VARIANTS if getattr(subject.op, f"{v}_variant") is not None]
        self._mixing = Tally(subject, tally.check)
        kinds = Backward, Forward, ForwardAD
        self._mixed_checks = [kind(sample_set, self._mixing) for kind in kinds]

    def samples(self) -> Sequence[Sample]:
        if not self._variants:
            raise Skip("the op declares no variant")
        return super().samples()

    def examine(self, sample: Sample) -> None:
        sample = sample.redirected(self.subject.op.op)
        inputs = plain.usable_grad(sample)
        outputs = list(outputs_of(sample, inputs).values())
        unfit = plain.unfit_for_inplace(sample, outputs) if "inplace" in self._variants else None
        for variant in self._variants:
            form = plain.as_variant(sample, variant)
            if variant == "out":
                self._compare_out(sample, form, outputs)
            elif variant == "method":
                self._compare_call(variant, sample, form, inputs)
            elif unfit is None:
                if self._compare_call(variant, sample, form, inputs):
                    self._require_own_input(form)
                    self._mix(form)
            elif len(self._variants) == 1:
                raise Skip(unfit)
            else:
                self.tally.note(f"the in-place variant was not run where {unfit}")

    def _compare_call(self, variant: str, sample: Sample, form: Sample, inputs: Any) -> bool:
        """Compares values, and if they agree, which it returns, derivatives too."""
        compare = functools.partial(self._compare, variant, sample, form)
        # Without grad the inputs keep their layout; with it, a written one is a dense copy.
        if not all(compare("forward", outputs_of, m) for m in dict.fromkeys([None, inputs])):
            return False
        for part in [inputs, *parts_of(inputs)] if inputs else []:
            compare("backward", outcomes.gradients_of, part)
            compare("jvp", outcomes.tangents_of, part)
        return True

    def _compare_out(self, sample: Sample, form: Sample, outputs: list[Any]) -> None:
        if not all(isinstance(output, torch.Tensor) for output in outputs):
            self.tally.note("the out= variant was not run where an output is not a tensor")
            return
        # Random numbers fill a tensor in an order that depends on its layout.
        for contiguous in (True,) if outcomes.draws_random_numbers(sample) else (True, False):
            written = functools.partial(outcomes.written_through_out, outputs, contiguous)
            condition = None if contiguous else "`out` is not contiguous"
            self._compare("out", sample, form, "forward", outputs_of, None, written, condition)

    def _compare(
        self,
        variant: str,
        sample: Sample,
        form: Sample,
        phase: str,
        run: Callable[[Sample, Any], Values],
        inputs: TensorSet | None,
        run_form: Callable[[Sample], Values] | None = None,
        condition: str | None = None,
    ) -> bool:
        """Runs the op and the variant in the same way, and says whether they agree."""
        if inputs is not None:
            condition = grad_condition(sample, inputs)

        def expected() -> Values:
            return run(sample, inputs)

        def actual() -> Values:
            return run_form(form) if run_form else run(form, inputs and inputs & form.everything)

        self.tally.runs += 2
        try:
            wanted = expected()
        except Exception:  # the op has no such derivative, so there is nothing to match
            return True
        site = None
        try:
            difference = self._difference(actual(), wanted) and self._confirmed(actual, expected)
        except Exception as error:
            if phase == "jvp" and isinstance(derivative_failure(phase, error), Skip):
                self.tally.note(f"{_FORMS[variant]} has no jvp")
                return True
            if is_declared_refusal(sample, variant, phase, error):
                return False
            difference = f"its {phase} raises {wording.first_line(error)}"
            site = location.where_raised(error).site
        if difference:
            when = f"{condition} ({sample.describe()})" if condition else sample.describe()
            message = f"{_FORMS[variant]} differs from the op: {difference}"
            self._report(form, Cause(_RULE, message, site), (variant, phase), when)
        return not difference

    def _difference(self, actual: Values, expected: Values) -> str | None:
        if (more := len(actual) - len(expected)) < 0 or (more and "the output" in expected):
            return f"it gives {len(actual)} values, not {len(expected)}"
        for (name, wanted), (own_name, got) in zip(expected.items(), actual.items(), strict=False):
            if own_name != name and all("output[" in each for each in (name, own_name)):
                return f"it gives {own_name}, not {name}"
            if how := self.subject.comparer.difference(got, wanted):
                return f"{name} {how}"
        return None

    def _confirmed(self, actual: _Run, expected: _Run) -> str | None:
        """The difference again, unless the op does not even agree with itself."""
        with private.deterministic():
            got, wanted, again = actual(), expected(), expected()
        if self._difference(again, wanted):
            self.tally.note("results that differ from run to run were not compared")
            return None
        return self._difference(got, wanted)

    def _require_own_input(self, form: Sample) -> None:
        for requires_grad in dict.fromkeys([NO_TENSORS, form.requires_grad]):
            made = phases.Forward(form, requires_grad).run()
            if made.log.error:  # it works only with grad, or only without, as the op does
                continue
            returned = tensors_in(plain.outputs_in(form, made.log.value))
            if list(map(id, returned)) != list(map(id, picked(made.inputs, form.select([0])))):
                message = f"the in-place variant returns another tensor than `{form.names[0]}`"
                help_text = "write the result into the first argument, and return that argument"
                self._report(form, Cause(_RULE, message, help=help_text), "identity")

    def _mix(self, form: Sample) -> None:
        """Puts the in-place variant through the default compliance checks."""
        before = self._mixing.runs
        for check in self._mixed_checks:
            try:
                check.examine(form)
            except (Skip, PlainFailure):  # the comparison has judged what it lacks or raises
                continue
        self._mixed_checks[0].conclude()
        self.tally.runs += self._mixing.runs - before
        self.tally.notes.update(self._mixing.notes)
        for key, finding in self._mixing.findings.items():
            message = f"in the in-place variant, {finding.message}"
            self.tally.findings[key] = dataclasses.replace(finding, message=message)

    def _report(self, form: Sample, cause: Cause, key: Hashable, when: str | None = None) -> None:
        if cause.site is None and signatures.definition_of(form.function) is None:
            cause = dataclasses.replace(cause, site=signatures.definition_of(self.subject.op.op))
        self.report(form, cause, key=key, when=when)


CHECK = Variants
