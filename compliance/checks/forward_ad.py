"""The `forward_ad` check: tangents, with some of them missing too."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import torch
from torch.autograd import forward_ad

from compliance import private
from compliance.calls import layouts
from compliance.checks.backward import custom_formula
from compliance.checks.base import PlainFailure, Skip, derivative_failure, require_grad
from compliance.checks.forward import ForwardScenario, call, grad_condition, output_name
from compliance.checks.mixed import MixedCheck
from compliance.engine import diagnosis, wording
from compliance.engine.mixing import Mixer
from compliance.engine.sample import Sample, bits
from compliance.engine.scenario import Scenario
from subclasses.location import Site
from subclasses.recorder import Event, Log, Recorder


class Duals:
    """What the scenarios of one sample share."""

    def __init__(self, sample: Sample) -> None:
        self.sample = sample
        generator = sample.subject.fresh_generator()
        primals = sample.copies()
        self.tangents = {
            i: layouts.copier([layouts.random_twin(primals[i], generator)])
            for i in bits(sample.requires_grad)
        }
        # The same op with no tangents: whatever it does too is the forward pass's doing.
        self.forward = ForwardScenario(sample, 0, sample.differentiable_form)


class DualScenario(Scenario):
    """Its sources are the sample's tensors, then their tangents."""

    def __init__(self, duals: Duals, with_tangent: int) -> None:
        sample = duals.sample
        self.duals = duals
        self.with_tangent = with_tangent
        self._first_tangent = sample.tensor_count
        sources = sample.mixable | with_tangent << self._first_tangent
        super().__init__(sample, sources, main=with_tangent == sample.requires_grad)
        self.forced |= (sample.mutated & with_tangent) << self._first_tangent

    @property
    def label(self) -> Any:
        return self.with_tangent

    def describe(self) -> str | None:
        return grad_condition(self.sample, self.with_tangent, "has a tangent", "have tangents")

    def source_name(self, index: int) -> str:
        name = super().source_name(index % self._first_tangent)
        return name if index < self._first_tangent else f"{name}.tangent"

    def value_name(self, index: int) -> str:
        name = output_name(self.sample, index // 2, len(self.reference.value) // 2)
        return f"the tangent of {name}" if index % 2 else name

    def earlier_mismatch(self, mix: int) -> bool:
        inputs = mix & self.sample.everything
        return bool(inputs) and self.duals.forward.observe(inputs).mismatch is not None

    def run(self, mix: int, *, scratch: bool = False, alone: bool = False) -> Log:
        recorder = Recorder()
        log = recorder.record(self._push_forward, recorder, mix, scratch)
        if not mix and private.lacks_jvp_decomposition(log.error):
            private.load_jvp_decompositions()
            log = recorder.record(self._push_forward, recorder, mix, scratch)
        return log

    def _push_forward(self, recorder: Recorder, mix: int, scratch: bool) -> list[Any]:
        sample = self.sample
        tensors = sample.dress(self.mixed(sample.copies(), mix, recorder), 0)
        with forward_ad.dual_level():
            for i in bits(self.with_tangent):
                copy = self.duals.tangents[i]()
                (tangent,) = self.mixed(copy, mix, recorder, self._first_tangent + i)
                tensors[i] = private.make_dual(tensors[i], tangent)
            values: list[Any] = []
            for output in call(sample, tensors, sample.differentiable_form, recorder, scratch):
                is_tensor = isinstance(output, torch.Tensor)
                values += private.unpack_dual(output) if is_tensor else (output, None)
            return values


class ForwardAD(MixedCheck):
    def scenarios(self, sample: Sample) -> Iterator[Scenario]:
        require_grad(sample)
        duals = Duals(sample)
        main = DualScenario(duals, sample.requires_grad)
        if error := main.reference.error:
            raise self._failure(duals, error)
        if all(tangent is None for tangent in main.reference.value[1::2]):
            raise Skip("nothing to differentiate: no output has a tangent")
        yield main
        for part in self.parts(sample.requires_grad):
            yield DualScenario(duals, part)

    def is_earlier(self, event: Event, scenario: Scenario, mix: int) -> bool:
        assert isinstance(scenario, DualScenario)
        forward = scenario.duals.forward
        forward.is_one_of_many = False
        observations = list(Mixer(exhaustive=False).explore(forward).values())
        if inputs := mix & scenario.sample.everything:
            observations.append(forward.observe(inputs))
        cause = diagnosis.cause_of(event)
        for earlier in (e for seen in observations for e in seen.events if e.rule == event.rule):
            theirs = diagnosis.cause_of(earlier)
            # A mixed write in the forward pass drags along another one, into its tangent.
            if theirs == cause or (event.rule == "mixed-inplace" and theirs.site == cause.site):
                return True
        return False

    def formula_site(self, scenario: Scenario) -> Site | None:
        sample = scenario.sample
        with_grad = ForwardScenario(sample, sample.requires_grad, sample.differentiable_form)
        return custom_formula(with_grad.reference.value or (), "jvp")

    def _failure(self, duals: Duals, error: Exception) -> Exception:
        sample = duals.sample
        if not duals.forward.plain_error:
            return derivative_failure("jvp", error)
        if ForwardScenario(sample, sample.requires_grad, sample.differentiable_form).plain_error:
            return PlainFailure("the op", error)
        return Skip(f"the op needs inputs that require grad: {wording.first_line(error)}")


CHECK = ForwardAD
