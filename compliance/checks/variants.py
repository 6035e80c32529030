"""The `variants` check: the in-place, out= and method forms against the op."""

import dataclasses
import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch

from compliance.calls import signatures
from compliance.calls.results import tensors_in
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.calls.torch_errors import says_no_derivative
from compliance.checks.backward import Backward
from compliance.checks.base import Check
from compliance.checks.errors import is_declared_refusal
from compliance.checks.forward import Forward
from compliance.checks.forward_ad import ForwardAD
from compliance.engine import outcomes, phases, plain, wording
from compliance.engine.causes import Cause
from compliance.engine.diagnosis import grad_condition
from compliance.engine.failures import PlainFailure, Skip
from compliance.engine.outcomes import outputs_of
from compliance.engine.sample import Sample
from compliance.engine.sample_set import SampleSet
from compliance.engine.scenario import parts_of
from compliance.engine.tally import Tally
from compliance.numerics.agreement import SAME_STEPS, Values, difference
from opinfo.declared import VARIANTS
from subclasses import location

_FORMS = {"inplace": "the in-place variant", "out": "the out= variant", "method": "the method"}
_RULE = "variant-mismatch"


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

    def _compare_call(
        self, variant: str, sample: Sample, form: Sample, inputs: TensorSet | None
    ) -> bool:
        """Compares values, and if they agree, which it returns, derivatives too."""
        compare = functools.partial(self._compare, variant, sample, form)
        # Without grad the inputs keep their layout; with it, a written one is a dense copy.
        if not all(compare("forward", outputs_of, m) for m in dict.fromkeys([None, inputs])):
            return False
        for part in [inputs, *parts_of(inputs)] if inputs else []:
            compare("backward", outcomes.gradients_of, part)
            compare("jvp", outcomes.tangents_of, part)
        return True

    def _compare_out(self, sample: Sample, form: Sample, outputs: list[object]) -> None:
        tensors = [output for output in outputs if isinstance(output, torch.Tensor)]
        if len(tensors) < len(outputs):
            self.tally.note("the out= variant was not run where an output is not a tensor")
            return
        # Random numbers fill a tensor in an order that depends on its layout.
        for contiguous in (True,) if outcomes.draws_random_numbers(sample) else (True, False):
            written = functools.partial(outcomes.written_through_out, tensors, contiguous)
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
            got = run_form(form) if run_form else run(form, inputs and inputs & form.everything)
            return _named_as(wanted, got)

        self.tally.runs += 2
        try:
            wanted = expected()
        except Exception as error:  # then there is nothing to match
            if not says_no_derivative(error):
                problem = f"the op's {phase} raises {wording.first_line(error)}"
                self.tally.note(f"{_FORMS[variant]} was not compared where {problem}")
            return True
        site = None
        try:
            how = difference(self.subject.comparer, actual(), wanted)
            how = how and self.confirmed(actual, expected, SAME_STEPS)
        except PlainFailure:
            raise
        except Exception as error:
            if phase == "jvp" and says_no_derivative(error):
                self.tally.note(f"{_FORMS[variant]} has no jvp")
                return True
            if is_declared_refusal(sample, variant, phase, error):
                return False
            how = f"its {phase} raises {wording.first_line(error)}"
            site = location.where_raised(error).site
        if how:
            when = f"{condition} ({sample.describe()})" if condition else sample.describe()
            message = f"{_FORMS[variant]} differs from the op: {how}"
            self._report(form, Cause(_RULE, message, site), (variant, phase), when)
        return not how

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
            if finding.rule == "broken-backward":  # the comparison has judged that too
                continue
            message = f"in the in-place variant, {finding.message}"
            self.tally.findings[key] = dataclasses.replace(finding, message=message)

    def _report(self, form: Sample, cause: Cause, key: Hashable, when: str | None = None) -> None:
        if cause.site is None and signatures.definition_of(form.function) is None:
            cause = dataclasses.replace(cause, site=signatures.definition_of(self.subject.op.op))
        self.report(form, cause, key=key, when=when)


def _named_as(expected: Values, actual: Values) -> Values:
    """A variant's values under the op's names. Only keys that both give have to match."""
    is_extra = len(actual) > len(expected) and "the output" not in expected
    has_keys = all("output[" in name for name in (*actual, *expected))
    if has_keys or (len(actual) != len(expected) and not is_extra):
        return actual
    return dict(zip(expected, actual.values(), strict=False))


CHECK = Variants
