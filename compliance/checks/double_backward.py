"""The `double_backward` check: backward with `create_graph=True`, and the backward of that."""

from compliance.calls.results import Leaves
from compliance.calls.tensor_sets import NO_TENSORS, TensorSet, picked
from compliance.checks.backward import Backward, BackwardScenario
from compliance.checks.forward import ForwardScenario
from compliance.engine import diagnosis, phases
from compliance.engine.failures import Skip
from compliance.engine.judging import Observation
from compliance.engine.scenario import Scenario
from subclasses.recorder import Event, Log


class DoubleBackwardScenario(BackwardScenario):
    phase: phases.DoubleBackward

    def __init__(
        self, forward: ForwardScenario, used: TensorSet, main: BackwardScenario | None = None
    ) -> None:
        super().__init__(forward, used, main)
        self.has_stand_in = False
        self.first_order = BackwardScenario(forward, used)
        self.phase = phases.DoubleBackward(self.phase, {})
        gradients = super().run(NO_TENSORS, alone=True).value or Leaves()
        seeds = phases.random_cotangents(self.sample, gradients)
        self.phase = phases.DoubleBackward(self.phase, seeds)
        self.sources = self.phase.sources

    def run(self, mix: TensorSet, scratch: bool = False, alone: bool = False) -> Log:
        log = super().run(mix, scratch, alone)
        second = (log.value or ())[len(self.phase.inputs) :]
        if log.error is None and not self.phase.second_seeds:
            log.error = Skip("nothing to differentiate: no gradient requires grad")
        elif not (log.error or mix) and all(gradient is None for gradient in second):
            log.error = Skip("the op has no second derivative: its backward is not differentiable")
        return log

    def source_name(self, index: int) -> str:
        if (gradient := index - self.phase.first_second) < 0:
            return super().source_name(index)
        return f"grad_grad_{picked(self.sample.names, self.phase.inputs)[gradient]}"

    def value_name(self, index: int) -> str:
        order, position = divmod(index, len(self.phase.inputs))
        if order < 2:
            return super().value_name(position).replace("the", ("the", "the second")[order], 1)
        return f"the gradient of cotangent {index - 2 * len(self.phase.inputs)}"

    def earlier_mismatch(self, mix: TensorSet) -> bool:
        return super().earlier_mismatch(mix) or self.earlier(mix).mismatch is not None

    def earlier(self, mix: TensorSet, scratch: bool = False) -> Observation:
        """What an ordinary backward shows with this mix."""
        mix &= self.first_order.sources
        return self.first_order.observe(mix, scratch) if mix else Observation()


class DoubleBackward(Backward):
    scenario_type = DoubleBackwardScenario
    derivative = "double backward"

    def is_earlier(self, event: Event, scenario: Scenario, mix: TensorSet) -> bool:
        assert isinstance(scenario, DoubleBackwardScenario)
        earlier = [*scenario.earlier(mix).events, *scenario.earlier(mix, scratch=True).events]
        cause = diagnosis.key_of(event)
        return any(e.rule == event.rule and diagnosis.key_of(e) == cause for e in earlier)


CHECK = DoubleBackward
