"""Chooses which mixes of plain and wrapped tensors to run. See docs/architecture.md."""

import itertools
from collections.abc import Callable, Hashable

from compliance.calls.tensor_sets import TensorSet
from compliance.engine.conversions import sources_outside
from compliance.engine.judging import Observation, Observations
from compliance.engine.scenario import Scenario
from compliance.errors import UsageError

MOST_EXHAUSTIVE_SOURCES = 12
# Up to here, running each source alone in every side scenario costs a constant factor.
_FEW_SOURCES = 4


class Mixer:
    """Explores the scenarios of one check, remembering across an op's samples what it has seen."""

    def __init__(self, exhaustive: bool) -> None:
        self.sample_is_new = True  # whether the last main scenario ran new code
        self._exhaustive = exhaustive
        self._operators: set[str] = set()
        self._traces: set[Hashable] = set()
        self._followed: set[Hashable] = set()

    def explore(self, scenario: Scenario) -> Observations:
        everything = scenario.sources
        seen: Observations = {}

        def attempt(mix: TensorSet, scratch: bool = False) -> Observation:
            mix = mix | scenario.forced if scenario.forced else mix
            observation = seen[mix, scratch] = scenario.observe(mix, scratch)
            return observation

        if self._exhaustive:
            for mix in _every_mix(everything):
                attempt(mix)
            attempt(everything, scratch=True)
            return seen
        all_wrapped = attempt(everything)
        is_new = self._is_new(scenario, all_wrapped)
        if scenario.main:
            self.sample_is_new = is_new
        if scenario.main or is_new:
            # ATen asks of each operand whether it is a subclass, so each must be one alone.
            for index in sorted(everything):
                attempt(frozenset([index]))
        if is_new or (all_wrapped.uses_scratch and not scenario.is_one_of_many):
            attempt(everything, scratch=True)
        self._follow_suspects(scenario, attempt, scenario.main or is_new)
        return seen

    def _is_new(self, scenario: Scenario, all_wrapped: Observation) -> bool:
        """Whether the scenario runs code that no earlier one of this op has run."""
        if scenario.is_one_of_many and len(scenario.sources) > _FEW_SOURCES:
            is_new = not self._operators.issuperset(all_wrapped.trace)
        else:
            operators = frozenset(all_wrapped.trace)
            trace = scenario.label, scenario.sources, scenario.sample.switches, operators
            is_new = trace not in self._traces
            self._traces.add(trace)
        self._operators.update(all_wrapped.trace)
        return is_new

    def _follow_suspects(
        self, scenario: Scenario, attempt: Callable[[TensorSet], Observation], thorough: bool
    ) -> None:
        """For each write into a wrapper, runs the mix that should leave its target plain."""
        pending = [scenario.sources]
        calls: set[Hashable] = set()
        repeats = thorough or len(scenario.sources) <= _FEW_SOURCES
        while pending:
            mix = pending.pop()
            # A smaller mix shows the same writes again. Following those too is exponential.
            suspects = [write for write in attempt(mix).suspects if write.call not in calls]
            for write in suspects:
                calls.add(write.call)
                key = write.call, write.target
                if repeats or key not in self._followed:
                    self._followed.add(key)
                    pending.append(sources_outside(mix, write.target))


def smallest_mix(
    scenario: Scenario, mix: TensorSet, triggers: Callable[[Observation], bool]
) -> TensorSet:
    """A part of `mix` that still triggers, and from which nothing more can be left out."""
    optional = sorted(mix - scenario.forced)
    for index in optional:
        if triggers(scenario.observe(scenario.forced | {index})):
            mix, optional = scenario.forced | {index}, [index]
            break
    for index in optional:
        if (smaller := mix - {index}) and triggers(scenario.observe(smaller)):
            mix = smaller
    return mix


def _every_mix(sources: TensorSet) -> list[TensorSet]:
    if len(sources) > MOST_EXHAUSTIVE_SOURCES:
        raise UsageError(
            f"exhaustive mixing takes at most {MOST_EXHAUSTIVE_SOURCES} tensors, counting "
            f"cotangents and tangents, and this needs {len(sources)}: use guided mixing"
        )
    sizes, ordered = range(len(sources), 0, -1), sorted(sources)
    return [frozenset(mix) for size in sizes for mix in itertools.combinations(ordered, size)]
