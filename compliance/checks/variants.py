"""The `variants` check: the in-place, out= and method forms against the op."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from compliance.checks import plain
from compliance.checks.backward import Backward, differentiable_outputs, random_cotangents
from compliance.checks.base import Check, PlainFailure, Skip, derivative_failure
from compliance.checks.calculus.maps import scattered
from compliance.checks.errors import is_declared_refusal
from compliance.checks.forward import Forward, grad_condition
from compliance.checks.forward_ad import Duals, ForwardAD
from compliance.engine import private, signatures, wording
from compliance.engine.branch import leave_one_out_and_alone
from compliance.engine.comparison import leaves
from compliance.engine.isolation import reseed
from compliance.engine.sample import Sample, bits
from compliance.engine.subject import Subject
from compliance.engine.tally import Tally
from opinfo.declared import VARIANTS
from subclasses import location

# What one way of running a sample gives, by the name to call each value in a message.
Values = dict[str, Any]

_FORMS = {"inplace": "the in-place variant", "out": "the out= variant", "method": "the method"}


class Variants(Check):
    def __init__(self, subject: Subject, tally: Tally) -> None:
        super().__init__(subject, tally)
        self._variants = [v for v in VARIANTS if getattr(subject.op, f"{v}_variant") is not None]
        self._mixing = Tally(subject, tally.check)
        self._mixed_checks = [
            kind(subject, self._mixing) for kind in (Backward, Forward, ForwardAD)
        ]

    def samples(self) -> Sequence[Sample]:
        if not self._variants:
            raise Skip("the op declares no variant")
        return super().samples()

    def examine(self, sample: Sample) -> None:
        sample = plain.as_op(self.subject, sample.given, sample.number)
        mask = plain.working_mask(sample)
        outputs = list(_outputs(sample, mask).values())
        unfit = plain.unfit_for_inplace(sample, outputs) if "inplace" in self._variants else None
        for variant in self._variants:
            form = plain.as_variant(sample, variant)
            if variant == "out":
                self._compare_out(sample, form, outputs)
            elif variant == "method":
                self._compare_call(variant, sample, form, mask)
            elif unfit is None:
                if self._compare_call(variant, sample, form, mask):
                    self._require_own_input(form)
                    self._mix(form)
            elif len(self._variants) == 1:
                raise Skip(unfit)
            else:
                self.tally.note(f"the in-place variant was not run where {unfit}")

    def _compare_call(self, variant: str, sample: Sample, form: Sample, mask: int | None) -> bool:
        """Compares values, and if they agree, which it returns, derivatives too."""
        compare = functools.partial(self._compare, variant, sample, form)
        # Without grad the inputs keep their layout; with it, a written one is a dense copy.
        if not all(compare("forward", _outputs, m) for m in dict.fromkeys([None, mask])):
            return False
        for part in [mask, *leave_one_out_and_alone(mask)] if mask else []:
            compare("backward", _gradients, part)
            compare("jvp", _tangents, part)
        return True

    def _compare_out(self, sample: Sample, form: Sample, outputs: list[Any]) -> None:
        if not all(isinstance(output, torch.Tensor) for output in outputs):
            self.tally.note("the out= variant was not run where an output is not a tensor")
            return
        # Random numbers fill a tensor in an order that depends on its layout.
        for contiguous in (True,) if _draws_random_numbers(sample) else (True, False):
            written = functools.partial(_written, outputs=outputs, contiguous=contiguous)
            condition = None if contiguous else "`out` is not contiguous"
            self._compare("out", sample, form, "forward", _outputs, None, written, condition)

    def _compare(
        self,
        variant: str,
        sample: Sample,
        form: Sample,
        phase: str,
        run: Callable[[Sample, Any], Values],
        mask: int | None,
        run_form: Callable[[Sample], Values] | None = None,
        condition: str | None = None,
    ) -> bool:
        """Runs the op and the variant in the same way, and says whether they agree."""
        if mask is not None:
            condition = grad_condition(sample, mask, "requires grad", "require grad")

        def expected() -> Values:
            return run(sample, mask)

        def actual() -> Values:
            return run_form(form) if run_form else run(form, mask and mask & form.everything)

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
            self._report(form, message, (variant, phase), site, when=when)
        return not difference

    def _difference(self, actual: Values, expected: Values) -> str | None:
        if len(actual) < len(expected) or (
            len(actual) > len(expected) and "the output" in expected
        ):
            return f"it gives {len(actual)} values, not {len(expected)}"
        for (name, wanted), got in zip(expected.items(), actual.values(), strict=False):
            if how := self.subject.comparer.difference(got, wanted):
                return f"{name} {how}"
        return None

    def _confirmed(
        self, actual: Callable[[], Values], expected: Callable[[], Values]
    ) -> str | None:
        """The difference again, unless the op does not even agree with itself."""
        with private.deterministic():
            got, wanted, again = actual(), expected(), expected()
        if self._difference(again, wanted):
            self.tally.note("results that differ from run to run were not compared")
            return None
        return self._difference(got, wanted)

    def _require_own_input(self, form: Sample) -> None:
        for requires_grad in dict.fromkeys([0, form.requires_grad]):
            tensors = form.writable(form.fresh(requires_grad))
            try:
                returned = list(plain.tensors_in(form.call(tensors)))
            except Exception:  # it works only with grad, or only without, as the op does
                continue
            own = plain.picked(tensors, form.select([0]))
            if list(map(id, returned)) != list(map(id, own)):
                message = f"the in-place variant returns another tensor than `{form.names[0]}`"
                help_text = "write the result into the first argument, and return that argument"
                self._report(form, message, "identity", None, help=help_text)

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

    def _report(self, form: Sample, message: str, cause: Any, site: Any, **fields: Any) -> None:
        if site is None and signatures.definition_of(form.function) is None:
            site = signatures.definition_of(self.subject.op.op)
        self.report(form, "variant-mismatch", message, cause=cause, site=site, **fields)


def _named(values: Sequence[Any], prefix: str = "") -> Values:
    if len(values) == 1:
        return {f"{prefix}the output": values[0]}
    return {f"{prefix}output {index}": value for index, value in enumerate(values)}


def _finished(sample: Sample, mask: int | None) -> tuple[list[torch.Tensor], list[Any]]:
    made = plain.plain_pass(sample, mask)
    if made.log.error is not None:
        raise made.log.error
    return made.leaves, plain.outputs_in(sample, made.log.value)


def _outputs(sample: Sample, mask: int | None) -> Values:
    return _named(_finished(sample, mask)[1])


def _gradients(sample: Sample, mask: int) -> Values:
    inputs, outputs = _finished(sample, mask)
    cotangents = random_cotangents(sample, outputs, differentiable_outputs(outputs))
    gradients = plain.pull_back(outputs, plain.picked(inputs, mask), cotangents)
    names = [f"the gradient of `{sample.names[index]}`" for index in bits(mask)]
    return dict(zip(names, gradients, strict=True))


def _tangents(sample: Sample, mask: int) -> Values:
    log = plain.push_forward(Duals(sample), mask)
    if log.error is not None:
        raise log.error
    if all(tangent is None for tangent in log.value):
        raise NotImplementedError("no output has a tangent")
    return _named(log.value, "the tangent of ")


def _draws_random_numbers(sample: Sample) -> bool:
    def next_draw() -> torch.Tensor:
        return torch.rand(4, device=sample.subject.make.device)

    plain.plain_pass(sample, None)
    after_the_op = next_draw()
    reseed(sample.subject.seed)
    return not torch.equal(after_the_op, next_draw())


def _written(form: Sample, outputs: list[torch.Tensor], contiguous: bool) -> Values:
    """What the out= variant leaves in tensors that held something else."""
    outs = [torch.full_like(output.detach(), 77).contiguous() for output in outputs]
    outs = outs if contiguous else [scattered(out) for out in outs]
    function, args, kwargs = form.bind(form.fresh(0))
    reseed(form.subject.seed)
    returned = function(*args, **{**kwargs, "out": outs[0] if len(outs) == 1 else tuple(outs)})
    if returned is not None and list(map(id, leaves(returned))) != list(map(id, outs)):
        raise ValueError("it returns another tensor than `out`")
    return _named(outs)


CHECK = Variants
