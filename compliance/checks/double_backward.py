"""The `double_backward` check: backward with `create_graph=True`, and the backward of that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from compliance.checks.backward import (
    Backward,
    BackwardScenario,
    differentiable_outputs,
    random_cotangents,
)
from compliance.checks.base import Skip
from compliance.checks.forward import ForwardScenario, Pass
from compliance.engine import diagnosis
from compliance.engine.sample import bits
from compliance.engine.scenario import Observation, Scenario
from subclasses.recorder import Event


class DoubleBackwardScenario(BackwardScenario):
    """Its last sources are the cotangents of the gradients."""

    def __init__(
        self, forward: ForwardScenario, used: int, main_scenario: BackwardScenario | None = None
    ) -> None:
        super().__init__(forward, used, main_scenario)
        self.has_stand_in = False
        self.first_order = BackwardScenario(forward, used)
        self._first_second = self.first_cotangent + used.bit_length()
        self._second_seeds: dict[int, torch.Tensor] = {}  # the plain run, which is first, sets them

    def source_name(self, index: int) -> str:
        if index < self._first_second:
            return super().source_name(index)
        return f"grad_grad_{self.sample.names[self.inputs[index - self._first_second]]}"

    def value_name(self, index: int) -> str:
        order, position = divmod(index, len(self.inputs))
        if order < 2:
            return super().value_name(position).replace("the", ("the", "the second")[order], 1)
        return "the gradient of a cotangent"

    def earlier_mismatch(self, mix: int) -> bool:
        return super().earlier_mismatch(mix) or self.earlier(mix).mismatch is not None

    def earlier(self, mix: int, scratch: bool = False) -> Observation:
        """What an ordinary backward shows with this mix."""
        mix &= self.first_order.sources
        return self.first_order.observe(mix, scratch=scratch) if mix else Observation()

    def differentiate(self, made: Pass, mix: int, scratch: bool, alone: bool) -> Sequence[Any]:
        cotangents = [seed.requires_grad_() for seed in self.cotangents(mix, made.recorder)]
        inputs = [made.leaves[i] for i in self.inputs]
        writable = [cotangent.clone() for cotangent in cotangents]  # autograd guards leaves
        first = self.pull_back(self.outputs(made), inputs, writable, made, scratch, True, True)
        if not self._second_seeds:
            differentiable = differentiable_outputs(first)
            if not differentiable:
                raise Skip("nothing to differentiate: no gradient requires grad")
            self._second_seeds = random_cotangents(self.sample, first, differentiable)
            self.sources |= differentiable << self._first_second
        seeds = self.mixed_seeds(self._second_seeds, mix, made.recorder, self._first_second)
        gradients = [first[index] for index in bits(self.sources >> self._first_second)]
        second = self.pull_back(gradients, inputs + cotangents, seeds, made, scratch, not alone)
        if not mix and all(gradient is None for gradient in second):
            raise Skip("the op has no second derivative: its backward is not differentiable")
        return [*first, *second]


class DoubleBackward(Backward):
    scenario_type = DoubleBackwardScenario
    derivative = "double backward"

    def is_earlier(self, event: Event, scenario: Scenario, mix: int) -> bool:
        assert isinstance(scenario, DoubleBackwardScenario)
        earlier = [*scenario.earlier(mix).events, *scenario.earlier(mix, scratch=True).events]
        cause = diagnosis.cause_of(event)
        return any(e.rule == event.rule and diagnosis.cause_of(e) == cause for e in earlier)


CHECK = DoubleBackward
