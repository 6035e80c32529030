"""The `forward_ad` check: tangents, with some of them missing too."""

from collections.abc import Iterator, Mapping

from compliance.calls.snapshot import Copies
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, shifted
from compliance.checks.forward import ForwardScenario
from compliance.checks.mixed import MixedCheck
from compliance.engine import diagnosis, phases, wording
from compliance.engine.conversions import Surveying
from compliance.engine.failures import PlainFailure, Skip, derivative_failure
from compliance.engine.mixing import Mixer
from compliance.engine.plain import require_grad
from compliance.engine.roles import Calls
from compliance.engine.sample import Sample
from compliance.engine.scenario import Scenario
from subclasses.location import Site
from subclasses.recorder import Event, Log


class TangentScenario(Scenario):
    """`forward` is the same op with no tangents: whatever it does too is not this one's doing."""

    def __init__(self, forward: ForwardScenario, tangents: Mapping[int, Copies]) -> None:
        sample, self.forward = forward.sample, forward
        self.phase = phases.ForwardAD(sample, tangents)
        self.label = self.with_tangent = frozenset(tangents)
        super().__init__(sample, self.phase.sources, main=self.with_tangent == sample.requires_grad)
        if sample.mutated:
            self.forced |= shifted(sample.mutated & self.with_tangent, self.phase.first_tangent)

    def describe(self) -> str | None:
        return diagnosis.grad_condition(self.sample, self.with_tangent, tangents=True)

    def source_name(self, index: int) -> str:
        is_tangent, primal = divmod(index, self.phase.first_tangent)
        return super().source_name(primal) + (".tangent" if is_tangent else "")

    def value_name(self, index: int) -> str:
        name = phases.output_name(self.sample, index // 2, self.reference.value, per_output=2)
        return f"the tangent of {name}" if index % 2 else name

    def earlier_mismatch(self, mix: TensorSet) -> bool:
        inputs = mix & self.sample.everything
        return bool(inputs) and self.forward.observe(inputs).mismatch is not None

    def survey(self) -> Calls:
        return self.phase.run(Surveying(self.sources, None, self.forced)).calls

    def run(self, mix: TensorSet, scratch: bool = False, alone: bool = False) -> Log:
        return self.phase.run(self.conversion(mix, scratch))


class ForwardAD(MixedCheck):
    def scenarios(self, sample: Sample) -> Iterator[Scenario]:
        require_grad(sample)
        forward = ForwardScenario(sample, NO_TENSORS, sample.differentiable_form, few=True)
        tangents = phases.random_tangents(sample)
        main = TangentScenario(forward, tangents)
        if error := main.reference.error:
            if not forward.plain_error:
                raise derivative_failure("jvp", error)
            if _with_grad(sample).error:
                raise PlainFailure("the op", error)
            raise Skip(f"the op needs inputs that require grad: {wording.first_line(error)}")
        if all(tangent is None for tangent in main.reference.value[1::2]):
            raise Skip("nothing to differentiate: no output has a tangent")
        yield main
        for part in self.mixer.parts(sample.requires_grad, forward):
            yield TangentScenario(forward, {index: tangents[index] for index in sorted(part)})

    def is_earlier(self, event: Event, scenario: Scenario, mix: TensorSet) -> bool:
        assert isinstance(scenario, TangentScenario)
        observations = list(Mixer(exhaustive=False).explore(scenario.forward).values())
        if inputs := mix & scenario.sample.everything:
            observations.append(scenario.forward.observe(inputs))
        cause = diagnosis.key_of(event)
        for earlier in (e for seen in observations for e in seen.events if e.rule == event.rule):
            theirs = diagnosis.key_of(earlier)
            # A mixed write in the forward pass drags along another one, into its tangent.
            if theirs == cause or (event.rule == "mixed-inplace" and theirs.site == cause.site):
                return True
        return False

    def formula_site(self, scenario: Scenario) -> Site | None:
        return diagnosis.custom_formula(_with_grad(scenario.sample).value, "jvp")


def _with_grad(sample: Sample) -> Log:
    return phases.Forward(sample, sample.requires_grad, sample.differentiable_form).run().log


CHECK = ForwardAD
