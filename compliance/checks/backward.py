"""The `backward` check: gradients, with frozen inputs and unused outputs too."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from torch.autograd.graph import Node

from compliance import private
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.checks.cotangents import strided_cotangent
from compliance.checks.forward import ForwardScenario
from compliance.checks.mixed import MixedCheck
from compliance.engine import phases
from compliance.engine.conversions import Surveying
from compliance.engine.diagnosis import custom_formula
from compliance.engine.failures import PlainFailure, Skip, derivative_failure
from compliance.engine.judging import EarlierPhaseFailed
from compliance.engine.phases import NO_GRAD, differentiable, random_cotangents
from compliance.engine.plain import require_grad
from compliance.engine.roles import Calls
from compliance.engine.sample import Sample
from compliance.engine.scenario import Scenario
from compliance.numerics.gradients import custom_nodes
from subclasses.location import Site
from subclasses.recorder import Log

_NEVER_GOT_HERE = "some mixes never got here, as they fail in the forward pass: see `forward`"


class BackwardScenario(Scenario):
    """A gradient comes from the outputs that are `used`. Without `main`, it is the main one."""

    phase: phases.Backward
    custom_nodes: list[Node]

    def __init__(
        self, forward: ForwardScenario, used: TensorSet, main: BackwardScenario | None = None
    ) -> None:
        sample, self.forward, self.used = forward.sample, forward, used
        self._like = main if main and forward.repeats_stand_in and used <= main.used else None
        if self._like:
            seeds: phases.Seeds = {index: self._like.phase.seeds[index] for index in sorted(used)}
        else:
            seeds = random_cotangents(sample, forward.outputs, used)
        self.custom_nodes = main.custom_nodes if main else custom_nodes(forward.outputs)
        reentrant = any(map(private.refuses_grad, self.custom_nodes))
        self.phase = phases.Backward(sample, forward.requires_grad or NO_TENSORS, seeds, reentrant)
        super().__init__(sample, self.phase.sources, main=main is None)
        self.label = forward.label, used
        self.has_stand_in = self._like is not None

    def describe(self) -> str | None:
        if self.used == differentiable(self.forward.outputs):
            return self.forward.describe()
        outputs = ", ".join(self.forward.value_name(index) for index in sorted(self.used))
        return f"a gradient comes only from {outputs}"

    def source_name(self, index: int) -> str:
        if (output := index - self.phase.first_cotangent) < 0:
            return super().source_name(index)
        is_alone = len(differentiable(self.forward.outputs)) == 1
        paths = self.forward.outputs.paths[output:]
        return "grad_output" + ("" if is_alone else paths[0] if paths else f"[{output}]")

    def value_name(self, index: int) -> str:
        return f"the gradient of `{picked(self.sample.names, self.phase.inputs)[index]}`"

    def stand_in(self) -> Sequence[object] | None:
        if self._like is None:
            return None
        pairs = zip(sorted(self._like.phase.inputs), self._like.reference.value, strict=True)
        return [gradient for index, gradient in pairs if index in self.phase.inputs]

    def earlier_mismatch(self, mix: TensorSet) -> bool:
        inputs = mix & self.sample.everything
        return bool(inputs) and self.forward.observe(inputs).mismatch is not None

    def survey(self) -> Calls:
        made = self.forward.surveyed_pass()
        if made.log.error is not None or len(made.log.value) != len(self.forward.outputs):
            return made.log.calls
        conversion = Surveying(self.sources, made.conversion, self.forced)
        return [*made.log.calls, *self.phase.run(made, conversion, retain_graph=False).calls]

    def run(self, mix: TensorSet, scratch: bool = False, alone: bool = False) -> Log:
        made = self.forward.judged_pass(mix & self.sample.everything, alone)
        if made.log.error is not None or len(made.log.value) != len(self.forward.outputs):
            log = Log()
            log.error = EarlierPhaseFailed(_NEVER_GOT_HERE)
            return log
        return self.phase.run(made, self.conversion(mix, scratch, made), retain_graph=not alone)


class Backward(MixedCheck):
    scenario_type = BackwardScenario
    derivative = "backward"

    def scenarios(self, sample: Sample) -> Iterator[Scenario]:
        require_grad(sample)
        form = sample.differentiable_form
        forward = ForwardScenario(sample, sample.requires_grad, form)
        if error := forward.reference.error:
            if ForwardScenario(sample, NO_GRAD, form).plain_error:
                raise PlainFailure("the op", error)
            raise derivative_failure("backward", error)
        if not (used := differentiable(forward.reference.value)):
            raise Skip("nothing to differentiate: no output requires grad")
        main = self.scenario_type(forward, used)
        is_first_order = self.scenario_type is BackwardScenario
        if error := main.reference.error:
            if not is_first_order:
                raise (
                    error if isinstance(error, Skip) else derivative_failure(self.derivative, error)
                )
            self.report_broken_backward(sample, error, lambda: main.run(NO_TENSORS, alone=True))
            return
        yield main
        if (
            is_first_order
            and main.custom_nodes
            and (cause := strided_cotangent(forward.phase, main.phase))
        ):
            self.report(sample, cause)
        for part in self.mixer.parts(used):
            yield self.scenario_type(forward, part, main)
        forward.release_passes()
        for part in self.mixer.parts(sample.requires_grad, forward):
            frozen = ForwardScenario(sample, part, form, like=forward)
            if used := differentiable(frozen.outputs):
                yield self.scenario_type(frozen, used, main)
            frozen.release_passes()

    def formula_site(self, scenario: Scenario) -> Site | None:
        assert isinstance(scenario, BackwardScenario)
        return custom_formula(scenario.forward.outputs, "backward")


CHECK = Backward
